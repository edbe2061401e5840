// Products of four bytes at a time.
#if defined(SMALTI_INTERP_MATMUL_BYTES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_MATMUL_BYTES_INL_H_
#undef SMALTI_INTERP_MATMUL_BYTES_INL_H_
#else
#define SMALTI_INTERP_MATMUL_BYTES_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "hwy/highway.h"
#include "interp/matmul/arithmetic_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {

// Four bytes in each word, the earliest in the lowest bits. Integers of `kUnsignedBits` are made
// unsigned, by adding half their range.
template <typename Source, int kUnsignedBits = 0>
struct QuadReader {
  using Element = typename Source::Element;
  static constexpr int64_t kElementsPerWord = 4;
  static constexpr bool kHoldsWords = sizeof(Element) == 1 && kUnsignedBits == 0;

  static HWY_INLINE Words Offset(Words words) {
    if constexpr (kUnsignedBits == 0) return words;
    constexpr uint32_t kRange = 1U << kUnsignedBits;
    return hn::And(hn::Xor(words, hn::Set(WordTag(), kRange / 2 * 0x01010101)),
                   hn::Set(WordTag(), (kRange - 1) * 0x01010101));
  }
  static HWY_INLINE Words Along(const std::byte* p) {
    uint8_t bytes[4 * kLanes];
    for (int i = 0; i < 4 * kLanes; ++i)
      bytes[i] = static_cast<uint8_t>(reinterpret_cast<const Element*>(p)[i]);
    Lane words[kLanes];
    std::memcpy(words, bytes, sizeof(words));
    return Offset(hn::LoadU(WordTag(), words));
  }
  static HWY_INLINE Words Across(const std::byte* p, int64_t row_bytes) {
    const auto row = [&](int i) HWY_ATTR {
      return hn::And(Source::Lanes(p + i * row_bytes), hn::Set(WordTag(), 0xff));
    };
    return Offset(hn::Or(hn::Or(row(0), hn::ShiftLeft<8>(row(1))),
                         hn::Or(hn::ShiftLeft<16>(row(2)), hn::ShiftLeft<24>(row(3)))));
  }
};

template <typename Product>
constexpr Arithmetic MakeSignedByteArithmetic() {
  return MakeArithmetic<Product, QuadReader<WordSource>, QuadReader<Int8Source>>();
}

// They are signed, and the instruction that sums bytes takes unsigned ones.
HWY_INLINE Lane SumOfBytes(const std::byte* bytes, int64_t count) {
  int64_t i = 0;
  Lane sum = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Repartition<uint8_t, WordTag> d;
  auto sums = hn::Zero(hn::Repartition<uint64_t, WordTag>());
  for (; i + 4 * kLanes <= count; i += 4 * kLanes)
    sums =
        hn::Add(sums, hn::SumsOf8(hn::Xor(hn::LoadU(d, reinterpret_cast<const uint8_t*>(bytes + i)),
                                          hn::Set(d, 0x80))));
  sum = hn::GetLane(hn::SumOfLanes(WordTag(), hn::BitCast(WordTag(), sums))) - 0x80 * i;
#endif
  for (; i < count; ++i) sum += static_cast<int8_t>(bytes[i]);
  return sum;
}

// The right operand is `kOffset` too large, so each sum is by that times its row of the left.
template <typename Product, int kOffset>
void MultiplyAndRemoveOffset(const Strip& strip) {
  Strip offset = strip;
  const int64_t depth = 4 * strip.words;
  for (int64_t row = 0; row < strip.rows; ++row)
    offset.excess[row] = kOffset * SumOfBytes(strip.lhs + row * strip.lhs_row_bytes, depth);
  Multiply<Product, PanelReader>(offset);
}

// For a Product that takes the bytes of its right operand as unsigned.
template <typename Product, int kRhsBits>
constexpr Arithmetic MakeMixedByteArithmetic() {
  Arithmetic arithmetic = MakeSignedByteArithmetic<Product>();
  arithmetic.multiply = MultiplyAndRemoveOffset<Product, 1 << (kRhsBits - 1)>;
  arithmetic.has_nibble_rhs = kRhsBits == 4;
  arithmetic.wide.pack_rhs = PackRhs<QuadReader<WordSource, kRhsBits>>;
  arithmetic.narrow.pack_rhs = PackRhs<QuadReader<Int8Source, kRhsBits>>;
  return arithmetic;
}

}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_MATMUL_BYTES_INL_H_
