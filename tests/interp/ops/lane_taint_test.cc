#include "interp/ops/lane_taint.h"

#include <gtest/gtest.h>

#include <random>

#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {
namespace {

Lane UndefinedBits(Taint taint) {
  Lane bits = 0;
  for (int nibble = 0; nibble < 8; ++nibble) bits |= (taint >> nibble & 1) * 0xFU << 4 * nibble;
  return bits;
}

Taint Propagated(LaneOp op, std::array<Lane, 3> values, std::array<Taint, 3> taints) {
  Taint result = 0;
  PropagateTaints(op, {{&values[0], &values[1], &values[2]}, {&taints[0], &taints[1], &taints[2]}},
                  &result, 1);
  return result;
}

// Running a grid on several threads is right only if this holds.
TEST(LaneTaint, BitsThatAreCalledDefinedDoNotDependOnUndefinedOnes) {
  std::mt19937 random(1);
  for (int code = 0; code < static_cast<int>(LaneOp::kEncodeFloat); ++code) {
    const auto op = static_cast<LaneOp>(code);
    for (int trial = 0; trial < 2000; ++trial) {
      std::array<Lane, 3> values{};
      std::array<Lane, 3> others{};
      std::array<Taint, 3> taints{};
      for (int i = 0; i < ArityOf(op); ++i) {
        const std::array<Lane, 5> kinds = {static_cast<Lane>(random()),
                                           static_cast<Lane>(random() % 31 + 1), 0xFFFF0000,
                                           0x0000FFFF, 0};
        values[i] = kinds[op == LaneOp::kSignExtend && i == 1 ? 1 : random() % kinds.size()];
        taints[i] = random() % 2 == 0 ? 0 : WithNibbles(TaintFrom(kLastGuess + 1), random());
        others[i] = values[i] ^ (random() & UndefinedBits(taints[i]));
      }
      if (op == LaneOp::kSelect) {
        values[0] = random() % 2 == 0 ? 0 : ~Lane{0};
        others[0] = taints[0] != 0 ? ~values[0] : values[0];
      }
      Lane one = 0;
      Lane other = 0;
      KernelFor(op)(&one, &values[0], &values[1], &values[2], 1);
      KernelFor(op)(&other, &others[0], &others[1], &others[2], 1);
      ASSERT_EQ((one ^ other) & ~UndefinedBits(Propagated(op, values, taints)), 0) << "op " << code;
    }
  }
}

TEST(LaneTaint, MasksAndShiftsDiscardUndefinedHalves) {
  const Taint high_half = WithNibbles(TaintFrom(1), 0xF0);
  EXPECT_EQ(Propagated(LaneOp::kAnd, {5, 0xFFFF, 0}, {high_half, 0, 0}), 0);
  EXPECT_EQ(Propagated(LaneOp::kOr, {5, 0xFFFF0000, 0}, {high_half, 0, 0}), 0);
  EXPECT_EQ(Propagated(LaneOp::kShl, {5, 16, 0}, {high_half, 0, 0}), 0);
  EXPECT_EQ(Propagated(LaneOp::kSelect, {0, 5, 6}, {0, high_half, 0}), 0);
  EXPECT_EQ(Propagated(LaneOp::kMulI, {5, 0, 0}, {high_half, 0, 0}), 0);
  EXPECT_EQ(Propagated(LaneOp::kMulF, {5, 0, 0}, {high_half, 0, 0}), TaintFrom(1));
}

TEST(Guess, DoesNotWidenWhatIsKnownToBeUndefined) {
  const Taint guess = WithNibbles(TaintFrom(kLastGuess), 0x0F);
  const Taint known = WithNibbles(TaintFrom(kLastGuess + 1), 0xF0);
  EXPECT_EQ(Merged(guess, known), known);
  EXPECT_EQ(Propagated(LaneOp::kOr, {5, 0, 0}, {guess, known, 0}), known);
  EXPECT_EQ(Propagated(LaneOp::kMulI, {0, 5, 0}, {guess, known, 0}), 0);
  EXPECT_EQ(Propagated(LaneOp::kSelect, {1, 0, 0}, {guess, known, 0}), known);
  EXPECT_EQ(Propagated(LaneOp::kSelect, {0, 0, 0}, {guess, known, 0}), Smeared(guess));
}

}  // namespace
}  // namespace smalti::interp::ops
