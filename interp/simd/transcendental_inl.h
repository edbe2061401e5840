// Transcendental functions over all of f32, subnormals and special values included, which Highway's
// own do not cover. Every step is an exactly rounded operation, so instruction sets agree bit for
// bit. Errors stay within 1.1 ULP for exp, exp2 and log, 4 for tan, and 3 for the rest.
//
// The polynomials are minimax fits on the ranges named beside them, lowest power first.
#if defined(SMALTI_INTERP_SIMD_TRANSCENDENTAL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_SIMD_TRANSCENDENTAL_INL_H_
#undef SMALTI_INTERP_SIMD_TRANSCENDENTAL_INL_H_
#else
#define SMALTI_INTERP_SIMD_TRANSCENDENTAL_INL_H_
#endif

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "interp/simd/lane_op.h"
#include "interp/simd/scalar.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {

// Highway's portable MulAdd rounds twice.
HWY_INLINE FloatVec Fma(FloatVec a, FloatVec b, FloatVec c) {
  if constexpr (kPortable) return Splat(std::fma(GetLane(a), GetLane(b), GetLane(c)));
  return MulAdd(a, b, c);
}

template <class... Floats>
HWY_INLINE FloatVec Polynomial(FloatVec x, float first, Floats... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return Fma(Polynomial(x, rest...), x, Splat(first));
  }
}

// Both keep a NaN. So do x86's minimum and maximum, if it is their second operand.
HWY_INLINE FloatVec AtMost(FloatVec x, FloatVec limit) {
  if constexpr (HWY_ARCH_X86 && !kPortable) return Min(limit, x);
  return IfThenElse(Gt(x, limit), limit, x);
}
HWY_INLINE FloatVec AtLeast(FloatVec x, FloatVec limit) {
  if constexpr (HWY_ARCH_X86 && !kPortable) return Max(limit, x);
  return IfThenElse(Lt(x, limit), limit, x);
}
HWY_INLINE FloatVec AtMost(FloatVec x, float limit) { return AtMost(x, Splat(limit)); }
HWY_INLINE FloatVec AtLeast(FloatVec x, float limit) { return AtLeast(x, Splat(limit)); }

// Against a number that is neither a NaN nor a zero, x86's extreme is one instruction, not eight.
HWY_INLINE bool IsOrdinaryLimit(Lane limit) {
  return HWY_ARCH_X86 && !kPortable && std::abs(scalar::AsFloat(limit)) > 0;
}

// kMaximumF or kMinimumF, where operand `limit` is such a number.
template <LaneOp op, int limit>
HWY_INLINE LaneVec Clamp(LaneVec a, LaneVec b, LaneVec /*c*/) {
  const FloatVec x = AsFloats(limit == 0 ? b : a);
  const FloatVec bound = AsFloats(limit == 0 ? a : b);
  return AsLanes(op == LaneOp::kMaximumF ? AtLeast(x, bound) : AtMost(x, bound));
}

// The nearest integer to a number below 2^22, in both forms.
struct Integer {
  FloatVec value;
  LaneVec bits;
};

// Adding this pushes the fraction out of the mantissa, and leaves the integer in the low bits.
inline constexpr float kFractionShifter = 0x1.8p23F;

HWY_INLINE Integer FromShifted(FloatVec shifted) {
  const FloatVec shifter = Splat(kFractionShifter);
  return {.value = shifted - shifter, .bits = AsLanes(shifted) - AsLanes(shifter)};
}

HWY_INLINE Integer NearestToProduct(FloatVec x, float factor) {
  return FromShifted(Fma(x, Splat(factor), Splat(kFractionShifter)));
}

// For exponents from -126 to 127.
HWY_INLINE FloatVec PowerOfTwo(LaneVec exponent) {
  return AsFloats(
      hn::ShiftLeft<scalar::kMantissaBits>(exponent + SplatLane(scalar::kExponentBias)));
}

