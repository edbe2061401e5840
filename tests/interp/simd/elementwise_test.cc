#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

using enum LaneOp;

class ElementwiseTest : public KernelTest {};
SMALTI_TEST_IN_EVERY_MODE(ElementwiseTest);

struct Operands {
  std::vector<Lane> a, b, c;
};

// Every pair of special lanes, or none, and then random ones; all within the op's contract.
Operands OperandsFor(LaneOp op, size_t count, const std::vector<Lane>& specials = {}) {
  Operands operands = {RandomLanes(count, 1), RandomLanes(count, 2), RandomLanes(count, 3)};
  for (size_t i = 0; i < specials.size() * specials.size(); ++i) {
    operands.a[i] = specials[i / specials.size()];
    operands.b[i] = specials[i % specials.size()];
  }
  if (op == kSelect) {
    for (Lane& lane : operands.a) lane = 0 - (lane & 1);
  }
  return operands;
}

std::vector<LaneOp> AllOps() {
  std::vector<LaneOp> ops(static_cast<size_t>(kCount));
  for (size_t i = 0; i < ops.size(); ++i) ops[i] = static_cast<LaneOp>(i);
  return ops;
}

std::vector<Lane> Apply(LaneOp op, const Operands& in) {
  std::vector<Lane> out(in.a.size());
  KernelFor(op)(out.data(), in.a.data(), in.b.data(), in.c.data(), std::ssize(out));
  return out;
}

void ExpectScalarResults(LaneOp op, const Operands& in) {
  const std::vector<Lane> out = Apply(op, in);
  for (size_t i = 0; i < out.size(); ++i) {
    const Lane expected = ScalarOf(op, in.a[i], in.b[i], in.c[i]);
    ASSERT_TRUE(IsSameResult(op, out[i], expected))
        << "op " << static_cast<int>(op) << std::hex << " of " << in.a[i] << ", " << in.b[i] << ", "
        << in.c[i] << " gives " << out[i] << ", not " << expected;
  }
}

bool AreSameResults(LaneOp op, const Lane* actual, std::span<const Lane> expected) {
  return std::equal(expected.begin(), expected.end(), actual,
                    [op](Lane x, Lane y) { return IsSameResult(op, x, y); });
}

TEST_P(ElementwiseTest, ExactOpsMatchTheScalarModel) {
  const Operands operands = OperandsFor(kAddF, 30000, SpecialLanes());
  for (const LaneOp op : AllOps()) {
    if (scalar::IsTranscendental(op) && ArityOf(op) == 1) continue;
    ExpectScalarResults(op, op == kSelect ? OperandsFor(op, 30000, SpecialLanes()) : operands);
  }
}

TEST_P(ElementwiseTest, EncodesAndDecodesWhenAllLanesHaveOneType) {
  Operands operands = OperandsFor(kEncodeFloat, 5001);
  for (const ElementType type : AllTypes()) {
    std::ranges::fill(operands.b, static_cast<Lane>(type));
    ExpectScalarResults(kEncodeFloat, operands);
    ExpectScalarResults(kDecodeFloat, operands);
  }
}

TEST_P(ElementwiseTest, EveryCountStaysInsideItsArrays) {
  constexpr int64_t kLongest = 150;
  for (const LaneOp op : AllOps()) {
    const Operands in = OperandsFor(op, kLongest);
    const std::vector<Lane> whole = Apply(op, in);
    const GuardedBytes a(in.a), b(in.b), c(in.c), out(kLongest * sizeof(Lane));
    const Lane untouched = out.lanes()[0];
    for (int64_t count = 0; count <= kLongest; ++count) {
      const int64_t first = kLongest - count;
      std::fill_n(out.lanes(), kLongest, untouched);
      KernelFor(op)(out.lanes() + first, a.lanes() + first,
                    ArityOf(op) > 1 ? b.lanes() + first : nullptr,
                    ArityOf(op) > 2 ? c.lanes() + first : nullptr, count);
      std::vector<Lane> expected = whole;
      std::fill_n(expected.begin(), first, untouched);
      ASSERT_TRUE(AreSameResults(op, out.lanes(), expected))
          << "op " << static_cast<int>(op) << ", count " << count;
    }
  }
}

