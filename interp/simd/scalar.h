// What each LaneOp means, on one lane. It runs a kernel's scalar ops, and the SIMD kernels are
// tested against it: they give the same bits, except for NaN payloads and the last few bits of
// transcendentals.
#ifndef SMALTI_INTERP_SIMD_SCALAR_H_
#define SMALTI_INTERP_SIMD_SCALAR_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "interp/base/element_type.h"
#include "interp/simd/lane_op.h"
#include "interp/simd/scalar_formats.h"  // IWYU pragma: export

namespace smalti::interp {

constexpr int ArityOf(LaneOp op) {
  using enum LaneOp;
  switch (op) {
    case kNegF:
    case kAbsF:
    case kFloor:
    case kCeil:
    case kRound:
    case kRoundEven:
    case kSqrt:
    case kRsqrt:
    case kReciprocal:
    case kExp:
    case kExp2:
    case kLog:
    case kLog2:
    case kLog1p:
    case kSin:
    case kCos:
    case kTan:
    case kTanh:
    case kErf:
    case kLogistic:
    case kIsFinite:
    case kAbsI:
    case kCountLeadingZeros:
    case kPopCount:
    case kFloatToS:
    case kFloatToU:
    case kSToFloat:
    case kUToFloat:
    case kRoundToBf16:
    case kBeforeNarrowing:
    case kTpuFloatToS:
    case kTpuFloatToU:
    case kTpuBeforeNarrowing:
    case kTpuRoundToBf16:
      return 1;
    case kSelect:
    case kReducePrecision:
      return 3;
    default:
      return 2;
  }
}

namespace scalar {

using enum LaneOp;

inline constexpr Lane kTrue = ~Lane{0};

constexpr float AsFloat(Lane lane) { return std::bit_cast<float>(lane); }
constexpr Lane AsLane(float value) { return std::bit_cast<Lane>(value); }
constexpr int32_t Signed(Lane lane) { return static_cast<int32_t>(lane); }

// `x` as arithmetic sees it: a subnormal is zero if the thread flushes. Neither the compiler nor
// libm knows of that mode, so without a real multiplication the result would be their choice.
inline float Flushed(float x) {
  static const volatile float kOne = 1.0F;
  return x * kOne;
}

// Equal operands differ at most in the sign of a zero.
inline float Larger(float x, float y) {
  x = Flushed(x);
  y = Flushed(y);
  return x == y ? AsFloat(AsLane(x) & AsLane(y)) : std::max(x, y);
}
inline float Smaller(float x, float y) { return -Larger(-x, -y); }

constexpr Lane Quotient(Lane a, Lane b) {
  if (b == 0) return kTrue;
  return Signed(b) == -1 ? 0 - a : static_cast<Lane>(Signed(a) / Signed(b));
}

constexpr Lane Remainder(Lane a, Lane b) {
  if (b == 0) return a;
  return Signed(b) == -1 ? 0 : static_cast<Lane>(Signed(a) % Signed(b));
}

inline Lane FloatToSigned(float x) {
  if (std::fabs(x) < 0x1p31F) return static_cast<int32_t>(x);
  if (std::isnan(x)) return 0;
  return x < 0 ? kSignBit : ~kSignBit;
}

inline Lane FloatToUnsigned(float x) {
  if (x >= 0x1p32F) return kTrue;
  return x > 0 ? static_cast<Lane>(x) : 0;
}

constexpr bool IsFloatArithmetic(LaneOp op) {
  return op <= kMinimumF || (op >= kFloor && op <= kReciprocal);
}
constexpr bool IsTranscendental(LaneOp op) { return op >= kExp && op <= kLogistic; }
constexpr bool IsPredicate(LaneOp op) {
  return (op >= kIsFinite && op <= kLeF) || (op >= kEqI && op <= kLeU);
}
constexpr bool IsIntegerArithmetic(LaneOp op) { return op >= kAddI && op <= kPopCount; }

template <LaneOp op>
inline float FloatArithmetic(float x, float y) {
  if constexpr (op == kAddF) return x + y;
  if constexpr (op == kSubF) return x - y;
  if constexpr (op == kMulF) return x * y;
  if constexpr (op == kDivF) return x / y;
  if constexpr (op == kRemF) return std::fmod(Flushed(x), Flushed(y));
  if constexpr (op == kMaximumF) return std::isunordered(x, y) ? x + y : Larger(x, y);
  if constexpr (op == kMinimumF) return std::isunordered(x, y) ? x + y : Smaller(x, y);
  if constexpr (op == kFloor) return std::floor(Flushed(x));
  if constexpr (op == kCeil) return std::ceil(Flushed(x));
  if constexpr (op == kRound) return std::round(x);
  if constexpr (op == kRoundEven) return std::rint(x);
  if constexpr (op == kSqrt) return std::sqrt(Flushed(x));
  if constexpr (op == kRsqrt) return 1.0F / std::sqrt(Flushed(x));
  if constexpr (op == kReciprocal) return 1.0F / x;
}

// In double precision, so that hosts with different libms round to the same float.
template <LaneOp op>
inline double Transcendental(double x, double y) {
  if constexpr (op == kExp) return std::exp(x);
  if constexpr (op == kExp2) return std::exp2(x);
  if constexpr (op == kLog) return std::log(x);
  if constexpr (op == kLog2) return std::log2(x);
  if constexpr (op == kLog1p) return std::log1p(x);
  if constexpr (op == kPow) return std::pow(x, y);
  if constexpr (op == kSin) return std::sin(x);
  if constexpr (op == kCos) return std::cos(x);
  if constexpr (op == kTan) return std::tan(x);
  if constexpr (op == kAtan2) return std::atan2(x, y);
  if constexpr (op == kTanh) return std::tanh(x);
  if constexpr (op == kErf) return std::erf(x);
  if constexpr (op == kLogistic) return 1 / (1 + std::exp(-x));
}

template <LaneOp op>
inline bool Predicate(Lane a, Lane b) {
  const float x = AsFloat(a);
  const float y = AsFloat(b);
  if constexpr (op == kIsFinite) return (a & kInfinity) != kInfinity;
  if constexpr (op == kEqF) return x == y;
  if constexpr (op == kLtF) return x < y;
  if constexpr (op == kLeF) return x <= y;
  if constexpr (op == kEqI) return a == b;
  if constexpr (op == kNeI) return a != b;
  if constexpr (op == kLtS) return Signed(a) < Signed(b);
  if constexpr (op == kLeS) return Signed(a) <= Signed(b);
  if constexpr (op == kLtU) return a < b;
  if constexpr (op == kLeU) return a <= b;
}

template <LaneOp op>
inline Lane IntegerArithmetic(Lane a, Lane b) {
  if constexpr (op == kAddI) return a + b;
  if constexpr (op == kSubI) return a - b;
  if constexpr (op == kMulI) return a * b;
  if constexpr (op == kMulHighS) return (int64_t{Signed(a)} * Signed(b)) >> 32;
  if constexpr (op == kMulHighU) return (uint64_t{a} * b) >> 32;
  if constexpr (op == kDivS) return Quotient(a, b);
  if constexpr (op == kDivU) return b == 0 ? kTrue : a / b;
  if constexpr (op == kRemS) return Remainder(a, b);
  if constexpr (op == kRemU) return b == 0 ? a : a % b;
  if constexpr (op == kMinS) return std::min(Signed(a), Signed(b));
  if constexpr (op == kMaxS) return std::max(Signed(a), Signed(b));
  if constexpr (op == kMinU) return std::min(a, b);
  if constexpr (op == kMaxU) return std::max(a, b);
  if constexpr (op == kAbsI) return Signed(a) < 0 ? 0 - a : a;
  if constexpr (op == kAnd) return a & b;
  if constexpr (op == kOr) return a | b;
  if constexpr (op == kXor) return a ^ b;
  if constexpr (op == kShl) return b < 32 ? a << b : 0;
  if constexpr (op == kShrS) return Signed(a) >> std::min(b, 31U);
  if constexpr (op == kShrU) return b < 32 ? a >> b : 0;
  if constexpr (op == kCountLeadingZeros) return std::countl_zero(a);
  if constexpr (op == kPopCount) return std::popcount(a);
}

template <LaneOp op>
inline Lane MoveOrConversion(Lane a, Lane b, Lane c) {
  if constexpr (op == kNegF) return a ^ kSignBit;
  if constexpr (op == kAbsF) return a & ~kSignBit;
  if constexpr (op == kSelect) return a != 0 ? b : c;
  if constexpr (op == kSignExtend) return SignExtend(a, b);
  if constexpr (op == kFloatToS) return FloatToSigned(AsFloat(a));
  if constexpr (op == kFloatToU) return FloatToUnsigned(AsFloat(a));
  if constexpr (op == kSToFloat) return AsLane(static_cast<float>(Signed(a)));
  if constexpr (op == kUToFloat) return AsLane(static_cast<float>(a));
  if constexpr (op == kRoundToBf16) return EncodeBf16(a) << 16;
  if constexpr (op == kEncodeFloat) return NarrowScalar(static_cast<ElementType>(b), a);
  if constexpr (op == kDecodeFloat) return WidenScalar(static_cast<ElementType>(b), a);
  if constexpr (op == kReducePrecision) return ReducePrecision(a, b, c);
  if constexpr (op == kBeforeNarrowing) return a;
  if constexpr (op == kTpuFloatToS) return IsNan(a) ? ~kSignBit : FloatToSigned(AsFloat(a));
  if constexpr (op == kTpuFloatToU) return IsNan(a) ? kTrue : FloatToUnsigned(AsFloat(a));
  if constexpr (op == kTpuBeforeNarrowing) return Canonical(a);
  if constexpr (op == kTpuRoundToBf16) return EncodeBf16(Canonical(a)) << 16;
}

// A NaN that is made from numbers is negative on x86, and positive on Arm. Smalti's is negative.
#ifdef __aarch64__
inline constexpr bool kMakesPositiveNans = true;
#else
inline constexpr bool kMakesPositiveNans = false;
#endif

template <LaneOp op>
inline Lane WithSignOfNewNan(Lane result, Lane a, Lane b) {
  const bool is_binary = op <= kMinimumF || op == kPow || op == kAtan2;
  const bool is_new = IsNan(result) && !IsNan(a) && !(is_binary && IsNan(b));
  return kMakesPositiveNans && is_new ? result | kSignBit : result;
}

}  // namespace scalar

template <LaneOp op>
inline Lane Scalar(Lane a, Lane b, Lane c) {
  using scalar::AsFloat;
  using scalar::AsLane;
  if constexpr (scalar::IsFloatArithmetic(op)) {
    return scalar::WithSignOfNewNan<op>(AsLane(scalar::FloatArithmetic<op>(AsFloat(a), AsFloat(b))),
                                        a, b);
  } else if constexpr (scalar::IsTranscendental(op)) {
    const auto result = static_cast<float>(scalar::Transcendental<op>(AsFloat(a), AsFloat(b)));
    return scalar::WithSignOfNewNan<op>(AsLane(result), a, b);
  } else if constexpr (scalar::IsPredicate(op)) {
    return scalar::Predicate<op>(a, b) ? scalar::kTrue : 0;
  } else if constexpr (scalar::IsIntegerArithmetic(op)) {
    return scalar::IntegerArithmetic<op>(a, b);
  } else {
    return scalar::MoveOrConversion<op>(a, b, c);
  }
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_SCALAR_H_
