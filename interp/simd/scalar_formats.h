// One element between stored form and lane form. Floats round as ml_dtypes and XLA do. Everything
// here is integer arithmetic, so the thread's flush-to-zero mode does not matter.
#ifndef SMALTI_INTERP_SIMD_SCALAR_FORMATS_H_
#define SMALTI_INTERP_SIMD_SCALAR_FORMATS_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "interp/base/element_type.h"

namespace smalti::interp {
namespace scalar {

inline constexpr Lane kSignBit = 0x80000000;
inline constexpr Lane kInfinity = 0x7f800000;
inline constexpr Lane kQuietBit = 0x00400000;
inline constexpr Lane kQuietNan = kInfinity | kQuietBit;
inline constexpr int kMantissaBits = 23;
inline constexpr int kExponentBias = 127;
inline constexpr Lane kImplicitBit = Lane{1} << kMantissaBits;

constexpr bool IsNan(Lane lane) { return (lane & ~kSignBit) > kInfinity; }

// Without subnormals, and with one NaN.
constexpr Lane Canonical(Lane lane) {
  if (IsNan(lane)) return kQuietNan;
  return (lane & kInfinity) == 0 ? lane & kSignBit : lane;
}

// For `bits` from 1 to 32.
constexpr Lane LowBits(int bits) { return ~Lane{0} >> (32 - bits); }

constexpr Lane SignExtend(Lane value, uint32_t bits) {
  const uint32_t shift = (32 - bits) & 31;
  return static_cast<Lane>(static_cast<int32_t>(value << shift) >> shift);
}

// For `shift` from 1 to 31.
constexpr uint32_t ShiftRightToNearestEven(uint32_t value, int shift) {
  return (value + ((value >> shift) & 1) + ((1U << (shift - 1)) - 1)) >> shift;
}

// What a format has besides finite numbers.
enum class Specials : uint8_t {
  kIeee,
  kNanIsAllOnes,
  kNanIsNegativeZero,
  kNone,
};

// A signed format with subnormals, whose exponents are fewer than f32's.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  constexpr uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t largest_finite() const {
    if (specials == Specials::kIeee) return sign_bit() - (1U << mantissa_bits) - 1;
    return sign_bit() - (specials == Specials::kNanIsAllOnes ? 2 : 1);
  }
  // Where there is one, the next pattern is the infinity or the NaN.
  constexpr uint32_t overflow() const {
    return largest_finite() + (specials == Specials::kNone ? 0 : 1);
  }
};

inline constexpr FloatFormat kF4E2M1Fn = {2, 1, 1, Specials::kNone};
inline constexpr FloatFormat kF8E4M3Fn = {4, 3, 7, Specials::kNanIsAllOnes};
inline constexpr FloatFormat kF8E4M3B11Fnuz = {4, 3, 11, Specials::kNanIsNegativeZero};
inline constexpr FloatFormat kF8E5M2 = {5, 2, 15, Specials::kIeee};
inline constexpr FloatFormat kF16 = {5, 10, 15, Specials::kIeee};

// For the five types above.
constexpr FloatFormat FormatOf(ElementType type) {
  if (type == ElementType::kF4E2M1Fn) return kF4E2M1Fn;
  if (type == ElementType::kF8E4M3Fn) return kF8E4M3Fn;
  if (type == ElementType::kF8E4M3B11Fnuz) return kF8E4M3B11Fnuz;
  return type == ElementType::kF8E5M2 ? kF8E5M2 : kF16;
}

template <FloatFormat format>
constexpr Lane Decode(uint32_t stored) {
  constexpr int kShift = kMantissaBits - format.mantissa_bits;
  constexpr Lane kRebias = Lane{kExponentBias - format.bias} << kMantissaBits;
  const Lane sign = (stored & format.sign_bit()) != 0 ? kSignBit : 0;
  const uint32_t magnitude = stored & (format.sign_bit() - 1);
  if (magnitude == 0) {
    return sign != 0 && format.specials == Specials::kNanIsNegativeZero ? sign | kQuietNan : sign;
  }
  if (magnitude > format.largest_finite()) {
    return sign |
           (format.specials == Specials::kIeee ? kInfinity | magnitude << kShift : kQuietNan);
  }
  const int leading_zeros =
      std::max(0, format.mantissa_bits + 1 - (32 - std::countl_zero(magnitude)));
  return sign | ((magnitude << (kShift + leading_zeros)) + kRebias - leading_zeros * kImplicitBit);
}

template <FloatFormat format>
constexpr uint32_t EncodeNan(uint32_t sign, Lane lane) {
  if (format.specials == Specials::kNanIsNegativeZero) return format.sign_bit();
  if (format.specials == Specials::kNanIsAllOnes) return sign | (format.sign_bit() - 1);
  if (format.specials == Specials::kNone) return sign ^ format.sign_bit();
  // The payload survives where it can, so that encoding undoes decoding.
  const uint32_t payload = (lane & (kImplicitBit - 1)) >> (kMantissaBits - format.mantissa_bits);
  const uint32_t quiet = 1U << (format.mantissa_bits - 1);
  return sign | format.overflow() | (payload != 0 ? payload : quiet);
}

