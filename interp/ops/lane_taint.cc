#include "interp/ops/lane_taint.h"

#include <algorithm>

#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

// From a bit for each nibble to all of that nibble's bits, and back.
Lane BitsOfNibbles(Taint taint) {
  Lane bits = taint & kAllNibbles;
  bits = (bits | bits << 12) & 0x000F000F;
  bits = (bits | bits << 6) & 0x03030303;
  bits = (bits | bits << 3) & 0x11111111;
  return bits * 0xF;
}

unsigned NibblesOfBits(Lane bits) {
  bits = (bits | bits >> 1 | bits >> 2 | bits >> 3) & 0x11111111;
  bits = (bits | bits >> 3) & 0x03030303;
  bits = (bits | bits >> 6) & 0x000F000F;
  return (bits | bits >> 12) & kAllNibbles;
}

// `undefined(a, b, undefined bits of a, undefined bits of b)` gives the result's undefined bits.
template <typename Undefined>
void FollowBits(const TaintedLanes& in, Taint* out, int64_t count, Undefined undefined) {
  for (int64_t i = 0; i < count; ++i) {
    const Taint a = YieldingTo(in.taints[1][i], in.taints[0][i]);
    const Taint b = YieldingTo(in.taints[0][i], in.taints[1][i]);
    const Lane bits =
        undefined(in.values[0][i], in.values[1][i], BitsOfNibbles(a), BitsOfNibbles(b));
    out[i] = WithNibbles(std::max(a, b), NibblesOfBits(bits));
  }
}

template <LaneOp op>
void FollowShift(const TaintedLanes& in, Taint* out, int64_t count) {
  FollowBits(in, out, count, [](Lane, Lane amount, Lane in_value, Lane in_amount) {
    return in_amount != 0 ? ~Lane{0} : Scalar<op>(in_value, amount, 0);
  });
}

void FollowSelect(const TaintedLanes& in, Taint* __restrict out, int64_t count) {
  const auto [of_condition, if_true, if_false] = in.taints;
  const Lane* condition = in.values[0];
  for (int64_t i = 0; i < count; ++i) {
    const Taint mask = condition[i] != 0 ? 0xFFFF : 0;
    out[i] = (if_true[i] & mask) | (if_false[i] & ~mask);
  }
  if (!AnyTaint(of_condition, count)) return;
  for (int64_t i = 0; i < count; ++i) out[i] = Picked(of_condition[i], out[i]);
}

}  // namespace

bool TaintDependsOnValue(LaneOp op, int operand, bool other_is_defined) {
  switch (op) {
    case LaneOp::kSelect:
      return operand == 0;
    case LaneOp::kAnd:
    case LaneOp::kOr:
    case LaneOp::kMulI:
      return !other_is_defined;
    case LaneOp::kShl:
    case LaneOp::kShrS:
    case LaneOp::kShrU:
    case LaneOp::kSignExtend:
    case LaneOp::kDecodeFloat:
    case LaneOp::kEncodeFloat:
      return operand == 1;
    default:
      return false;
  }
}

void PropagateTaints(LaneOp op, const TaintedLanes& in, Taint* __restrict out, int64_t count) {
  const auto [a, b, c] = in.taints;
  switch (op) {
    case LaneOp::kSelect:
      return FollowSelect(in, out, count);
    case LaneOp::kAnd:
      return FollowBits(in, out, count, [](Lane x, Lane y, Lane in_x, Lane in_y) {
        return (in_x | in_y) & (x | in_x) & (y | in_y);
      });
    case LaneOp::kOr:
      return FollowBits(in, out, count, [](Lane x, Lane y, Lane in_x, Lane in_y) {
        return (in_x | in_y) & (~x | in_x) & (~y | in_y);
      });
    case LaneOp::kXor:
      return FollowBits(in, out, count,
                        [](Lane, Lane, Lane in_x, Lane in_y) { return in_x | in_y; });
    case LaneOp::kMulI:
      // Unlike floats, integers have no NaN that would survive a zero.
      return FollowBits(in, out, count, [](Lane x, Lane y, Lane in_x, Lane in_y) {
        return (in_x | in_y) != 0 && (x | in_x) != 0 && (y | in_y) != 0 ? ~Lane{0} : 0;
      });
    case LaneOp::kShl:
      return FollowShift<LaneOp::kShl>(in, out, count);
    case LaneOp::kShrS:
      return FollowShift<LaneOp::kShrS>(in, out, count);
    case LaneOp::kShrU:
      return FollowShift<LaneOp::kShrU>(in, out, count);
    case LaneOp::kSignExtend:
      return FollowShift<LaneOp::kSignExtend>(in, out, count);
    case LaneOp::kDecodeFloat:
      for (int64_t i = 0; i < count; ++i) {
        out[i] = WidenedTaint(static_cast<ElementType>(in.values[1][i]), a[i]);
      }
      return;
    case LaneOp::kEncodeFloat:
      for (int64_t i = 0; i < count; ++i) {
        out[i] = WithNibbles(
            a[i], NibblesOf(static_cast<ElementType>(in.values[1][i])) * (a[i] != 0 ? 1 : 0));
      }
      return;
    default:
      for (int64_t i = 0; i < count; ++i) out[i] = Smeared(std::max(a[i], std::max(b[i], c[i])));
  }
}

}  // namespace smalti::interp::ops
