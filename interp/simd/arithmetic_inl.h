// The vector forms of the ops whose results are exactly the scalar model's.
#if defined(SMALTI_INTERP_SIMD_ARITHMETIC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_SIMD_ARITHMETIC_INL_H_
#undef SMALTI_INTERP_SIMD_ARITHMETIC_INL_H_
#else
#define SMALTI_INTERP_SIMD_ARITHMETIC_INL_H_
#endif

#include "interp/simd/formats_inl.h"
#include "interp/simd/lane_op.h"
#include "interp/simd/scalar.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {

using enum LaneOp;

// Of equal operands x86 returns the second, so asking in both orders settles the sign of a zero.
// The bits of two different NaNs might combine to an infinity.
template <class V>
HWY_INLINE V Larger(V x, V y) {
  return And(Max(x, y), Max(y, x));
}
template <class V>
HWY_INLINE V Smaller(V x, V y) {
  return Or(Min(x, y), Min(y, x));
}

// The first NaN stays as it is, as in Clamp.
template <class V>
HWY_INLINE V UnlessNan(V x, V y, V result) {
  return IfThenElse(Eq(x, x), IfThenElse(Eq(y, y), result, y), x);
}

// Of two NaNs, x86 keeps the first. A compiler would swap the operands as it likes, and so give a
// fused chain other bits than its passes.
template <LaneOp op, class V>
HWY_INLINE V InOrder(V x, V y) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (op == kAddF) asm("vaddps %2, %1, %0" : "=v"(x.raw) : "v"(x.raw), "v"(y.raw));
  if constexpr (op == kMulF) asm("vmulps %2, %1, %0" : "=v"(x.raw) : "v"(x.raw), "v"(y.raw));
#elif HWY_TARGET == HWY_AVX2
  // So would the assembler, for a shorter encoding.
  if constexpr (op == kAddF)
    asm("%{vex3%} vaddps %2, %1, %0" : "=x"(x.raw) : "x"(x.raw), "x"(y.raw));
  if constexpr (op == kMulF)
    asm("%{vex3%} vmulps %2, %1, %0" : "=x"(x.raw) : "x"(x.raw), "x"(y.raw));
#else
  x = op == kAddF ? x + y : x * y;
#endif
  return x;
}

template <LaneOp op, class V>
HWY_INLINE V FloatArithmetic(V x, V y) {
  if constexpr (op == kAddF || op == kMulF) return InOrder<op>(x, y);
  if constexpr (op == kSubF) return x - y;
  if constexpr (op == kDivF) return x / y;
  if constexpr (op == kMaximumF) return UnlessNan(x, y, Larger(x, y));
  if constexpr (op == kMinimumF) return UnlessNan(x, y, Smaller(x, y));
  if constexpr (op == kFloor) return Floor(x);
  if constexpr (op == kCeil) return Ceil(x);
  // Adding a full half would round the float just below one half up.
  if constexpr (op == kRound) return Trunc(x + CopySignToAbs(Splat(0x1.fffffep-2F), x));
  if constexpr (op == kRoundEven) return Round(x);
  if constexpr (op == kSqrt) return Sqrt(x);
  if constexpr (op == kRsqrt) return Splat(1) / Sqrt(x);
  if constexpr (op == kReciprocal) return Splat(1) / x;
}

template <LaneOp op, class V>
HWY_INLINE auto Predicate(V a, V b) {
  const auto x = AsFloats(a);
  const auto y = AsFloats(b);
  if constexpr (op == kIsFinite) return IsFinite(x);
  if constexpr (op == kEqF) return Eq(x, y);
  if constexpr (op == kLtF) return Lt(x, y);
  if constexpr (op == kLeF) return Le(x, y);
  if constexpr (op == kEqI) return Eq(a, b);
  if constexpr (op == kNeI) return Ne(a, b);
  if constexpr (op == kLtS) return Lt(AsInts(a), AsInts(b));
  if constexpr (op == kLeS) return Not(Lt(AsInts(b), AsInts(a)));
  if constexpr (op == kLtU) return Lt(a, b);
  if constexpr (op == kLeU) return Not(Lt(b, a));
}

template <bool is_signed, class V>
HWY_INLINE auto ToDoubles(V v) {
  const hn::Rebind<double, hn::DFromV<V>> tag;
  if constexpr (is_signed) return PromoteTo(tag, AsInts(v));
  return PromoteTo(tag, AsInts(Xor(v, SignBit(hn::DFromV<V>())))) + Set(tag, 0x1p31);
}

// A double is so much wider that rounding never moves a quotient across an integer.
template <bool is_signed, class V>
HWY_INLINE V Quotient(V a, V b) {
  const hn::Half<hn::DFromV<V>> half;
  const hn::RebindToSigned<decltype(half)> ints;
  const auto low =
      ToDoubles<is_signed>(LowerHalf(half, a)) / ToDoubles<is_signed>(LowerHalf(half, b));
  const auto high =
      ToDoubles<is_signed>(UpperHalf(half, a)) / ToDoubles<is_signed>(UpperHalf(half, b));
  const V quotient =
      Combine(LaneTag(), AsLanes(DemoteTo(ints, high)), AsLanes(DemoteTo(ints, low)));
  // Only these divisors give quotients that an int32_t cannot hold.
  const V ones = SplatLane(scalar::kTrue);
  const V fitted = is_signed ? IfThenElse(Eq(b, ones), SplatLane(0) - a, quotient)
                             : IfThenElse(Eq(b, SplatLane(1)), a, quotient);
  return IfThenElse(Eq(b, SplatLane(0)), ones, fitted);
}

