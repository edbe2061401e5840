// Whole kernels, for what Pallas cannot write or Python cannot see. Also the sanitizers' workload.
#include "interp/runtime/run.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "interp/plan/plan.h"
#include "interp/runtime/speculation.h"

namespace smalti::interp {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

// For kernels with at most one operand and one result, both of i32.
class Kernel {
 public:
  explicit Kernel(const std::string& text) {
    const auto planned = Plan(text, "test.mlir");
    if (const auto* finding = std::get_if<Finding>(&planned))
      ADD_FAILURE() << Render(*finding, false);
    program_ = std::get<0>(planned);
  }

  RunResult operator()(const std::vector<int32_t>& operand, std::vector<int32_t>& result) const {
    const void* in = operand.data();
    void* out = result.data();
    const Signature& signature = SignatureOf(*program_);
    return Run(*program_, {&in, signature.operands.size()}, {&out, signature.results.size()},
               options);
  }

  RunOptions options{.chip = FindChip("v6e")};

 private:
  std::shared_ptr<const Program> program_;
};

constexpr const char* kRowSums = R"(
smalti.kernel @sums(%i: parallel 8, %k: arbitrary 2) {
  %c0 = arith.constant 0 : i32
  %x = smalti.input : tensor<512x1024xi32> -> !smalti.ref<64x512xi32, vmem> at {
    smalti.yield %i, %k : i32, i32
  }
  %o = smalti.output : tensor<512x512xi32> -> !smalti.ref<64x512xi32, vmem> at {
    smalti.yield %i, %c0 : i32, i32
  }
  %total = smalti.scratch : !smalti.ref<64x512xi32, vmem>
  %zeros = arith.constant dense<0> : vector<64x512xi32>
  %step = arith.addi %k, CARRY : i32
  %first = arith.cmpi eq, %step, %c0 : i32
  %old = smalti.load %total[%c0, %c0] : !smalti.ref<64x512xi32, vmem> -> vector<64x512xi32>
  %kept = arith.select %first, %zeros, %old : vector<64x512xi32>
  %new = smalti.load %x[%c0, %c0] : !smalti.ref<64x512xi32, vmem> -> vector<64x512xi32>
  %sum = arith.addi %kept, %new : vector<64x512xi32>
  smalti.store %sum, %total[%c0, %c0] : vector<64x512xi32> -> !smalti.ref<64x512xi32, vmem>
  smalti.store %sum, %o[%c0, %c0] : vector<64x512xi32> -> !smalti.ref<64x512xi32, vmem>
})";

TEST(Run, ThreadsAndConcurrentCallsGiveTheResultsOfRunningInOrder) {
  std::vector<int32_t> x(512 * 1024);
  std::iota(x.begin(), x.end(), 0);
  for (const bool carries : {false, true}) {
    std::vector<int32_t> want(512 * 512);
    for (int i = 0; i < std::ssize(want); ++i) {
      const int first = i / 512 * 1024 + i % 512;
      want[i] = x[first] + x[first + 512] + (carries && i >= 64 * 512 ? want[i - 64 * 512] : 0);
    }
    Kernel kernel(absl::StrReplaceAll(kRowSums, {{"CARRY", carries ? "%i" : "%c0"}}));
    kernel.options.threads = 3;
    const auto check = [&] {
      std::vector<int32_t> got(want.size());
      EXPECT_THAT(kernel(x, got).findings, IsEmpty());
      EXPECT_EQ(got, want);
    };
    check();
    const std::jthread other(check);
    check();
  }
}

TEST(Run, AParallelGridIsSharedAmongThreadsEvenAfterAnInterrupt) {
  Kernel kernel(absl::StrReplaceAll(kRowSums, {{"CARRY", "%c0"}}));
  std::atomic<bool> interrupt = false;
  kernel.options.threads = 2;
  kernel.options.interrupt = &interrupt;
  const std::vector<int32_t> x(512 * 1024, 1);
  std::vector<int32_t> sums(512 * 512);
  for (const bool interrupts : {false, true, false}) {
    interrupt = interrupts;
    const int64_t before = PartsRunSplit();
    EXPECT_EQ(kernel(x, sums).interrupted_at.empty(), !interrupts);
    EXPECT_EQ(PartsRunSplit() - before, interrupts ? 0 : 8);
  }
  EXPECT_THAT(sums, Each(2));
}

