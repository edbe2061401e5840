// Devices on threads of their own, without XLA. Also the thread sanitizer's workload.
#include "interp/pod/pod.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "interp/plan/plan.h"
#include "interp/pod/wire.h"

namespace smalti::interp {
namespace {

constexpr int kDevices = 4;
constexpr int kElements = 512 * 128;

constexpr const char* kShift = R"(
smalti.kernel @shift() {
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %x = smalti.input : tensor<512x128xi32> -> DATA
  %o = smalti.output : tensor<512x128xi32> -> DATA
  %sent = smalti.scratch : SEMAPHORE
  %came = smalti.scratch : SEMAPHORE
  %me = smalti.device_id
  %next = arith.addi %me, %c1 : i32
  %right = arith.remui %next, %c4 : i32
  smalti.FIRST source(%x : DATA, %sent : SEMAPHORE) target(%o : DATA, %came : SEMAPHORE) device %right SIDE
  smalti.dma_wait source(%x : DATA, %sent : SEMAPHORE) target(%o : DATA, %came : SEMAPHORE) on source
  smalti.dma_wait source(%x : DATA, %sent : SEMAPHORE) target(%o : DATA, %came : SEMAPHORE) on target
})";

// With two hosts, the pods hand each other their frames directly.
class Ring : public testing::TestWithParam<std::tuple<int, uint64_t>> {
 protected:
  Ring() {
    for (int host = 0; host < 2; ++host) {
      pods_[host].Join(host, [this, host](int32_t to, std::string bytes) {
        pods_[to].Receive(host, std::move(bytes));
      });
    }
  }
  ~Ring() override {
    for (Pod& pod : pods_) pod.Leave();
  }

  std::vector<RunResult> Shift(bool sends) {
    const std::string text =
        absl::StrReplaceAll(kShift, {{"DATA", "!smalti.ref<512x128xi32, hbm>"},
                                     {"SEMAPHORE", "!smalti.ref<dma_semaphore>"},
                                     {"FIRST", sends ? "dma_start" : "dma_wait"},
                                     {"SIDE", sends ? "" : "on target"}});
    const auto program = std::get<0>(Plan(text, "shift.mlir"));
    const auto [hosts, seed] = GetParam();
    const RunConfig config{.run = ++runs_,
                           .devices = {0, 1, 2, 3},
                           .hosts = {0, 0, hosts - 1, hosts - 1},
                           .seed = seed};
    std::vector<RunResult> results(kDevices);
    std::vector<std::jthread> threads;
    threads.reserve(kDevices);
    for (int device = 0; device < kDevices; ++device) {
      threads.emplace_back([&, device] {
        const std::vector<int32_t> x(kElements, device);
        const void* in = x.data();
        outputs_[device].assign(kElements, -1);
        void* out = outputs_[device].data();
        PendingCall pending{.program = program.get(),
                            .operands = {&in, 1},
                            .results = {&out, 1},
                            .options = {.chip = FindChip("v6e"),
                                        .threads = 2,
                                        .device_id = device,
                                        .interrupt = &interrupt_},
                            .config = config};
        results[device] = pods_[config.hosts[device]].Run(pending);
      });
    }
    threads.clear();
    return results;
  }