template <LaneOp op, class V>
HWY_INLINE V Shift(V a, V b) {
  const V amount = Min(b, SplatLane(31));
  if constexpr (op == kShrS) return AsLanes(AsInts(a) >> AsInts(amount));
  return IfThenElseZero(Eq(amount, b), op == kShl ? a << amount : a >> amount);
}

template <LaneOp op, class V>
HWY_INLINE V IntegerArithmetic(V a, V b) {
  if constexpr (op == kAddI) return a + b;
  if constexpr (op == kSubI) return a - b;
  if constexpr (op == kMulI) return a * b;
  if constexpr (op == kDivS || op == kDivU) return Quotient<op == kDivS>(a, b);
  if constexpr (op == kRemS || op == kRemU) return a - Quotient<op == kRemS>(a, b) * b;
  if constexpr (op == kMinS) return AsLanes(Min(AsInts(a), AsInts(b)));
  if constexpr (op == kMaxS) return AsLanes(Max(AsInts(a), AsInts(b)));
  if constexpr (op == kMinU) return Min(a, b);
  if constexpr (op == kMaxU) return Max(a, b);
  if constexpr (op == kAbsI) return AsLanes(Abs(AsInts(a)));
  if constexpr (op == kAnd) return And(a, b);
  if constexpr (op == kOr) return Or(a, b);
  if constexpr (op == kXor) return Xor(a, b);
  if constexpr (op == kShl || op == kShrS || op == kShrU) return Shift<op>(a, b);
  if constexpr (op == kPopCount) return PopulationCount(a);
}

template <class V>
HWY_INLINE V SignExtend(V a, V bits) {
  const V shift = And(SplatLane(0) - bits, SplatLane(31));
  return AsLanes(AsInts(a << shift) >> AsInts(shift));
}

HWY_INLINE LaneVec FloatToSigned(FloatVec x) {
  return AsLanes(ConvertTo(IntTag(), IfThenElseZero(Eq(x, x), x)));
}

HWY_INLINE LaneVec FloatToUnsigned(FloatVec x) {
  const LaneVec small = AsLanes(ConvertTo(IntTag(), IfThenElseZero(Gt(x, Splat(0)), x)));
  const LaneVec large = AsLanes(ConvertTo(IntTag(), x - Splat(0x1p31F)));
  return Where(Ge(x, Splat(0x1p31F)), Or(large, SplatLane(scalar::kSignBit)), small);
}

// Both halves convert exactly, so only the sum rounds.
HWY_INLINE FloatVec UnsignedToFloat(LaneVec a) {
  return ConvertTo(FloatTag(), AsInts(hn::ShiftRight<16>(a))) * Splat(0x1p16F) +
         ConvertTo(FloatTag(), AsInts(And(a, SplatLane(0xffff))));
}

template <LaneOp op, class V>
HWY_INLINE V MoveOrConversion(V a, V b, V c) {
  const V sign = SplatLane(scalar::kSignBit);
  if constexpr (op == kNegF) return Xor(a, sign);
  if constexpr (op == kAbsF) return AndNot(sign, a);
  if constexpr (op == kSelect) return IfVecThenElse(a, b, c);
  if constexpr (op == kSignExtend) return SignExtend(a, b);
  if constexpr (op == kFloatToS) return FloatToSigned(AsFloats(a));
  if constexpr (op == kFloatToU) return FloatToUnsigned(AsFloats(a));
  if constexpr (op == kSToFloat) return AsLanes(ConvertTo(FloatTag(), AsInts(a)));
  if constexpr (op == kUToFloat) return AsLanes(UnsignedToFloat(a));
  if constexpr (op == kRoundToBf16) return And(RoundHighHalves(a), SplatLane(0xffff0000));
  if constexpr (op == kBeforeNarrowing) return a;
  if constexpr (op == kTpuFloatToS)
    return Where(IsNaN(AsFloats(a)), Not(sign), AsLanes(ConvertTo(IntTag(), AsFloats(a))));
  if constexpr (op == kTpuFloatToU)
    return Where(IsNaN(AsFloats(a)), SplatLane(scalar::kTrue), FloatToUnsigned(AsFloats(a)));
  if constexpr (op == kTpuBeforeNarrowing) return Canonical(a);
  if constexpr (op == kTpuRoundToBf16)
    return And(RoundCanonicalHighHalves(a), SplatLane(0xffff0000));
}

// The ops that reduce also take vectors narrower than LaneVec.
template <LaneOp op, class V>
HWY_INLINE V Exact(V a, V b, V c) {
  if constexpr (kPortable) {
    return SplatLane(Scalar<op>(GetLane(a), GetLane(b), GetLane(c)));
  } else if constexpr (scalar::IsFloatArithmetic(op)) {
    return AsLanes(FloatArithmetic<op>(AsFloats(a), AsFloats(b)));
  } else if constexpr (scalar::IsPredicate(op)) {
    return VecFromMask(LaneTag(), RebindMask(LaneTag(), Predicate<op>(a, b)));
  } else if constexpr (scalar::IsIntegerArithmetic(op)) {
    return IntegerArithmetic<op>(a, b);
  } else {
    return MoveOrConversion<op>(a, b, c);
  }
}

}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_SIMD_ARITHMETIC_INL_H_
