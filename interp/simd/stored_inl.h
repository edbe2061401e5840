// Access to elements in stored form, which may have any alignment.
#if defined(SMALTI_INTERP_SIMD_STORED_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_SIMD_STORED_INL_H_
#undef SMALTI_INTERP_SIMD_STORED_INL_H_
#else
#define SMALTI_INTERP_SIMD_STORED_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {

template <class T>
HWY_INLINE T LoadElement(const std::byte* in, int64_t index) {
  T value;
  std::memcpy(&value, in + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
HWY_INLINE void StoreElement(std::byte* out, int64_t index, T value) {
  std::memcpy(out + index * int64_t{sizeof(T)}, &value, sizeof(T));
}

// Not for the portable fallback, which cannot view a lane as bytes.
template <class D>
HWY_INLINE auto LoadElements(D tag, const std::byte* in, int64_t index) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(in) + index * int64_t{sizeof(hn::TFromD<D>)};
  return BitCast(tag, LoadU(hn::Repartition<uint8_t, D>(), bytes));
}

template <class V>
HWY_INLINE void StoreElements(std::byte* out, int64_t index, V v) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> tag;
  StoreU(BitCast(tag, v), tag,
         reinterpret_cast<uint8_t*>(out) + index * int64_t{sizeof(hn::TFromV<V>)});
}

}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_SIMD_STORED_INL_H_
