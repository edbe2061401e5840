// Vector types, and the loop that applies a function of vectors to arrays of lanes.
//
// Like every _inl.h file, this is compiled once for each instruction set; hence Highway's toggling
// include guard.
#if defined(SMALTI_INTERP_SIMD_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_SIMD_VECTOR_INL_H_
#undef SMALTI_INTERP_SIMD_VECTOR_INL_H_
#else
#define SMALTI_INTERP_SIMD_VECTOR_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "interp/base/element_type.h"
#include "interp/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The portable fallback works on one lane at a time, mostly with the scalar model.
inline constexpr bool kPortable = HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR;
inline constexpr int64_t kLanes = kPortable ? 1 : HWY_LANES(Lane);

using LaneTag = hn::CappedTag<Lane, kLanes>;
using IntTag = hn::RebindToSigned<LaneTag>;
using FloatTag = hn::RebindToFloat<LaneTag>;
using LaneVec = hn::Vec<LaneTag>;
using IntVec = hn::Vec<IntTag>;
using FloatVec = hn::Vec<FloatTag>;

HWY_INLINE LaneVec SplatLane(Lane value) { return hn::Set(LaneTag(), value); }
HWY_INLINE IntVec SplatInt(int32_t value) { return hn::Set(IntTag(), value); }
HWY_INLINE FloatVec Splat(float value) { return hn::Set(FloatTag(), value); }

// These keep the bits and the number of lanes.
template <class V>
HWY_INLINE auto AsLanes(V v) {
  return BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v);
}
template <class V>
HWY_INLINE auto AsInts(V v) {
  return BitCast(hn::RebindToSigned<hn::DFromV<V>>(), v);
}
template <class V>
HWY_INLINE auto AsFloats(V v) {
  return BitCast(hn::RebindToFloat<hn::DFromV<V>>(), v);
}

// IfThenElse for a mask that came from lanes of another type.
template <class M, class V>
HWY_INLINE V Where(M mask, V yes, V no) {
  return IfThenElse(RebindMask(hn::DFromV<V>(), mask), yes, no);
}

// For `count` from 1 to kLanes. The other lanes are taken from `fill`.
HWY_INLINE LaneVec LoadFirst(const Lane* in, int64_t count, LaneVec fill) {
#if HWY_TARGET == HWY_AVX3
  const auto mask = FirstN(LaneTag(), count);
  return IfThenElse(mask, MaskedLoad(mask, LaneTag(), in), fill);
#else
  Lane buffer[kLanes];
  StoreU(fill, LaneTag(), buffer);
  std::copy_n(in, count, buffer);
  return LoadU(LaneTag(), buffer);
#endif
}

HWY_INLINE void StoreFirst(Lane* out, int64_t count, LaneVec v) {
#if HWY_TARGET == HWY_AVX3
  BlendedStore(v, FirstN(LaneTag(), count), LaneTag(), out);
#else
  Lane buffer[kLanes];
  StoreU(v, LaneTag(), buffer);
  std::copy_n(buffer, count, out);
#endif
}

using VectorFunction = LaneVec (*)(LaneVec a, LaneVec b, LaneVec c);

template <VectorFunction function, int arity>
HWY_INLINE LaneVec ApplyAt(const Lane* a, const Lane* b, const Lane* c, int64_t index) {
  const LaneVec first = LoadU(LaneTag(), a + index);
  return function(first, arity > 1 ? LoadU(LaneTag(), b + index) : first,
                  arity > 2 ? LoadU(LaneTag(), c + index) : first);
}

// A LaneKernel. Each round computes several vectors before it stores any: `out` may alias an
// operand, so the compiler could not otherwise interleave them.
template <VectorFunction function, int arity>
void Map(Lane* out, const Lane* a, const Lane* b, const Lane* c, int64_t count) {
  constexpr int kUnroll = kPortable ? 1 : 4;
  int64_t i = 0;
  for (; i + kUnroll * kLanes <= count; i += kUnroll * kLanes) {
    LaneVec results[kUnroll];
    HWY_UNROLL(4)
    for (int k = 0; k < kUnroll; ++k)
      results[k] = ApplyAt<function, arity>(a, b, c, i + k * kLanes);
    for (int k = 0; k < kUnroll; ++k) StoreU(results[k], LaneTag(), out + i + k * kLanes);
  }
  if constexpr (!kPortable) {
    for (; i + kLanes <= count; i += kLanes) {
      StoreU(ApplyAt<function, arity>(a, b, c, i), LaneTag(), out + i);
    }
    if (const int64_t rest = count - i; rest > 0) {
      const LaneVec first = LoadFirst(a + i, rest, SplatLane(0));
      StoreFirst(out + i, rest,
                 function(first, arity > 1 ? LoadFirst(b + i, rest, first) : first,
                          arity > 2 ? LoadFirst(c + i, rest, first) : first));
    }
  }
}

// A RowKernel.
template <VectorFunction function, int arity, unsigned broadcast>
void MapRows(Lane* out, int64_t out_stride, const RowOperands& in, int64_t rows, int64_t columns) {
  constexpr int kUnroll = kPortable ? 1 : 4;
  const Lane* lanes[arity];
  int64_t strides[arity];
  for (int k = 0; k < arity; ++k) {
    lanes[k] = in.lanes[k];
    strides[k] = in.row_strides[k];
  }
  for (int64_t row = 0; row < rows; ++row, out += out_stride) {
    LaneVec splats[arity];
    for (int k = 0; k < arity; ++k) {
      if (row > 0) lanes[k] += strides[k];
      splats[k] = SplatLane((broadcast >> k & 1) != 0 ? *lanes[k] : 0);
    }
    const auto apply = [&](auto load) HWY_ATTR {
      const auto operand = [&](int k) HWY_ATTR {
        return (broadcast >> k & 1) != 0 ? splats[k] : load(lanes[k]);
      };
      return function(operand(0), operand(1), operand(arity - 1));
    };
    const auto apply_at = [&](int64_t i) HWY_ATTR {
      return apply([=](const Lane* first) HWY_ATTR { return LoadU(LaneTag(), first + i); });
    };
    int64_t i = 0;
    HWY_UNROLL(1)
    for (; i + kUnroll * kLanes <= columns; i += kUnroll * kLanes) {
      LaneVec results[kUnroll];
      HWY_UNROLL(4)
      for (int k = 0; k < kUnroll; ++k) results[k] = apply_at(i + k * kLanes);
      for (int k = 0; k < kUnroll; ++k) StoreU(results[k], LaneTag(), out + i + k * kLanes);
    }
    if constexpr (!kPortable) {
      HWY_UNROLL(1)
      for (; i + kLanes <= columns; i += kLanes) StoreU(apply_at(i), LaneTag(), out + i);
      if (const int64_t rest = columns - i; rest > 0) {
        StoreFirst(out + i, rest, apply([=](const Lane* first) HWY_ATTR {
                     return LoadFirst(first + i, rest, SplatLane(0));
                   }));
      }
    }
  }
}

}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_SIMD_VECTOR_INL_H_
