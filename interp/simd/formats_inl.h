// WidenScalar and NarrowScalar on vectors. The float arithmetic here makes no subnormal, and takes
// one only where it rounds to zero anyway, so the thread's flush-to-zero mode does not matter.
#if defined(SMALTI_INTERP_SIMD_FORMATS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_SIMD_FORMATS_INL_H_
#undef SMALTI_INTERP_SIMD_FORMATS_INL_H_
#else
#define SMALTI_INTERP_SIMD_FORMATS_INL_H_
#endif

#include "interp/base/element_type.h"
#include "interp/simd/scalar_formats.h"
#include "interp/simd/stored_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {

constexpr Lane PowerOfTwoBits(int exponent) {
  return static_cast<Lane>(exponent + scalar::kExponentBias) << scalar::kMantissaBits;
}

// Adds what makes truncating the low `bits` round to nearest even.
template <int bits>
HWY_INLINE LaneVec AddRoundingBias(LaneVec v) {
  return v + SplatLane(scalar::LowBits(bits - 1)) + And(hn::ShiftRight<bits>(v), SplatLane(1));
}

// The high halves hold the result; the low halves are arbitrary.
HWY_INLINE LaneVec RoundHighHalves(LaneVec v) {
  const auto loses_payload = Eq(And(v, SplatLane(0x007f0000)), SplatLane(0));
  const LaneVec nan = IfThenElse(loses_payload, Or(v, SplatLane(scalar::kQuietBit)), v);
  return Where(IsNaN(AsFloats(v)), nan, AddRoundingBias<16>(v));
}

HWY_INLINE LaneVec Canonical(LaneVec v) {
  const auto is_tiny = Eq(And(v, SplatLane(scalar::kInfinity)), SplatLane(0));
  return Where(IsNaN(AsFloats(v)), SplatLane(scalar::kQuietNan),
               IfThenElse(is_tiny, And(v, SplatLane(scalar::kSignBit)), v));
}

// As RoundHighHalves. The one NaN has an empty low half, so rounding leaves it alone.
HWY_INLINE LaneVec RoundCanonicalHighHalves(LaneVec v) { return AddRoundingBias<16>(Canonical(v)); }

HWY_INLINE LaneVec EncodeBf16AsTpu(LaneVec v) {
  return hn::ShiftRight<16>(RoundCanonicalHighHalves(v));
}

template <scalar::FloatFormat format>
HWY_INLINE LaneVec Decode(LaneVec stored) {
  constexpr int kSignShift = 31 - format.exponent_bits - format.mantissa_bits;
  const LaneVec sign = And(hn::ShiftLeft<kSignShift>(stored), SplatLane(scalar::kSignBit));
  const IntVec magnitude = AsInts(And(stored, SplatLane(format.sign_bit() - 1)));
  const LaneVec shifted =
      hn::ShiftLeft<scalar::kMantissaBits - format.mantissa_bits>(AsLanes(magnitude));
  const FloatVec quantum =
      AsFloats(SplatLane(PowerOfTwoBits(1 - format.bias - format.mantissa_bits)));
  const LaneVec finite = Where(Lt(magnitude, SplatInt(1 << format.mantissa_bits)),
                               AsLanes(ConvertTo(FloatTag(), magnitude) * quantum),
                               shifted + SplatLane(PowerOfTwoBits(-format.bias)));

  const LaneVec nan = SplatLane(scalar::kQuietNan);
  if constexpr (format.specials == scalar::Specials::kNone) {
    return Or(sign, finite);
  } else if constexpr (format.specials == scalar::Specials::kNanIsNegativeZero) {
    return Or(sign, IfThenElse(Eq(Or(sign, finite), SplatLane(scalar::kSignBit)), nan, finite));
  } else {
    const LaneVec special = format.specials == scalar::Specials::kIeee
                                ? Or(shifted, SplatLane(scalar::kInfinity))
                                : nan;
    return Or(sign, Where(Gt(magnitude, SplatInt(format.largest_finite())), special, finite));
  }
}

template <scalar::FloatFormat format>
HWY_INLINE LaneVec EncodeMagnitude(LaneVec absolute) {
  constexpr int kShift = scalar::kMantissaBits - format.mantissa_bits;
  const LaneVec normal = hn::ShiftRight<kShift>(
      AddRoundingBias<kShift>(absolute - SplatLane(PowerOfTwoBits(-format.bias))));
  // The last place of this number is the format's least subnormal, so the addition rounds to that.
  const LaneVec anchor = SplatLane(PowerOfTwoBits(1 - format.bias + kShift));
  const LaneVec subnormal = AsLanes(AsFloats(absolute) + AsFloats(anchor)) - anchor;
  const auto is_subnormal = Lt(AsInts(absolute), SplatInt(PowerOfTwoBits(1 - format.bias)));
  return Min(Where(is_subnormal, subnormal, normal), SplatLane(format.overflow()));
}

