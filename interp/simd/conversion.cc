// Arrays between stored form and lane form.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "interp/simd/kernels.h"
#include "interp/simd/scalar_formats.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/conversion.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/formats_inl.h"
#include "interp/simd/stored_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

template <ElementType type>
void WidenArray(Lane* out, const std::byte* stored, int64_t count) {
  int64_t i = 0;
  if constexpr (StoredBytes(type) == sizeof(Lane)) {
    if (count > 0) std::memmove(out, stored, count * sizeof(Lane));
    return;
  } else if constexpr (!kPortable) {
    HWY_UNROLL(4)
    for (; i + kLanes <= count; i += kLanes)
      StoreU(LoadWidened<type>(stored, i), LaneTag(), out + i);
  }
  for (; i < count; ++i) out[i] = WidenScalar(type, LoadElement<Stored<type>>(stored, i));
}

template <ElementType type>
void NarrowArray(std::byte* stored, const Lane* in, int64_t count) {
  int64_t i = 0;
  if constexpr (StoredBytes(type) == sizeof(Lane)) {
    if (count > 0) std::memmove(stored, in, count * sizeof(Lane));
    return;
  } else if constexpr (!kPortable) {
    HWY_UNROLL(4)
    for (; i + kLanes <= count; i += kLanes)
      StoreNarrowed<type>(stored, i, Narrow<type>(LoadU(LaneTag(), in + i)));
  }
  for (; i < count; ++i) StoreElement<Stored<type>>(stored, i, NarrowScalar(type, in[i]));
}

// A template, so that the portable fallback does not compile the vector loop.
template <ElementType type = ElementType::kBf16>
void RoundToBf16Array(std::byte* stored, const Lane* in, int64_t count) {
  int64_t i = 0;
  if constexpr (!kPortable) {
    HWY_UNROLL(4)
    for (; i + kLanes <= count; i += kLanes)
      StoreNarrowed<type>(stored, i, EncodeBf16AsTpu(LoadU(LaneTag(), in + i)));
  }
  for (; i < count; ++i)
    StoreElement<uint16_t>(stored, i, scalar::EncodeBf16(scalar::Canonical(in[i])));
}

// A plain loop, which the compiler vectorises for each target.
void KeepHighHalves(std::byte* __restrict stored, const Lane* __restrict in, int64_t count) {
  for (int64_t i = 0; i < count; ++i) StoreElement<uint16_t>(stored, i, in[i] >> 16);
}

template <class Types>
struct Kernels;
template <size_t... types>
struct Kernels<std::index_sequence<types...>> {
  static constexpr WidenKernel kWiden[] = {&WidenArray<static_cast<ElementType>(types)>...};
  static constexpr NarrowKernel kNarrow[] = {&NarrowArray<static_cast<ElementType>(types)>...};
};
using AllKernels = Kernels<std::make_index_sequence<kElementTraits.size()>>;

WidenKernel FindWiden(ElementType type) { return AllKernels::kWiden[static_cast<size_t>(type)]; }
NarrowKernel FindNarrow(ElementType type) { return AllKernels::kNarrow[static_cast<size_t>(type)]; }
NarrowKernel FindHighHalves() { return &KeepHighHalves; }
NarrowKernel FindTpuBf16() { return &RoundToBf16Array<>; }

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(FindWiden);
HWY_EXPORT(FindNarrow);
HWY_EXPORT(FindTpuBf16);
HWY_EXPORT(FindHighHalves);

WidenKernel WidenKernelFor(ElementType type) { return HWY_DYNAMIC_DISPATCH(FindWiden)(type); }
NarrowKernel NarrowKernelFor(ElementType type) { return HWY_DYNAMIC_DISPATCH(FindNarrow)(type); }
NarrowKernel HighHalvesKernel() { return HWY_DYNAMIC_DISPATCH(FindHighHalves)(); }
NarrowKernel TpuBf16Kernel() { return HWY_DYNAMIC_DISPATCH(FindTpuBf16)(); }

}  // namespace smalti::interp
#endif  // HWY_ONCE
