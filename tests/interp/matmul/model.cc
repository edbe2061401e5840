#include "tests/interp/matmul/model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "interp/simd/float_mode.h"
#include "interp/simd/scalar.h"

namespace smalti::interp {
namespace {

Lane LaneAt(const MatrixView& view, int64_t row, int64_t column) {
  const int bytes = StoredBytes(view.type);
  uint32_t stored = 0;
  std::memcpy(&stored, view.data + (row * view.row_stride + column * view.column_stride) * bytes,
              bytes);
  return WidenScalar(view.type, stored);
}

float RoundToBf16(float x) {
  const Lane bits = std::bit_cast<Lane>(x);
  const Lane flushed = (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits;
  return std::bit_cast<float>(NarrowScalar(ElementType::kBf16, flushed) << 16);
}

struct Element {
  float high = 0;
  float finite_high = 0;
  float low = 0;
};

Element Prepare(const MatrixView& view, int64_t row, int64_t column, MatmulPrecision precision) {
  const Lane lane = LaneAt(view, row, column);
  const float x = IsFloat(view.type) ? std::bit_cast<float>(lane)
                                     : static_cast<float>(static_cast<int32_t>(lane));
  if (precision == MatmulPrecision::kF32 || !std::isfinite(x)) return {.high = x};
  float high = RoundToBf16(x);
  if (precision == MatmulPrecision::kBf16) return {.high = high};
  if (std::isinf(high)) high = std::copysign(0x1.fep127F, x);
  return {.high = high, .finite_high = high, .low = RoundToBf16(x - high)};
}

float SumRun(const Element* a, const Element* b, int64_t count, MatmulPrecision precision) {
  float sum = 0;
  const auto pass = [&](float Element::* left, float Element::* right) {
    for (int64_t i = 0; i < count; ++i) sum = std::fma(a[i ^ 1].*left, b[i ^ 1].*right, sum);
  };
  pass(&Element::high, &Element::high);
  if (precision == MatmulPrecision::kBf16x3) {
    pass(&Element::finite_high, &Element::low);
    pass(&Element::low, &Element::finite_high);
  }
  return sum;
}

[[gnu::noinline]] void FloatMatmul(const MatmulProblem& p) {
  const int64_t depth = p.k + p.k % 2;
  std::vector<Element> lhs(p.m * depth);
  std::vector<Element> rhs(p.n * depth);
  for (int64_t k = 0; k < p.k; ++k) {
    for (int64_t i = 0; i < p.m; ++i) lhs[i * depth + k] = Prepare(p.lhs, i, k, p.precision);
    for (int64_t j = 0; j < p.n; ++j) rhs[j * depth + k] = Prepare(p.rhs, k, j, p.precision);
  }
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      Lane& out = p.out[i * p.out_row_stride + j];
      float total = p.accumulate ? std::bit_cast<float>(out) : 0;
      for (int64_t k = 0; k < depth; k += 128) {
        const float run = SumRun(&lhs[i * depth + k], &rhs[j * depth + k],
                                 std::min<int64_t>(128, depth - k), p.precision);
        total = k == 0 && !p.accumulate ? run : total + run;
      }
      out = std::bit_cast<Lane>(total);
    }
  }
}

void IntegerMatmul(const MatmulProblem& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      Lane& out = p.out[i * p.out_row_stride + j];
      if (!p.accumulate) out = 0;
      for (int64_t k = 0; k < p.k; ++k) out += LaneAt(p.lhs, i, k) * LaneAt(p.rhs, k, j);
    }
  }
}

}  // namespace

void ModelMatmul(const MatmulProblem& problem) {
  const FloatMode mode(problem.precision != MatmulPrecision::kF32 || FloatMode::Flushing());
  if (IsFloat(problem.lhs.type) || IsFloat(problem.rhs.type)) {
    FloatMatmul(problem);
  } else {
    IntegerMatmul(problem);
  }
}

}  // namespace smalti::interp