// Every address comes from the operand.
constexpr const char* kWild = R"(
smalti.kernel @wild(%i: arbitrary 1) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %at = smalti.prefetch : !smalti.ref<2xi32, smem>
  %o = smalti.output : tensor<16x128xi32> -> !smalti.ref<8x128xi32, vmem> at {
    %block = smalti.load %at[%c1] : !smalti.ref<2xi32, smem> -> i32
    smalti.yield %block, %c0 : i32, i32
  }
  %pad = smalti.scratch : !smalti.ref<16x128xi16, vmem>
  %sems = smalti.scratch : !smalti.ref<2xdma_semaphore>
  %a = smalti.load %at[%c0] : !smalti.ref<2xi32, smem> -> i32
  %b = smalti.load %at[%c1] : !smalti.ref<2xi32, smem> -> i32
  %stray = smalti.load %at[%a] : !smalti.ref<2xi32, smem> -> i32
  smalti.store %stray, %at[%b] : i32 -> !smalti.ref<2xi32, smem>
  %moved = smalti.slice %pad[%a, %b] : !smalti.ref<16x128xi16, vmem> -> !smalti.ref<16x128xi16, vmem>
  %halves = smalti.slice %pad[%c0, %b] : !smalti.ref<16x128xi16, vmem> -> !smalti.ref<16x128xi16, vmem>
  %words = smalti.ref_bitcast %halves : !smalti.ref<16x128xi16, vmem> -> !smalti.ref<8x128xi32, vmem>
  %v = smalti.load %words[%a, %stray] strides [2, 1] : !smalti.ref<8x128xi32, vmem> -> vector<8x128xi32>
  %n = smalti.load %moved[%b, %a] : !smalti.ref<16x128xi16, vmem> -> vector<8x128xi16>
  smalti.store %n, %moved[%c1, %b] : vector<8x128xi16> -> !smalti.ref<16x128xi16, vmem>
  %w = arith.divsi %v, %v : vector<8x128xi32>
  %mask = arith.cmpi sle, %v, %w : vector<8x128xi32>
  smalti.store %w, %o[%a, %b] mask %mask : vector<8x128xi32> -> !smalti.ref<8x128xi32, vmem>
  %from = smalti.slice %words[%a, %c0] sizes [%b] : !smalti.ref<8x128xi32, vmem> -> !smalti.ref<?x128xi32, vmem>
  %to = smalti.slice %o[%b, %a] sizes [%a] : !smalti.ref<8x128xi32, vmem> -> !smalti.ref<?x128xi32, vmem>
  %some = smalti.slice %sems[%a] : !smalti.ref<2xdma_semaphore> -> !smalti.ref<1xdma_semaphore>
  %sem = smalti.squeeze %some : !smalti.ref<1xdma_semaphore> -> !smalti.ref<dma_semaphore>
  smalti.dma_start source(%from : !smalti.ref<?x128xi32, vmem>)
      target(%to : !smalti.ref<?x128xi32, vmem>, %sem : !smalti.ref<dma_semaphore>)
  smalti.dma_wait source(%from : !smalti.ref<?x128xi32, vmem>)
      target(%to : !smalti.ref<?x128xi32, vmem>, %sem : !smalti.ref<dma_semaphore>) on target
})";

TEST(Run, NoIndexReachesOutsideTheBuffersEvenWithoutChecks) {
  constexpr int32_t kGuard = 0x5A5A5A5A;
  constexpr int32_t kLeast = std::numeric_limits<int32_t>::min();
  Kernel kernel(kWild);
  const std::vector<int32_t> indices = {0,       1,  2,  7,      127,          128,
                                        1 << 20, -1, -8, kLeast, -(kLeast + 1)};
  for (const CheckSet& checks : {CheckSet(), DefaultChecks()}) {
    kernel.options.checks = checks;
    for (const int32_t a : indices) {
      for (const int32_t b : indices) {
        const std::vector<int32_t> operand = {a, b};
        std::vector<int32_t> result(2 * 16 * 128, kGuard);
        const RunResult run = kernel(operand, result);
        EXPECT_THAT(operand, ElementsAre(a, b));
        EXPECT_THAT(std::vector(result.begin() + 16 * 128, result.end()), Each(kGuard));
        if (checks.none()) EXPECT_THAT(run.findings, IsEmpty()) << a << " " << b;
      }
    }
  }
}