// x * 2^n for x near 1, rounded once even where it overflows or is subnormal.
HWY_INLINE FloatVec Scale(FloatVec x, Integer n) {
#if HWY_TARGET == HWY_AVX3
  return FloatVec{_mm512_scalef_ps(x.raw, n.value.raw)};
#else
  const LaneVec half = AsLanes(hn::ShiftRight<1>(AsInts(n.bits)));
  return x * PowerOfTwo(half) * PowerOfTwo(n.bits - half);
#endif
}

inline constexpr float kLn2 = std::numbers::ln2_v<float>;
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE FloatVec SubtractLn2Times(FloatVec x, Integer n) {
  constexpr auto kLn2Rest = static_cast<float>(std::numbers::ln2 - kLn2);
  return Fma(n.value, Splat(-kLn2Rest), Fma(n.value, Splat(-kLn2), x));
}

// e^x or 2^x, in place. Each step is taken for all the vectors before the next, since a CPU does
// not look far enough ahead to overlap such long chains itself.
template <LaneOp op, int count, bool are_results_normal = false>
HWY_INLINE void ExponentialsInRange(FloatVec* x) {
  constexpr bool kNatural = op == LaneOp::kExp;
  // For |r| <= ln(2) / 2, and for |r| <= 1 / 2.
  constexpr auto kFactors = kNatural
                                ? std::array{1.0F,         1.0F,         0.49999994F,  0.16666521F,
                                             0.041668296F, 0.008368716F, 0.0013818365F}
                                : std::array{1.0F,         0.6931472F,   0.24022648F,  0.055503596F,
                                             0.009618499F, 0.001339097F, 0.0001532931F};
  Integer n[count];
  FloatVec sums[count];
  for (int k = 0; k < count; ++k)
    n[k] = kNatural ? NearestToProduct(x[k], kLog2E) : FromShifted(x[k] + Splat(kFractionShifter));
  for (int k = 0; k < count; ++k) {
    x[k] = kNatural ? SubtractLn2Times(x[k], n[k]) : x[k] - n[k].value;
    sums[k] = Splat(kFactors.back());
  }
  for (int power = kFactors.size() - 2; power >= 0; --power) {
    for (int k = 0; k < count; ++k) sums[k] = Fma(sums[k], x[k], Splat(kFactors[power]));
  }
  for (int k = 0; k < count; ++k) {
    x[k] = are_results_normal
               ? AsFloats(AsLanes(sums[k]) + hn::ShiftLeft<scalar::kMantissaBits>(n[k].bits))
               : Scale(sums[k], n[k]);
  }
}

// Beyond these limits, the result is zero or infinite.
template <LaneOp op, int count>
HWY_INLINE void Exponentials(FloatVec* x) {
  // Limits and Scale are a third of the work, without AVX-512.
  if constexpr (count > 1 && HWY_TARGET != HWY_AVX3) {
    IntVec largest = SplatInt(0);
    for (int k = 0; k < count; ++k) largest = Max(largest, AsInts(Abs(x[k])));
    if (AllTrue(IntTag(), Lt(largest, AsInts(Splat(op == LaneOp::kExp ? 86 : 124)))))
      return ExponentialsInRange<op, count, true>(x);
  }
  for (int k = 0; k < count; ++k)
    x[k] = op == LaneOp::kExp ? AtMost(AtLeast(x[k], -105), 89) : AtMost(AtLeast(x[k], -152), 129);
  ExponentialsInRange<op, count>(x);
}

template <LaneOp op>
HWY_INLINE FloatVec ExponentialInRange(FloatVec x) {
  ExponentialsInRange<op, 1>(&x);
  return x;
}

// For |r| <= ln(2) / 2.
HWY_INLINE FloatVec ExpM1NearZero(FloatVec r) {
  return Fma(r * r,
             Polynomial(r, 0.49999997F, 0.16666545F, 0.041667435F, 0.008366447F, 0.0013870872F), r);
}