template <FloatFormat format>
constexpr uint32_t Encode(Lane lane) {
  const uint32_t sign = (lane & kSignBit) != 0 ? format.sign_bit() : 0;
  if (IsNan(lane)) return EncodeNan<format>(sign, lane);

  const int exponent =
      static_cast<int>((lane & kInfinity) >> kMantissaBits) - kExponentBias + format.bias;
  const uint32_t significand = (lane & (kImplicitBit - 1)) | kImplicitBit;
  const int shift = kMantissaBits - format.mantissa_bits + std::max(0, 1 - exponent);
  // The implicit bit and any carry out of the mantissa add to the exponent.
  const uint32_t magnitude = (std::max(0, exponent - 1) << format.mantissa_bits) +
                             ShiftRightToNearestEven(significand, std::min(shift, 31));

  if (magnitude == 0 && format.specials == Specials::kNanIsNegativeZero) return 0;
  return sign | std::min(magnitude, format.overflow());
}

// f8E8M0FNU is an exponent alone: no sign, no zero, and its least value is an f32 subnormal.
constexpr Lane DecodePowerOfTwo(uint32_t stored) {
  if (stored == 0xff) return kQuietNan;
  return stored == 0 ? kImplicitBit / 2 : stored << kMantissaBits;
}

constexpr uint32_t EncodePowerOfTwo(Lane lane) {
  if (lane == 0 || lane >= kInfinity) return 0xff;
  if (lane < kImplicitBit / 4 * 3) return 0;
  return (lane + kImplicitBit / 2) >> kMantissaBits;
}

constexpr uint32_t EncodeBf16(Lane lane) {
  if (!IsNan(lane)) return ShiftRightToNearestEven(lane, 16);
  return (IsNan(lane & 0xffff0000) ? lane : lane | kQuietBit) >> 16;
}

constexpr Lane ReducePrecision(Lane lane, uint32_t exponent_bits, uint32_t mantissa_bits) {
  if (IsNan(lane)) return lane;
  if (mantissa_bits < kMantissaBits) {
    const int shift = kMantissaBits - static_cast<int>(mantissa_bits);
    lane = ShiftRightToNearestEven(lane, shift) << shift;
  }
  if (exponent_bits >= 8) return lane;
  const int bias = (1 << exponent_bits) / 2 - 1;
  const int exponent = static_cast<int>((lane & kInfinity) >> kMantissaBits) - kExponentBias;
  if (exponent > bias) return (lane & kSignBit) | kInfinity;
  return exponent <= -bias ? lane & kSignBit : lane;
}

}  // namespace scalar

// Bits above the type's width are ignored.
constexpr Lane WidenScalar(ElementType type, uint32_t stored_bits) {
  if (type == ElementType::kI32 || type == ElementType::kF32) [[likely]] {
    return stored_bits;
  }
  if (!IsFloat(type)) return scalar::SignExtend(stored_bits, BitsOf(type));
  switch (type) {
    case ElementType::kF4E2M1Fn:
      return scalar::Decode<scalar::kF4E2M1Fn>(stored_bits);
    case ElementType::kF8E4M3Fn:
      return scalar::Decode<scalar::kF8E4M3Fn>(stored_bits);
    case ElementType::kF8E4M3B11Fnuz:
      return scalar::Decode<scalar::kF8E4M3B11Fnuz>(stored_bits);
    case ElementType::kF8E5M2:
      return scalar::Decode<scalar::kF8E5M2>(stored_bits);
    case ElementType::kF8E8M0Fnu:
      return scalar::DecodePowerOfTwo(stored_bits & 0xff);
    case ElementType::kF16:
      return scalar::Decode<scalar::kF16>(stored_bits);
    default:
      return stored_bits << 16;
  }
}

constexpr uint32_t NarrowScalar(ElementType type, Lane lane) {
  if (type == ElementType::kI32 || type == ElementType::kF32) [[likely]] {
    return lane;
  }
  if (!IsFloat(type)) return lane & scalar::LowBits(BitsOf(type));
  switch (type) {
    case ElementType::kF4E2M1Fn:
      return scalar::Encode<scalar::kF4E2M1Fn>(lane);
    case ElementType::kF8E4M3Fn:
      return scalar::Encode<scalar::kF8E4M3Fn>(lane);
    case ElementType::kF8E4M3B11Fnuz:
      return scalar::Encode<scalar::kF8E4M3B11Fnuz>(lane);
    case ElementType::kF8E5M2:
      return scalar::Encode<scalar::kF8E5M2>(lane);
    case ElementType::kF8E8M0Fnu:
      return scalar::EncodePowerOfTwo(lane);
    case ElementType::kF16:
      return scalar::Encode<scalar::kF16>(lane);
    default:
      return scalar::EncodeBf16(lane);
  }
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_SCALAR_FORMATS_H_
