// Reductions of rows. Whatever the vector width, column c goes into running result c % 64, and then
// the upper half of the results is folded onto the lower half until one is left.
#include <algorithm>
#include <cstdint>

#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/reduce.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/arithmetic_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

// Four of the widest vectors hide the latency of an addition; as NEON's, they take half its
// registers.
constexpr int64_t kRunningLanes = 64;
constexpr int kRunningVectors = kRunningLanes / kLanes;

constexpr Lane IdentityOf(LaneOp op) {
  switch (op) {
    case kAddF:
    case kMaxS:
      return scalar::kSignBit;
    case kMulF:
      return scalar::AsLane(1.0F);
    case kMaximumF:
      return scalar::kSignBit | scalar::kInfinity;
    case kMinimumF:
      return scalar::kInfinity;
    case kMulI:
      return 1;
    case kMinS:
      return ~scalar::kSignBit;
    case kMinU:
    case kAnd:
      return scalar::kTrue;
    default:
      return 0;
  }
}

template <LaneOp op>
struct Exactly {
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    return Exact<op>(a, b, b);
  }
};

// One instruction in place of five, but careless of NaNs and of the sign of zero.
template <bool is_maximum>
struct Hastily {
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    return AsLanes(is_maximum ? Max(AsFloats(a), AsFloats(b)) : Min(AsFloats(a), AsFloats(b)));
  }
};

template <class Method, class V>
HWY_INLINE Lane FoldLanes(V v) {
  using Tag = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return GetLane(v);
  } else {
    const hn::Half<Tag> half;
    return FoldLanes<Method>(Method::Combine(LowerHalf(half, v), UpperHalf(half, v)));
  }
}

template <class Method, int count = kRunningVectors>
HWY_INLINE Lane FoldVectors(LaneVec* running) {
  if constexpr (count == 1) {
    return FoldLanes<Method>(running[0]);
  } else {
    for (int k = 0; k < count / 2; ++k)
      running[k] = Method::Combine(running[k], running[k + count / 2]);
    return FoldVectors<Method, count / 2>(running);
  }
}

// Lanes past the end of the row hold the identity. Those of later rows, up to `end`, may be read.
template <LaneOp op>
HWY_INLINE LaneVec LoadPadded(const Lane* row, int64_t column, int64_t columns, const Lane* end) {
  const LaneVec identity = SplatLane(IdentityOf(op));
  if (column + kLanes <= columns) return LoadU(LaneTag(), row + column);
  if (column >= columns) return identity;
  if (end - row < column + kLanes) return LoadFirst(row + column, columns - column, identity);
  return IfThenElse(FirstN(LaneTag(), columns - column), LoadU(LaneTag(), row + column), identity);
}

// A row `is_whole` if it fills the running results once or more, and leaves nothing over.
template <LaneOp op, bool is_whole>
HWY_INLINE Lane ReduceRow(const Lane* row, int64_t columns, const Lane* end) {
  LaneVec running[kRunningVectors];
  HWY_UNROLL(kPortable ? 1 : kRunningVectors)
  for (int k = 0; k < kRunningVectors; ++k)
    running[k] = is_whole ? LoadU(LaneTag(), row + k * kLanes) : SplatLane(IdentityOf(op));
  int64_t column = is_whole ? kRunningLanes : 0;
  HWY_UNROLL(1)
  for (; column + kRunningLanes <= columns; column += kRunningLanes) {
    HWY_UNROLL(kPortable ? 1 : kRunningVectors)
    for (int k = 0; k < kRunningVectors; ++k) {
      running[k] = Exactly<op>::Combine(running[k], LoadU(LaneTag(), row + column + k * kLanes));
    }
  }
  if (!is_whole && column < columns) {
    HWY_UNROLL(kPortable ? 1 : kRunningVectors)
    for (int k = 0; k < kRunningVectors; ++k) {
      running[k] =
          Exactly<op>::Combine(running[k], LoadPadded<op>(row, column + k * kLanes, columns, end));
    }
  }
  return FoldVectors<Exactly<op>>(running);
}

template <class V>
HWY_INLINE auto AreOrdered(V x, V y) {
  return And(Eq(x, x), Eq(y, y));
}