TEST_P(ElementwiseTest, OutputMayBeAnyOperand) {
  for (const LaneOp op : AllOps()) {
    const Operands original = OperandsFor(op, 157);
    const std::vector<Lane> expected = Apply(op, original);
    for (const auto operand : {&Operands::a, &Operands::b, &Operands::c}) {
      Operands in = original;
      Lane* out = (in.*operand).data();
      KernelFor(op)(out, in.a.data(), in.b.data(), in.c.data(), std::ssize(expected));
      EXPECT_TRUE(AreSameResults(op, out, expected)) << "op " << static_cast<int>(op);
    }
  }
}

void ExpectScalarResultsByRows(LaneOp op, unsigned broadcast, int64_t columns) {
  constexpr int64_t kRows = 3;
  const int64_t pitch = columns + 2;
  const Operands all = OperandsFor(op, kRows * pitch - 2);
  const GuardedBytes a(all.a), b(all.b), c(all.c);
  // The second operand has one row for all.
  const RowOperands in{{a.lanes(), b.lanes(), c.lanes()}, {pitch, 0, pitch}};
  constexpr Lane kUntouched = 12345;
  std::vector<Lane> out(kRows * (pitch + 1), kUntouched);
  RowKernelsFor(op)[broadcast](out.data(), pitch + 1, in, kRows, columns);
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t row = i / (pitch + 1);
    const int64_t column = i % (pitch + 1);
    const auto operand = [&](int k) {
      return in.Row(k, row)[(broadcast >> k & 1) != 0 ? 0 : column];
    };
    const Lane want =
        column < columns ? ScalarOf(op, operand(0), operand(1), operand(2)) : kUntouched;
    ASSERT_TRUE(IsSameResult(op, out[i], want))
        << "op " << static_cast<int>(op) << ", broadcast " << broadcast << ", lane " << i;
  }
}

TEST_P(ElementwiseTest, RowKernelsMatchTheScalarModel) {
  ASSERT_NE(RowKernelsFor(kMulF)[2], nullptr);
  for (const LaneOp op : AllOps()) {
    for (unsigned broadcast = 0; broadcast < RowKernelsFor(op).size(); ++broadcast) {
      if (RowKernelsFor(op)[broadcast] == nullptr) continue;
      for (const int64_t columns : {1, 7, 8, 16, 33, 64, 150})
        ExpectScalarResultsByRows(op, broadcast, columns);
    }
  }
}

TEST_P(ElementwiseTest, ExtremesWithAScalarKeepNansAndTheSignOfZero) {
  const std::vector<Lane> lanes = SpecialLanes();
  std::vector<Lane> out(lanes.size());
  for (const LaneOp op : {kMaximumF, kMinimumF}) {
    for (const Lane& limit : lanes) {
      for (const int side : {0, 1}) {
        RowOperands in{{lanes.data(), lanes.data()}, {}};
        in.lanes[side] = &limit;
        RowKernelsFor(op)[1U << side](out.data(), 0, in, 1, std::ssize(out));
        for (size_t i = 0; i < out.size(); ++i) {
          ASSERT_TRUE(IsSameResult(op, out[i], ScalarOf(op, lanes[i], limit, 0)))
              << std::hex << lanes[i] << " and " << limit << " give " << out[i];
        }
      }
    }
  }
}

TEST_P(ElementwiseTest, FillsEveryCount) {
  for (int64_t count = 0; count <= 150; ++count) {
    const GuardedBytes out(count * sizeof(Lane));
    FillLanes(out.lanes(), 0x7f800001, count);
    EXPECT_EQ(std::count(out.lanes(), out.lanes() + count, 0x7f800001), count);
  }
}

}  // namespace
}  // namespace smalti::interp
