#include <algorithm>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"
#include "tests/interp/simd/support.h"

namespace smalti::interp {
namespace {

using enum LaneOp;
using scalar::AsLane;

class ReduceTest : public KernelTest {};
SMALTI_TEST_IN_EVERY_MODE(ReduceTest);

// The promised order: 64 running results, then halves folded together.
Lane ReduceInOrder(LaneOp op, std::span<const Lane> row) {
  std::vector<Lane> running(row.begin(), row.begin() + std::min<size_t>(row.size(), 64));
  for (size_t i = 64; i < row.size(); ++i) running[i % 64] = ScalarOf(op, running[i % 64], row[i]);
  for (size_t half = 32; half > 0; half /= 2) {
    for (size_t i = half; i < std::min(running.size(), 2 * half); ++i)
      running[i - half] = ScalarOf(op, running[i - half], running[i]);
  }
  return running[0];
}

// `lanes` holds whole rows; the last `gap` of each is not part of the reduction.
void ExpectReduction(LaneOp op, std::span<const Lane> lanes, int64_t columns, int64_t gap = 0) {
  const int64_t stride = columns + gap;
  const int64_t rows = std::ssize(lanes) / stride;
  const GuardedBytes in(lanes.first(rows * stride - gap));
  const GuardedBytes out(rows * sizeof(Lane));
  ReduceRows(op, out.lanes(), in.lanes(), stride, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    const Lane expected = ReduceInOrder(op, lanes.subspan(row * stride, columns));
    ASSERT_TRUE(IsSameResult(op, out.lanes()[row], expected))
        << "op " << static_cast<int>(op) << ", row " << row << " of " << columns
        << " columns gives " << std::hex << out.lanes()[row] << ", not " << expected;
  }
}

std::vector<int64_t> Widths() {
  std::vector<int64_t> widths = {191, 192, 193, 256, 1000};
  for (int64_t columns = 1; columns <= 130; ++columns) widths.push_back(columns);
  return widths;
}

TEST_P(ReduceTest, FloatsCombineInOneOrder) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> size(0.5F, 1.6F);
  for (const int64_t columns : Widths()) {
    std::vector<Lane> lanes(3 * (columns + 5));
    for (Lane& lane : lanes) lane = AsLane(random() % 2 == 0 ? size(random) : -size(random));
    for (const LaneOp op : {kAddF, kMulF, kMaximumF, kMinimumF})
      ExpectReduction(op, lanes, columns, 5);
  }
}

TEST_P(ReduceTest, Integers) {
  for (const int64_t columns : Widths()) {
    std::vector<Lane> lanes = RandomLanes(3 * (columns + 1), columns);
    // Odd numbers keep a product from vanishing.
    for (Lane& lane : lanes) lane |= 1;
    for (const LaneOp op : {kAddI, kMulI, kMinS, kMaxS, kMinU, kMaxU, kAnd, kOr, kXor})
      ExpectReduction(op, lanes, columns, 1);
  }
}

TEST_P(ReduceTest, OneSpecialValueCountsWhereverItIs) {
  constexpr Lane kSign = scalar::kSignBit;
  constexpr Lane kValues[] = {0,
                              kSign,
                              1,
                              kSign | 1,
                              AsLane(-2),
                              scalar::kInfinity,
                              kSign | scalar::kInfinity,
                              scalar::kQuietNan,
                              kSign | (scalar::kInfinity + 1)};
  for (const int64_t columns : {3, 19, 70}) {
    std::vector<Lane> lanes;
    for (const Lane common : kValues) {
      for (const Lane lone : kValues) {
        for (int64_t i = 0; i < columns * columns; ++i)
          lanes.push_back(i / columns == i % columns ? lone : common);
      }
    }
    for (const LaneOp op : {kAddF, kMaximumF, kMinimumF}) ExpectReduction(op, lanes, columns);
  }
}

}  // namespace
}  // namespace smalti::interp
