#include "interp/simd/fused.h"

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

constexpr int64_t kRows = 48;
constexpr int64_t kColumns = 256;
constexpr int64_t kCount = kRows * kColumns;
constexpr auto kLanesType = static_cast<size_t>(ElementType::kI32);

class FusedTest : public KernelTest {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    if (BestFusedKernels().lanes == 0) GTEST_SKIP() << "this instruction set has only passes";
  }
};
SMALTI_TEST_IN_EVERY_MODE(FusedTest);

// A broadcast is the first element of each row.
FusedOperand RowsOf(const GuardedBytes& memory, int bytes = sizeof(Lane),
                    bool is_broadcast = false) {
  return {memory.bytes(), kColumns * bytes, is_broadcast ? 0 : -1};
}

int64_t IndexFor(int64_t i, bool is_broadcast) { return is_broadcast ? i - i % kColumns : i; }

void RunSteps(std::vector<FusedStep> steps) {
  steps.push_back({});
  BestFusedKernels().run(steps.data(), kRows, kColumns);
}

// Every second row starts with a special lane, which a broadcast brings to all of the other's.
std::vector<Lane> OperandFor(LaneOp op, int index) {
  std::vector<Lane> lanes = RandomLanes(kCount, index + 1);
  const std::vector<Lane> specials = SpecialLanes();
  for (int64_t i = 0; i < kCount; i += 2) {
    const int64_t row = i / kColumns;
    if (row % 2 == 0)
      lanes[i] = specials[(i % kColumns / 2 * (index + 1) + row / 2) % specials.size()];
  }
  for (Lane& lane : lanes) lane = op == LaneOp::kSelect && index == 0 ? 0 - (lane & 1) : lane;
  const bool takes_type = op == LaneOp::kEncodeFloat || op == LaneOp::kDecodeFloat;
  for (int64_t row = 0; takes_type && index == 1 && row < kRows; ++row)
    lanes[row * kColumns] = row % kElementTraits.size();
  return lanes;
}

void ExpectScalarResults(LaneOp op, int position, unsigned broadcast) {
  const FusedKernels& kernels = BestFusedKernels();
  const GuardedBytes in[] = {GuardedBytes(OperandFor(op, 0)), GuardedBytes(OperandFor(op, 1)),
                             GuardedBytes(OperandFor(op, 2))};
  const GuardedBytes out(kCount * sizeof(Lane));
  FusedStep step = {.opcode = kernels.ops[static_cast<size_t>(op)][position][broadcast],
                    .operands = {}};
  bool is_broadcast[3] = {};
  for (int i = 0, other = 0; i < ArityOf(op); ++i) {
    if (i == position) continue;
    is_broadcast[i] = (broadcast >> other & 1) != 0;
    step.operands[other++] = RowsOf(in[i], sizeof(Lane), is_broadcast[i]);
  }
  RunSteps({{kernels.loads[kLanesType][0], {RowsOf(in[position])}},
            step,
            {kernels.stores[kLanesType], {RowsOf(out)}}});
  // transcendental_test.cc bounds the errors of those passes.
  const std::vector<Lane> passed =
      scalar::IsTranscendental(op) ? RunKernel(op, OperandFor(op, 0)) : std::vector<Lane>();
  for (int64_t i = 0; i < kCount; ++i) {
    const auto operand = [&](int k) { return in[k].lanes()[IndexFor(i, is_broadcast[k])]; };
    const Lane expected =
        passed.empty() ? ScalarOf(op, operand(0), operand(1), operand(2)) : passed[i];
    ASSERT_TRUE(IsSameResult(op, out.lanes()[i], expected))
        << "op " << static_cast<int>(op) << ", position " << position << ", broadcast " << broadcast
        << std::hex << ": " << operand(0) << ", " << operand(1) << " gives " << out.lanes()[i];
    // Even a NaN's payload is a pass's, or threads could change a result.
    const Lane a = operand(0), b = operand(1), c = operand(2);
    Lane of_pass = 0;
    KernelFor(op)(&of_pass, &a, &b, &c, 1);
    ASSERT_EQ(out.lanes()[i], of_pass)
        << "op " << static_cast<int>(op) << std::hex << ": " << a << ", " << b;
  }
}

TEST_P(FusedTest, EveryFormOfEveryOpMatchesTheScalarModel) {
  int ops = 0;
  for (size_t i = 0; i < BestFusedKernels().ops.size(); ++i) {
    if (BestFusedKernels().ops[i][0][0] == 0) continue;
    ++ops;
    const auto op = static_cast<LaneOp>(i);
    if (op == LaneOp::kEncodeFloat || op == LaneOp::kDecodeFloat) {
      ExpectScalarResults(op, 0, 1);
      continue;
    }
    for (int position = 0; position < ArityOf(op); ++position) {
      for (unsigned broadcast = 0; broadcast < 1U << (ArityOf(op) - 1); ++broadcast)
        ExpectScalarResults(op, position, broadcast);
    }
  }
  EXPECT_GT(ops, 40);
}

TEST_P(FusedTest, LoadsWidenAndStoresNarrow) {
  const FusedKernels& kernels = BestFusedKernels();
  const std::vector<Lane> lanes = RandomLanes(kCount, 4);
  const GuardedBytes in(lanes);
  for (const ElementType type : AllTypes()) {
    const auto index = static_cast<size_t>(type);
    if (kernels.stores[index] == 0) continue;
    const int bytes = StoredBytes(type);
    const GuardedBytes stored(kCount * bytes);
    RunSteps({{kernels.loads[kLanesType][0], {RowsOf(in)}},
              {kernels.stores[index], {RowsOf(stored, bytes)}}});
    for (const bool is_broadcast : {false, true}) {
      const GuardedBytes out(kCount * sizeof(Lane));
      RunSteps({{kernels.loads[index][is_broadcast ? 1 : 0], {RowsOf(stored, bytes, is_broadcast)}},
                {kernels.stores[kLanesType], {RowsOf(out)}}});
      for (int64_t i = 0; i < kCount; ++i) {
        ASSERT_EQ(stored.Get(bytes, i), NarrowScalar(type, lanes[i])) << NameOf(type);
        ASSERT_EQ(out.lanes()[i], WidenScalar(type, stored.Get(bytes, IndexFor(i, is_broadcast))));
      }
    }
  }
}

TEST_P(FusedTest, StoresBf16AsATpuAndLeavesTheAccumulator) {
  const FusedKernels& kernels = BestFusedKernels();
  const GuardedBytes in(OperandFor(LaneOp::kTpuRoundToBf16, 0));
  const GuardedBytes rounded(2 * kCount);
  const GuardedBytes halves(2 * kCount);
  RunSteps({{kernels.loads[kLanesType][0], {RowsOf(in)}},
            {kernels.tpu_bf16_store, {RowsOf(rounded, 2)}},
            {kernels.high_halves_store, {RowsOf(halves, 2)}}});
  for (int64_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(rounded.Get(2, i), ScalarOf(LaneOp::kTpuRoundToBf16, in.lanes()[i]) >> 16);
    ASSERT_EQ(halves.Get(2, i), in.lanes()[i] >> 16);
  }
}

}  // namespace
}  // namespace smalti::interp