  std::array<Pod, 2> pods_;
  std::array<std::vector<int32_t>, kDevices> outputs_;
  std::atomic<bool> interrupt_ = false;
  int64_t runs_ = 0;
};

TEST_P(Ring, EachDeviceGetsItsLeftNeighboursData) {
  for (int run = 0; run < 3; ++run) {
    for (const RunResult& result : Shift(/*sends=*/true)) EXPECT_TRUE(result.findings.empty());
    for (int device = 0; device < kDevices; ++device) {
      EXPECT_EQ(std::ranges::count(outputs_[device], (device + kDevices - 1) % kDevices),
                kElements);
    }
  }
}

TEST_P(Ring, EachHostHearsOfADeadlockOnce) {
  int deadlocks = 0;
  for (const RunResult& result : Shift(/*sends=*/false)) {
    for (const Finding& finding : result.findings)
      deadlocks += finding.kind == FindingKind::kDeadlock ? 1 : 100;
  }
  EXPECT_EQ(deadlocks, std::get<0>(GetParam()));
  EXPECT_TRUE(pods_[0].HasFailed(runs_));
}

TEST_P(Ring, AnInterruptEndsEveryCall) {
  interrupt_ = true;
  const std::vector<RunResult> results = Shift(/*sends=*/true);
  for (const RunResult& result : results)
    EXPECT_THAT(result.interrupted_at, testing::HasSubstr("kernel `shift`"));
}

INSTANTIATE_TEST_SUITE_P(HostsAndSeeds, Ring,
                         testing::Combine(testing::Values(1, 2), testing::Values(0, 1, 2)));

// Core 1 sends to core 0, and leaves the wait for the arrival to a later call.
constexpr const char* kStart = R"(
smalti.kernel @start(%core: core_parallel 2) {
  %c0 = arith.constant 0 : i32
  %sevens = arith.constant dense<7> : vector<8x128xi32>
  %o = smalti.output : tensor<8x128xi32> -> FAR
  %came = smalti.output in semaphore : tensor<i32> -> SEMAPHORE
  %near = smalti.scratch : NEAR
  %sent = smalti.scratch : SEMAPHORE
  %sends = arith.cmpi ne, %core, %c0 : i32
  scf.if %sends {
    smalti.store %sevens, %near[%c0, %c0] : vector<8x128xi32> -> NEAR
    smalti.dma_start source(%near : NEAR, %sent : SEMAPHORE) target(%o : FAR, %came : SEMAPHORE) core %c0
    smalti.dma_wait source(%near : NEAR, %sent : SEMAPHORE) target(%o : FAR, %came : SEMAPHORE) core %c0 on source
  }
})";

constexpr const char* kFinish = R"(
smalti.kernel @finish() {
  %c0 = arith.constant 0 : i32
  %x = smalti.input : tensor<8x128xi32> -> FAR
  %came = smalti.input in semaphore : tensor<i32> -> SEMAPHORE
  %o = smalti.output {aliases = 0 : i64} : tensor<8x128xi32> -> FAR
  smalti.dma_wait source(%x : FAR, %came : SEMAPHORE) target(%o : FAR, %came : SEMAPHORE) core %c0 on target
})";

TEST(Pod, ACallMayWaitForTheDmaOfACoreThatItLacks) {
  Pod pod;
  const auto run = [&](const char* text, const std::vector<const void*>& operands,
                       const std::vector<void*>& results) {
    const auto program =
        std::get<0>(Plan(absl::StrReplaceAll(text, {{"FAR", "!smalti.ref<8x128xi32, hbm>"},
                                                    {"NEAR", "!smalti.ref<8x128xi32, vmem>"},
                                                    {"SEMAPHORE", "!smalti.ref<dma_semaphore>"}}),
                         "split.mlir"));
    PendingCall pending{.program = program.get(),
                        .kernel = operands.size(),
                        .operands = operands,
                        .results = results,
                        .options = {.chip = FindChip("v5p")},
                        .config = {.devices = {0}, .hosts = {0}}};
    for (const Finding& finding : pod.Run(pending).findings)
      ADD_FAILURE() << Render(finding, false);
  };
  std::vector<int32_t> data(8 * 128);
  int32_t key = 0;
  run(kStart, {}, {data.data(), &key});
  run(kFinish, {data.data(), &key}, {data.data()});
  EXPECT_THAT(data, testing::Each(7));
}

TEST(Wire, RefusesWhatIsCutShortOrOfAnotherVersion) {
  std::string bytes = Encode({.config = {.run = 7}, .recipients = {1, 2}});
  EXPECT_THAT(Decode(bytes).value_or(RoundReport{}).recipients, testing::ElementsAre(1, 2));
  EXPECT_FALSE(Decode(bytes.substr(0, bytes.size() - 1)).has_value());
  ++bytes[0];
  EXPECT_FALSE(Decode(bytes).has_value());
}

}  // namespace
}  // namespace smalti::interp
