// Every operation on 32-bit lanes. Narrower types reach these through `element_type.h`'s lane form.
//
// Operands are a, b and c. A comparison gives all ones or zero. No operation traps, whatever its
// operands: where a TPU leaves the result unspecified, it is the same on every host.
#ifndef SMALTI_INTERP_SIMD_LANE_OP_H_
#define SMALTI_INTERP_SIMD_LANE_OP_H_

#include <cstdint>

namespace smalti::interp {

enum class LaneOp : uint8_t {
  // Floats.
  kAddF,
  kSubF,
  kMulF,
  kDivF,
  kRemF,
  kMaximumF,  // A NaN wins, and +0 is above -0.
  kMinimumF,
  kNegF,
  kAbsF,
  kFloor,
  kCeil,
  kRound,  // Ties away from zero.
  kRoundEven,
  kSqrt,
  kRsqrt,
  kReciprocal,
  kExp,
  kExp2,
  kLog,
  kLog2,
  kLog1p,
  kPow,
  kSin,
  kCos,
  kTan,
  kAtan2,
  kTanh,
  kErf,
  kLogistic,
  kIsFinite,
  // Float comparisons, false on a NaN.
  kEqF,
  kLtF,
  kLeF,
  // Integers, signed (S) or unsigned (U) where it matters.
  kAddI,
  kSubI,
  kMulI,
  kMulHighS,
  kMulHighU,
  kDivS,  // By zero: all ones.
  kDivU,
  kRemS,  // By zero: a.
  kRemU,
  kMinS,
  kMaxS,
  kMinU,
  kMaxU,
  kAbsI,
  kAnd,
  kOr,
  kXor,
  kShl,  // Shifting by 32 or more shifts everything out.
  kShrS,
  kShrU,
  kCountLeadingZeros,
  kPopCount,
  kEqI,
  kNeI,
  kLtS,
  kLeS,
  kLtU,
  kLeU,
  kSelect,      // a ? b : c, where a is all ones or zero.
  kSignExtend,  // From the low b bits of a.
  // Conversions. Float to integer truncates and saturates, and a NaN gives zero.
  kFloatToS,
  kFloatToU,
  kSToFloat,
  kUToFloat,
  kRoundToBf16,      // To nearest even; the result stays in lane form.
  kEncodeFloat,      // The stored bits of a, rounded to the ElementType b.
  kDecodeFloat,      // The lane form of the low bits of a, read as the ElementType b.
  kReducePrecision,  // As StableHLO's, with b exponent bits and c mantissa bits.
  kBeforeNarrowing,  // Gives a.
  // What a TPU does in place of some conversions.
  kTpuFloatToS,  // A NaN gives the largest integer.
  kTpuFloatToU,
  kTpuBeforeNarrowing,  // A subnormal gives a zero of its sign, and every NaN the same NaN.
  kTpuRoundToBf16,      // That, and then kRoundToBf16.
  kCount,
};

// The op that runs in place of `op`, unless numerics are exact.
constexpr LaneOp OnTpu(LaneOp op) {
  using enum LaneOp;
  if (op == kFloatToS) return kTpuFloatToS;
  if (op == kFloatToU) return kTpuFloatToU;
  if (op == kBeforeNarrowing) return kTpuBeforeNarrowing;
  return op == kRoundToBf16 ? kTpuRoundToBf16 : op;
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_LANE_OP_H_
