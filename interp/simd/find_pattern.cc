// The search for a bit pattern, tuned for arrays that do not hold it.
#include <cstddef>
#include <cstdint>
#include <limits>

#include "interp/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/find_pattern.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/stored_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

// Advances from `index`, by `vectors` at a time, while none of them holds what is wanted.
template <int vectors, bool wants_match, class T>
HWY_INLINE int64_t SkipUnwanted(const std::byte* in, int64_t index, int64_t count, T pattern,
                                T mask) {
  constexpr int64_t kWidth = kLanes * sizeof(Lane) / sizeof(T);
  const hn::FixedTag<T, kWidth> tag;
  const auto matches = [&](int64_t at) HWY_ATTR {
    const auto equal = Eq(And(LoadElements(tag, in, at), Set(tag, mask)), Set(tag, pattern));
    return wants_match ? equal : Not(equal);
  };
  for (; index + vectors * kWidth <= count; index += vectors * kWidth) {
    auto found = matches(index);
    for (int k = 1; k < vectors; ++k) found = Or(found, matches(index + k * kWidth));
    if (!AllFalse(tag, found)) break;
  }
  return index;
}

template <class T, bool wants_match>
int64_t Find(const std::byte* in, int64_t count, uint32_t pattern, uint32_t mask) {
  if (pattern > std::numeric_limits<T>::max()) return wants_match ? count : 0;
  int64_t index = 0;
  if constexpr (!kPortable) {
    index = SkipUnwanted<4, wants_match, T>(in, index, count, pattern, mask);
    index = SkipUnwanted<1, wants_match, T>(in, index, count, pattern, mask);
  }
  while (index < count && ((LoadElement<T>(in, index) & mask) == pattern) != wants_match) ++index;
  return index;
}

int64_t FindAny(int element_bytes, const std::byte* in, int64_t count, uint32_t pattern,
                uint32_t mask) {
  return (element_bytes == 2 ? Find<uint16_t, true> : Find<uint32_t, true>)(in, count, pattern,
                                                                            mask);
}

int64_t FindOther(int element_bytes, const std::byte* in, int64_t count, uint32_t pattern,
                  uint32_t mask) {
  return (element_bytes == 2 ? Find<uint16_t, false> : Find<uint32_t, false>)(in, count, pattern,
                                                                              mask);
}

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(FindAny);
HWY_EXPORT(FindOther);

int64_t SkipPattern(int element_bytes, const std::byte* in, int64_t count, uint32_t pattern,
                    uint32_t mask) {
  return HWY_DYNAMIC_DISPATCH(FindOther)(element_bytes, in, count, pattern, mask);
}

int64_t FindPattern(int element_bytes, const std::byte* in, int64_t count, uint32_t pattern,
                    uint32_t mask) {
  return HWY_DYNAMIC_DISPATCH(FindAny)(element_bytes, in, count, pattern, mask);
}

}  // namespace smalti::interp
#endif  // HWY_ONCE
