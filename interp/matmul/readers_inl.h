// Readers turn stored elements into a vector of words. Each has:
//   Element, kElementsPerWord, kHoldsWords
//   Along(p):             consecutive words of one line, whose elements are contiguous
//   Across(p, row_bytes): one word of each of consecutive lines, which are contiguous
// Highway includes this file once for each target, hence the toggling guard.
#if defined(SMALTI_INTERP_MATMUL_READERS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_MATMUL_READERS_INL_H_
#undef SMALTI_INTERP_MATMUL_READERS_INL_H_
#else
#define SMALTI_INTERP_MATMUL_READERS_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>

#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using WordTag = hn::ScalableTag<uint32_t>;
using IntTag = hn::RebindToSigned<WordTag>;
using FloatTag = hn::RebindToFloat<WordTag>;
using Words = hn::Vec<WordTag>;
inline constexpr int64_t kLanes = hn::MaxLanes(WordTag());
inline constexpr uint32_t kHighHalf = 0xffff0000;

template <typename T>
HWY_INLINE auto LoadAs(const std::byte* p) {
  return hn::LoadU(hn::Rebind<T, WordTag>(), reinterpret_cast<const T*>(p));
}

// Sources load kLanes elements, in lane form.

struct WordSource {
  using Element = uint32_t;
  static HWY_INLINE Words Lanes(const std::byte* p) { return LoadAs<uint32_t>(p); }
};

struct Int8Source {
  using Element = int8_t;
  static HWY_INLINE Words Lanes(const std::byte* p) {
    return hn::BitCast(WordTag(), hn::PromoteTo(IntTag(), LoadAs<int8_t>(p)));
  }
};

struct Bf16Source {
  using Element = uint16_t;
  static HWY_INLINE Words Lanes(const std::byte* p) {
    return hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), LoadAs<uint16_t>(p)));
  }
};

// f32, rounded to the nearest even bf16.
struct RoundingSource {
  using Element = uint32_t;
  static HWY_INLINE Words Round(Words bits) {
    const WordTag d;
    const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
    const Words rounded = hn::Add(hn::Add(bits, hn::Set(d, 0x7fff)), odd);
    // With this bit set, a NaN stays a NaN, and a zero or subnormal is a subnormal, which flushes.
    const Words special = hn::Or(bits, hn::Set(d, 0x400000));
    const auto ordinary = hn::Ge(hn::Abs(hn::BitCast(FloatTag(), bits)),
                                 hn::Set(FloatTag(), std::numeric_limits<float>::min()));
    return hn::And(hn::IfThenElse(hn::RebindMask(d, ordinary), rounded, special),
                   hn::Set(d, kHighHalf));
  }
  static HWY_INLINE Words Lanes(const std::byte* p) { return Round(LoadAs<uint32_t>(p)); }
};

// One element in each word.
template <typename Source, bool kIsWords = false>
struct LaneReader {
  using Element = typename Source::Element;
  static constexpr int64_t kElementsPerWord = 1;
  static constexpr bool kHoldsWords = kIsWords;
  static HWY_INLINE Words Along(const std::byte* p) { return Source::Lanes(p); }
  static HWY_INLINE Words Across(const std::byte* p, int64_t /*row_bytes*/) {
    return Source::Lanes(p);
  }
};
using WordReader = LaneReader<WordSource, /*kIsWords=*/true>;

#if HWY_TARGET != HWY_SCALAR
// Two 16-bit integers in each word, the earlier in the low half.
template <typename Source>
struct PairReader {
  using Element = typename Source::Element;
  static constexpr int64_t kElementsPerWord = 2;
  static constexpr bool kHoldsWords = false;
  static HWY_INLINE Words Along(const std::byte* p) {
    const hn::Repartition<uint16_t, WordTag> halves;
    const auto first = hn::BitCast(halves, Source::Lanes(p));
    const auto second = hn::BitCast(halves, Source::Lanes(p + kLanes * sizeof(Element)));
    return hn::BitCast(WordTag(), hn::ConcatEven(halves, second, first));
  }
  static HWY_INLINE Words Across(const std::byte* p, int64_t row_bytes) {
    return hn::Or(hn::AndNot(hn::Set(WordTag(), kHighHalf), Source::Lanes(p)),
                  hn::ShiftLeft<16>(Source::Lanes(p + row_bytes)));
  }
};
#endif

// Pairs of bf16, which along k are words already.
struct Bf16AsWordsReader {
  using Element = uint16_t;
  static constexpr int64_t kElementsPerWord = 2;
  static constexpr bool kHoldsWords = true;
  static HWY_INLINE Words Along(const std::byte* p) {
    Words words;
    std::memcpy(&words.raw, p, sizeof(words.raw));  // `p` is aligned only for bf16.
    return words;
  }
  static HWY_INLINE Words Across(const std::byte* p, int64_t row_bytes) {
    return hn::Or(hn::PromoteTo(WordTag(), LoadAs<uint16_t>(p)), Bf16Source::Lanes(p + row_bytes));
  }
};

}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_MATMUL_READERS_INL_H_