// tanh(x) = expm1(2x) / (expm1(2x) + 2)
HWY_INLINE FloatVec Tanh(FloatVec x) {
  const FloatVec doubled = AtMost(Abs(x + x), 20);
  const Integer n = NearestToProduct(doubled, kLog2E);
  const FloatVec power = PowerOfTwo(n.bits);
  const FloatVec expm1 = Fma(power, ExpM1NearZero(SubtractLn2Times(doubled, n)), power - Splat(1));
  return CopySign(expm1 / (expm1 + Splat(2)), x);
}

// From exp(-|x|), which cannot overflow, so that tiny results survive.
HWY_INLINE FloatVec Logistic(FloatVec x) {
  const FloatVec exp = ExponentialInRange<LaneOp::kExp>(AtLeast(Or(x, Splat(-0.0F)), -105));
  return IfThenElse(Lt(x, Splat(0)), exp, Splat(1)) / (exp + Splat(1));
}

HWY_INLINE FloatVec Erf(FloatVec x) {
  const FloatVec a = AtMost(Abs(x), 4);
  // erf(a) / a - 1, for a from 0 to 1.
  const FloatVec excess = Polynomial(a * a, 0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F,
                                     0.005187162F, -0.0007997853F, 7.806903e-05F);
  // log2(1 - erf(a)), for a from 1 to 4.
  const FloatVec log2_rest = Polynomial(a - Splat(1), -2.6684167F, -3.807215F, -1.2165029F,
                                        -0.059226573F, 0.013058365F, -0.0016714007F);
  return CopySign(IfThenElse(Lt(a, Splat(1)), Fma(a, excess, a),
                             Splat(1) - ExponentialInRange<LaneOp::kExp2>(log2_rest)),
                  x);
}

// log(x) = exponent * ln(2) + rest, for a positive and finite x.
struct Logarithm {
  FloatVec exponent;
  FloatVec rest;
};

HWY_INLINE Logarithm SplitLogarithm(FloatVec x) {
  constexpr Lane kSqrtHalf = scalar::AsLane(std::numbers::sqrt2_v<float> / 2);
  const auto is_subnormal = Lt(x, Splat(std::numeric_limits<float>::min()));
  const LaneVec bits = AsLanes(IfThenElse(is_subnormal, x * Splat(0x1p23F), x));
  const IntVec exponent =
      hn::ShiftRight<scalar::kMantissaBits>(AsInts(bits - SplatLane(kSqrtHalf)));
  // sqrt(1 / 2) <= 1 + r < sqrt(2)
  const FloatVec r =
      AsFloats(bits - hn::ShiftLeft<scalar::kMantissaBits>(AsLanes(exponent))) - Splat(1);
  const FloatVec tail = Polynomial(r, -0.49999988F, 0.33333325F, -0.250016F, 0.20002F, -0.16608763F,
                                   0.14181219F, -0.13244689F, 0.12908499F, -0.07622862F);
  return {.exponent = ConvertTo(FloatTag(), exponent) - IfThenElseZero(is_subnormal, Splat(23)),
          .rest = Fma(r * r, tail, r)};
}

HWY_INLINE FloatVec WithLogSpecials(FloatVec x, FloatVec log) {
  const FloatVec infinity = AsFloats(SplatLane(scalar::kInfinity));
  const FloatVec not_positive =
      IfThenElse(Eq(x, Splat(0)), Neg(infinity), AsFloats(SplatLane(scalar::kQuietNan)));
  return IfThenElse(Gt(x, Splat(0)), IfThenElse(Eq(x, infinity), x, log), not_positive);
}

HWY_INLINE FloatVec Log(FloatVec x) {
  const Logarithm log = SplitLogarithm(x);
  return WithLogSpecials(x, Fma(log.exponent, Splat(kLn2), log.rest));
}

HWY_INLINE FloatVec Log2(FloatVec x) {
  const Logarithm log = SplitLogarithm(x);
  return WithLogSpecials(x, Fma(log.rest, Splat(kLog2E), log.exponent));
}