// Every softmax takes a maximum. Order cannot matter to one, so vectors may overlap; and a sum on
// the side, in otherwise idle units, shows whether there was a NaN. Needs `columns` >=
// kRunningLanes.
template <bool is_maximum>
HWY_INLINE bool TryHastyExtreme(const Lane* row, int64_t columns, Lane& result) {
  constexpr int kChains = 4;
  constexpr int64_t kStep = kChains * kLanes;
  LaneVec extremes[kChains];
  FloatVec sums[kChains];
  for (int k = 0; k < kChains; ++k) {
    extremes[k] = LoadU(LaneTag(), row + columns - kStep + k * kLanes);
    sums[k] = AsFloats(extremes[k]);
  }
  for (int64_t column = 0; column < columns - kStep; column += kStep) {
    for (int k = 0; k < kChains; ++k) {
      const LaneVec v = LoadU(LaneTag(), row + column + k * kLanes);
      extremes[k] = Hastily<is_maximum>::Combine(extremes[k], v);
      sums[k] = sums[k] + AsFloats(v);
    }
  }
  result = FoldVectors<Hastily<is_maximum>, kChains>(extremes);
  return AllTrue(FloatTag(), AreOrdered(sums[0] + sums[1], sums[2] + sums[3])) &&
         scalar::AsFloat(result) != 0;
}

// For rows of up to `vectors` vectors, which leave the other running results at the identity.
// Returns whether the rows are such.
template <LaneOp op, int vectors = kRunningVectors / 2>
HWY_INLINE bool TryShortRows(Lane* out, const Lane* in, int64_t row_stride, int64_t rows,
                             int64_t columns, const Lane* end) {
  if constexpr (kPortable || vectors == 0) {
    return false;
  } else {
    if (columns > vectors * kLanes) return false;
    if (TryShortRows<op, vectors / 2>(out, in, row_stride, rows, columns, end)) return true;
    for (int64_t row = 0; row < rows; ++row) {
      LaneVec running[vectors];
      for (int k = 0; k < vectors; ++k)
        running[k] = LoadPadded<op>(in + row * row_stride, k * kLanes, columns, end);
      out[row] = FoldVectors<Exactly<op>, vectors>(running);
    }
    return true;
  }
}

template <LaneOp op>
HWY_NOINLINE void Reduce(Lane* out, const Lane* in, int64_t row_stride, int64_t rows,
                         int64_t columns) {
  const Lane* end = in + std::max<int64_t>(rows - 1, 0) * row_stride + columns;
  if (TryShortRows<op>(out, in, row_stride, rows, columns, end)) return;
  for (int64_t row = 0; row < rows; ++row) {
    const Lane* lanes = in + row * row_stride;
    if constexpr (op == kMaximumF || op == kMinimumF) {
      Lane result = 0;
      if (columns >= kRunningLanes && TryHastyExtreme<op == kMaximumF>(lanes, columns, result)) {
        out[row] = result;
        continue;
      }
    }
    out[row] = columns % kRunningLanes == 0 ? ReduceRow<op, true>(lanes, columns, end)
                                            : ReduceRow<op, false>(lanes, columns, end);
  }
}

template <LaneOp... ops>
HWY_INLINE void ReduceWithOneOf(LaneOp op, Lane* out, const Lane* in, int64_t row_stride,
                                int64_t rows, int64_t columns) {
  ((op == ops ? Reduce<ops>(out, in, row_stride, rows, columns) : void()), ...);
}

void ReduceWith(LaneOp op, Lane* out, const Lane* in, int64_t row_stride, int64_t rows,
                int64_t columns) {
  ReduceWithOneOf<kAddF, kMulF, kMaximumF, kMinimumF, kAddI, kMulI, kMinS, kMaxS, kMinU, kMaxU,
                  kAnd, kOr, kXor>(op, out, in, row_stride, rows, columns);
}

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(ReduceWith);

void ReduceRows(LaneOp op, Lane* out, const Lane* in, int64_t row_stride, int64_t rows,
                int64_t columns) {
  HWY_DYNAMIC_DISPATCH(ReduceWith)(op, out, in, row_stride, rows, columns);
}

}  // namespace smalti::interp
#endif  // HWY_ONCE
