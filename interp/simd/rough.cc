#include "interp/simd/rough.h"

#include <algorithm>

#include "interp/simd/scalar_formats.h"

namespace smalti::interp {

namespace {

float WorstError(LaneOp op, const Accuracy& accuracy) {
  using enum LaneOp;
  if (op == kErf) return accuracy.erf;
  if (op == kExp) return accuracy.exp;
  if (op == kExp2) return accuracy.exp2;
  if (op == kLog) return accuracy.log;
  if (op == kLog1p) return accuracy.log1p;
  if (op == kLog2) return accuracy.log2;
  if (op == kLogistic) return accuracy.logistic;
  if (op == kTan) return accuracy.tan;
  return op == kTanh ? accuracy.tanh : 0;
}

// Sixteen bits that look random.
constexpr uint32_t NoiseOf(uint32_t bits) {
  bits = (bits ^ bits >> 15) * 0x85EBCA6B;
  return (bits ^ bits >> 13) * 0xC2B2AE35 >> 16;
}

}  // namespace

void Roughen(LaneOp op, const Accuracy& accuracy, Lane* results, int64_t count) {
  const float own_error = op == LaneOp::kTan ? 4 : 3;  // See transcendental_inl.h.
  const auto most = static_cast<int32_t>(WorstError(op, accuracy) - own_error);
  if (most <= 0) return;
  constexpr int32_t kMantissa = scalar::kImplicitBit - 1;
  for (int64_t i = 0; i < count; ++i) {
    const Lane bits = results[i];
    const Lane exponent = bits & scalar::kInfinity;
    // Round results, such as exp(0) and log2(8), stay exact.
    const bool stays = (bits & 0xFFFF) == 0 || exponent == 0 || exponent == scalar::kInfinity;
    // Without the sign, so that odd functions stay odd.
    const uint32_t noise = NoiseOf(bits & ~scalar::kSignBit);
    const int32_t error = static_cast<int32_t>(noise * (2 * most + 1) >> 16) - most;
    const int32_t moved = std::clamp(static_cast<int32_t>(bits & kMantissa) + error, 0, kMantissa);
    results[i] = stays ? bits : (bits & ~kMantissa) | moved;
  }
}

}  // namespace smalti::interp