HWY_INLINE FloatVec Log1p(FloatVec x) {
  const FloatVec sum = x + Splat(1);
  const FloatVec lost_in_sum = x - (sum - Splat(1));
  const Logarithm log = SplitLogarithm(sum);
  return WithLogSpecials(sum,
                         CopySign(Fma(log.exponent, Splat(kLn2), log.rest + lost_in_sum / sum), x));
}

// Up to here, three floats hold enough digits of pi / 2.
inline constexpr float kLargestReducibleAngle = 0x1p17F;

template <LaneOp op>
HWY_INLINE FloatVec TrigonometricInRange(FloatVec x) {
  const Integer n = NearestToProduct(Abs(x), 2 * std::numbers::inv_pi_v<float>);
  FloatVec r = Abs(x);  // Becomes at most 0.8 in magnitude.
  for (const float part : {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F}) {
    r = Fma(n.value, Splat(-part), r);
  }
  const FloatVec square = r * r;
  const FloatVec sin =
      Fma(r * square, Polynomial(square, -0.16666654F, 0.008332095F, -0.0001950554F), r);
  const FloatVec cos = Polynomial(square, 1.0F, -0.5F, 0.04166664F, -0.001388713F, 2.441208e-05F);

  const LaneVec quadrant = op == LaneOp::kCos ? n.bits + SplatLane(1) : n.bits;
  const auto is_odd = TestBit(quadrant, SplatLane(1));
  const FloatVec sign_bit = Splat(-0.0F);
  const FloatVec sine = Where(is_odd, cos, sin);
  if constexpr (op == LaneOp::kTan)
    return Xor(sine / Where(is_odd, Neg(sin), cos), And(x, sign_bit));
  const FloatVec flip = AsFloats(hn::ShiftLeft<30>(quadrant));
  return Xor(sine, And(op == LaneOp::kSin ? Xor(flip, x) : flip, sign_bit));
}

// Replaces only those lanes, so that no result depends on its neighbours.
template <LaneOp op>
HWY_NOINLINE void RedoLargeAngles(const float* angles, float* results) {
  for (int i = 0; i < kLanes; ++i) {
    if (std::fabs(angles[i]) > kLargestReducibleAngle) {
      results[i] = scalar::AsFloat(Scalar<op>(scalar::AsLane(angles[i]), 0, 0));
    }
  }
}

template <LaneOp op>
HWY_INLINE FloatVec Trigonometric(FloatVec x) {
  const FloatVec result = TrigonometricInRange<op>(x);
  if (AllFalse(FloatTag(), Gt(Abs(x), Splat(kLargestReducibleAngle)))) [[likely]] {
    return result;
  }
  float angles[kLanes];
  float results[kLanes];
  StoreU(x, FloatTag(), angles);
  StoreU(result, FloatTag(), results);
  RedoLargeAngles<op>(angles, results);
  return LoadU(FloatTag(), results);
}

template <LaneOp op>
HWY_INLINE LaneVec Transcendental(LaneVec a, LaneVec /*b*/, LaneVec /*c*/) {
  using enum LaneOp;
  FloatVec x = AsFloats(a);
  if constexpr (op == kExp || op == kExp2) {
    Exponentials<op, 1>(&x);
    return AsLanes(x);
  }
  if constexpr (op == kLog) return AsLanes(Log(x));
  if constexpr (op == kLog2) return AsLanes(Log2(x));
  if constexpr (op == kLog1p) return AsLanes(Log1p(x));
  if constexpr (op == kSin || op == kCos || op == kTan) return AsLanes(Trigonometric<op>(x));
  if constexpr (op == kTanh) return AsLanes(Tanh(x));
  if constexpr (op == kErf) return AsLanes(Erf(x));
  if constexpr (op == kLogistic) return AsLanes(Logistic(x));
}

}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_SIMD_TRANSCENDENTAL_INL_H_