TEST(Run, AnEndlessLoopStopsWhenInterrupted) {
  Kernel kernel(R"(
smalti.kernel @spin(%i: arbitrary 3) {
  %true = arith.constant true
  smalti.print "looping"
  scf.while : () -> () {
    scf.condition(%true)
  } do {
    smalti.print "again"
    scf.yield
  }
})");
  std::atomic<bool> interrupt = false;
  int lines = 0;
  kernel.options.interrupt = &interrupt;
  kernel.options.print = [&](std::string_view) { interrupt = ++lines == 5; };
  std::vector<int32_t> none;
  EXPECT_EQ(kernel(none, none).interrupted_at,
            "kernel `spin` at test.mlir:8, grid point (0,) of (3,)");
}

TEST(Run, ALoadMayRepeatAndMaskElements) {
  const Kernel kernel(R"(
smalti.kernel @pick() {
  %c0 = arith.constant 0 : i32
  %x = smalti.input : tensor<2x2xi32> -> !smalti.ref<2x2xi32, vmem>
  %o = smalti.output : tensor<2x2xi32> -> !smalti.ref<2x2xi32, vmem>
  %mask = arith.constant dense<[[true, false], [true, true]]> : vector<2x2xi1>
  %other = arith.constant dense<[[5, 6], [7, 8]]> : vector<2x2xi32>
  %v = smalti.load %x[%c0, %c0] strides [0, 1] mask %mask : !smalti.ref<2x2xi32, vmem> -> vector<2x2xi32>
  %w = arith.select %mask, %v, %other : vector<2x2xi1>, vector<2x2xi32>
  smalti.store %w, %o[%c0, %c0] : vector<2x2xi32> -> !smalti.ref<2x2xi32, vmem>
})");
  std::vector<int32_t> result(4);
  EXPECT_THAT(kernel({1, 2, 3, 4}, result).findings, IsEmpty());
  EXPECT_THAT(result, ElementsAre(1, 6, 1, 2));
}

TEST(Run, ALoadedVectorOutlivesAScalarStoreUnderIt) {
  const Kernel kernel(R"(
!s = !smalti.ref<4xi32, smem>
!a = !smalti.ref<4xi32, any>
!v = !smalti.ref<4xi32, vmem>
smalti.kernel @cast() {
  %out = smalti.output : tensor<4xi32> -> !v
  %s = smalti.scratch : !s
  %c0 = arith.constant 0 : i32
  %c3 = arith.constant 3 : i32
  %ones = arith.constant dense<1> : vector<4xi32>
  %a = smalti.space_cast %s : !s -> !a
  %v = smalti.space_cast %a : !a -> !v
  smalti.store %ones, %v[%c0] : vector<4xi32> -> !v
  %before = smalti.load %v[%c0] : !v -> vector<4xi32>
  smalti.store %c3, %s[%c0] : i32 -> !s
  %between = smalti.load %v[%c0] : !v -> vector<4xi32>
  smalti.store %c3, %s[%c3] : i32 -> !s
  %sum = arith.addi %before, %between : vector<4xi32>
  smalti.store %sum, %out[%c0] : vector<4xi32> -> !v
})");
  std::vector<int32_t> result(4);
  EXPECT_THAT(kernel({}, result).findings, IsEmpty());
  EXPECT_THAT(result, ElementsAre(4, 2, 2, 2));
}

TEST(Run, AGridThatCouldNeverEndIsRefused) {
  const Kernel kernel(
      "smalti.kernel @vast(%i: arbitrary 2000000000, %j: arbitrary 2000000000, %k: arbitrary "
      "2000000000) {}");
  std::vector<int32_t> none;
  EXPECT_THAT(kernel(none, none).findings,
              ElementsAre(Field(&Finding::message, HasSubstr("2^40 steps"))));
}

TEST(Plan, AVastBufferIsRefusedByName) {
  const auto planned =
      Plan("smalti.kernel @vast() { %big = smalti.scratch : !smalti.ref<65536x65536xf32, vmem> }",
           "test.mlir");
  EXPECT_EQ(std::get<Finding>(planned).kind, FindingKind::kMemoryLimit);
  EXPECT_THAT(std::get<Finding>(planned).message, HasSubstr("`big`"));
}

}  // namespace
}  // namespace smalti::interp