template <scalar::FloatFormat format>
HWY_INLINE LaneVec Encode(LaneVec v) {
  constexpr int kSignShift = 31 - format.exponent_bits - format.mantissa_bits;
  const LaneVec sign_bit = SplatLane(format.sign_bit());
  const LaneVec sign = And(hn::ShiftRight<kSignShift>(v), sign_bit);
  // A NaN overflows, which is already right for the formats that overflow to their NaN.
  const LaneVec magnitude = EncodeMagnitude<format>(And(v, SplatLane(~scalar::kSignBit)));
  const LaneVec result = Or(sign, magnitude);

  if constexpr (format.specials == scalar::Specials::kIeee) {
    const LaneVec payload = And(hn::ShiftRight<scalar::kMantissaBits - format.mantissa_bits>(v),
                                SplatLane(scalar::LowBits(format.mantissa_bits)));
    const LaneVec quiet = SplatLane(1U << (format.mantissa_bits - 1));
    const LaneVec nan = Or(result, IfThenElse(Eq(payload, SplatLane(0)), quiet, payload));
    return Where(IsNaN(AsFloats(v)), nan, result);
  } else if constexpr (format.specials == scalar::Specials::kNanIsNegativeZero) {
    return IfThenZeroElse(Eq(magnitude, SplatLane(0)), result);
  } else if constexpr (format.specials == scalar::Specials::kNone) {
    return Where(IsNaN(AsFloats(v)), Xor(sign, sign_bit), result);
  } else {
    return result;
  }
}

HWY_INLINE LaneVec DecodePowerOfTwo(LaneVec stored) {
  const LaneVec v = And(hn::ShiftLeft<scalar::kMantissaBits>(stored), SplatLane(scalar::kInfinity));
  return IfThenElse(Eq(v, SplatLane(scalar::kInfinity)), SplatLane(scalar::kQuietNan),
                    Max(v, SplatLane(scalar::kImplicitBit / 2)));
}

HWY_INLINE LaneVec EncodePowerOfTwo(LaneVec v) {
  const LaneVec infinity = SplatLane(scalar::kInfinity);
  const LaneVec positive = IfThenElse(Eq(v, SplatLane(0)), infinity, Min(v, infinity));
  return IfThenZeroElse(
      Lt(positive, SplatLane(scalar::kImplicitBit / 4 * 3)),
      hn::ShiftRight<scalar::kMantissaBits>(positive + SplatLane(scalar::kImplicitBit / 2)));
}

template <ElementType type>
HWY_INLINE LaneVec Widen(LaneVec stored) {
  if constexpr (kPortable) {
    return SplatLane(WidenScalar(type, GetLane(stored)));
  } else if constexpr (!IsFloat(type) || type == ElementType::kF32) {
    constexpr int kShift = 32 - BitsOf(type);
    return AsLanes(hn::ShiftRight<kShift>(AsInts(hn::ShiftLeft<kShift>(stored))));
  } else if constexpr (type == ElementType::kBf16) {
    return hn::ShiftLeft<16>(stored);
  } else if constexpr (type == ElementType::kF8E8M0Fnu) {
    return DecodePowerOfTwo(stored);
  } else {
    return Decode<scalar::FormatOf(type)>(stored);
  }
}

template <ElementType type>
HWY_INLINE LaneVec Narrow(LaneVec v) {
  if constexpr (kPortable) {
    return SplatLane(NarrowScalar(type, GetLane(v)));
  } else if constexpr (!IsFloat(type) || type == ElementType::kF32) {
    return And(v, SplatLane(scalar::LowBits(BitsOf(type))));
  } else if constexpr (type == ElementType::kBf16) {
    return hn::ShiftRight<16>(RoundHighHalves(v));
  } else if constexpr (type == ElementType::kF8E8M0Fnu) {
    return EncodePowerOfTwo(v);
  } else {
    return Encode<scalar::FormatOf(type)>(v);
  }
}

template <ElementType type>
using Stored = hwy::UnsignedFromSize<StoredBytes(type)>;

// This and the next are not for the portable fallback.
template <ElementType type>
HWY_INLINE LaneVec LoadWidened(const std::byte* stored, int64_t index) {
  const auto elements = LoadElements(hn::Rebind<Stored<type>, LaneTag>(), stored, index);
  if constexpr (StoredBytes(type) == sizeof(Lane)) {
    return elements;
  } else if constexpr (type == ElementType::kI8 || type == ElementType::kI16) {
    return AsLanes(PromoteTo(IntTag(), AsInts(elements)));
  } else {
    return Widen<type>(PromoteTo(LaneTag(), elements));
  }
}

// `narrowed` is as Narrow gives it.
template <ElementType type>
HWY_INLINE void StoreNarrowed(std::byte* stored, int64_t index, LaneVec narrowed) {
  if constexpr (StoredBytes(type) == sizeof(Lane)) {
    StoreElements(stored, index, narrowed);
  } else {
    StoreElements(stored, index, TruncateTo(hn::Rebind<Stored<type>, LaneTag>(), narrowed));
  }
}

}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_SIMD_FORMATS_INL_H_
