// Random kernels give the same bits and findings with the fast paths as without them.
//
// The interpreter fuses elementwise ops, lets vectors and windows point into other memory, and runs
// steps in parallel. PlanOptions::plain turns all of that off. SMALTI_PROGRAMS sets how many
// kernels are tried.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/machine/core.h"
#include "interp/ops/chain.h"
#include "interp/ops/independence.h"
#include "interp/plan/plan.h"
#include "interp/runtime/speculation.h"
#include "tests/interp/plan/random_kernel.h"

namespace smalti::interp {
namespace {

struct Outcome {
  std::vector<std::byte> result;
  std::string findings;
};

size_t BytesOf(const ArraySpec& spec) {
  size_t bytes = StoredBytes(spec.type);
  for (const int64_t size : spec.shape) bytes *= size;
  return bytes;
}

// Floats are from -1 to 1, and not round numbers, so that a sum's order shows in its bits.
std::vector<std::byte> RandomOperand(const ArraySpec& spec, int seed) {
  std::mt19937 random(seed);
  std::vector<std::byte> data(BytesOf(spec));
  const int bytes = StoredBytes(spec.type);
  for (size_t i = 0; i < data.size(); i += bytes) {
    uint32_t bits = random();
    if (IsFloat(spec.type))
      bits = std::bit_cast<uint32_t>(static_cast<int32_t>(bits) * 0x1p-31F) >> (32 - 8 * bytes);
    std::memcpy(&data[i], &bits, bytes);
  }
  return data;
}

Outcome RunOn(const Program& program, const std::vector<std::byte>& operand,
              const RunOptions& options) {
  Outcome outcome{.result = std::vector<std::byte>(BytesOf(program.signature.results[0])),
                  .findings = {}};
  const void* in = operand.data();
  void* out = outcome.result.data();
  for (const Finding& finding : Run(program, {&in, 1}, {&out, 1}, options).findings)
    outcome.findings += Render(finding, /*color=*/false);
  return outcome;
}

// How many chains end in a store, or compute several values.
int64_t CountFusedChains(const Program& program) {
  return std::ranges::count_if(program.body, [](const Instruction& instruction) {
    if (instruction.run != &RunOp<ops::Chain>) return false;
    const auto& chain = *static_cast<const ops::Chain*>(instruction.op);
    const auto first =
        std::ranges::find(chain.steps, ops::Chain::Action::kCompute, &ops::Chain::Step::action);
    return chain.sink || std::any_of(first, chain.steps.end(), [&](const ops::Chain::Step& step) {
             return step.action == ops::Chain::Action::kCompute && step.site != first->site;
           });
  });
}

int KernelsToTry(int usually) {
  const char* given = std::getenv("SMALTI_PROGRAMS");
  return given != nullptr ? std::stoi(given) : usually;
}

TEST(PlainMode, TheFastPathsChangeNoBitAndNoFinding) {
  const int kernels = KernelsToTry(200);
  int fused = 0;
  int threaded = 0;
  int faulty = 0;
  for (int seed = 0; seed < kernels; ++seed) {
    const std::string text = RandomKernel(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", text));
    const Planned planned = Plan(text, "random.mlir");
    ASSERT_EQ(planned.index(), 0) << Render(std::get<Finding>(planned), false);
    const Program& fast = *std::get<0>(planned);
    const auto plain = std::get<0>(Plan(text, "random.mlir", {.plain = true}));
    ASSERT_EQ(CountFusedChains(*plain), 0);
    ASSERT_TRUE(plain->steps_in_order && !fast.steps_in_order);
    ASSERT_TRUE(!plain->windows[0].may_borrow && fast.windows[0].may_borrow);
    ASSERT_GT(plain->body.size(), fast.body.size());
    fused += CountFusedChains(fast) > 0 ? 1 : 0;

    const std::vector<std::byte> operand = RandomOperand(fast.signature.operands[0], seed);
    // With the checks off, a faulty kernel runs to its end.
    for (const CheckSet checks : {DefaultChecks(), CheckSet()}) {
      RunOptions options{.chip = FindChip("v6e"), .checks = checks};
      const int64_t parts = PartsRunSplit();
      const Outcome want = RunOn(*plain, operand, options);
      ASSERT_EQ(PartsRunSplit(), parts);
      faulty += want.findings.empty() ? 0 : 1;
      for (const int threads : {1, 3}) {
        options.threads = threads;
        const Outcome got = RunOn(fast, operand, options);
        ASSERT_EQ(got.findings, want.findings) << threads << " threads";
        const auto differs = std::ranges::mismatch(got.result, want.result).in1;
        ASSERT_TRUE(differs == got.result.end())
            << "at byte " << differs - got.result.begin() << ", with " << threads
            << " threads and the checks " << (checks.any() ? "on" : "off") << "\n"
            << want.findings;
      }
      threaded += checks.any() && PartsRunSplit() > parts ? 1 : 0;
    }
  }
  // The kernels must reach what is being compared.
  EXPECT_GT(fused, kernels * 3 / 4);
  EXPECT_GT(threaded, kernels / 5);
  EXPECT_GT(faulty, kernels / 10);
}

class VectorizedLoop : public testing::TestWithParam<LoopKind> {};
INSTANTIATE_TEST_SUITE_P(, VectorizedLoop,
                         testing::Values(LoopKind::kCounted, LoopKind::kUnknownBounds,
                                         LoopKind::kUnrolled, LoopKind::kPartlyUnrolled,
                                         LoopKind::kNested, LoopKind::kReducing));

TEST_P(VectorizedLoop, ChangesNoBitAndNoVerdict) {
  const int kernels = KernelsToTry(300);
  // Where there are two loops, each must be vectorized.
  const int loops =
      GetParam() == LoopKind::kPartlyUnrolled || GetParam() == LoopKind::kNested ? 2 : 1;
  int vectorized = 0;
  int faulty = 0;
  for (int seed = 0; seed < kernels; ++seed) {
    const std::string text = RandomLoop(seed, GetParam());
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", text));
    const Planned planned = Plan(text, "loop.mlir");
    ASSERT_EQ(planned.index(), 0) << Render(std::get<Finding>(planned), false);
    const Program& fast = *std::get<0>(planned);
    const auto plain = std::get<0>(Plan(text, "loop.mlir", {.plain = true}));
    // The memory limit goes by these.
    ASSERT_EQ(fast.locals[0].spec.kept, plain->locals[0].spec.kept);
    ASSERT_EQ(fast.locals[0].spec.forwarded, plain->locals[0].spec.forwarded);
    const auto tests =
        std::ranges::count(fast.body, &RunOp<ops::TestIndependence>, &Instruction::run);
    vectorized += tests >= loops ? 1 : 0;
    const std::vector<std::byte> operand = RandomOperand(fast.signature.operands[0], seed);
    for (const CheckSet checks : {DefaultChecks(), CheckSet()}) {
      const RunOptions options{.chip = FindChip("v6e"), .checks = checks};
      const Outcome want = RunOn(*plain, operand, options);
      const Outcome got = RunOn(fast, operand, options);
      faulty += want.findings.empty() ? 0 : 1;
      ASSERT_EQ(got.findings, want.findings);
      ASSERT_EQ(got.result, want.result);
    }
  }
  EXPECT_GT(vectorized, kernels * 2 / 3);
  EXPECT_GT(faulty, kernels / 10);
  EXPECT_LT(faulty, kernels * 3 / 4);
}

}  // namespace
}  // namespace smalti::interp
