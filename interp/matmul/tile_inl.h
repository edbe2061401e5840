// The micro-kernel: a tile of sums that stays in registers for one run along k.
//
// A Product has Sum (a lane's type), kIsFloat, kElementsPerWord and Add(sum, lhs, rhs), which adds
// the products of two vectors of words to `sum`. If its integer sums have another form,
// Total(sum) gives the usual one.
#if defined(SMALTI_INTERP_MATMUL_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_MATMUL_TILE_INL_H_
#undef SMALTI_INTERP_MATMUL_TILE_INL_H_
#else
#define SMALTI_INTERP_MATMUL_TILE_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "hwy/highway.h"
#include "interp/matmul/kernels.h"
#include "interp/matmul/readers_inl.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#ifndef SMALTI_UNROLL
#ifdef __clang__
#define SMALTI_UNROLL _Pragma("unroll")
#else
#define SMALTI_UNROLL _Pragma("GCC unroll 16")
#endif
#endif

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {

// AVX-512 and aarch64 have 32 vector registers.
inline constexpr int kPanelVectors = kLanes == 16 || HWY_ARCH_ARM_A64 ? 4 : 2;
inline constexpr int64_t kPanelColumns = kPanelVectors * kLanes;
static_assert(kMaxLanes % kLanes == 0 && kMaxPanelColumns % kPanelColumns == 0);

// Reads a right operand that is packed.
struct PanelReader : WordReader {};

template <typename Product, typename Reader, int kRows, int kVectors>
class Tile {
 public:
  // `index` counts the strip's tiles.
  static HWY_INLINE void Multiply(const Strip& strip, int64_t index, const std::byte* rhs,
                                  Lane* out, int64_t out_row_stride) {
    const std::byte* lhs = strip.lhs;
    const int64_t rhs_word_bytes = kPacked ? kPanelColumns * int64_t{sizeof(Lane)}
                                           : strip.rhs_depth_bytes * Reader::kElementsPerWord;
    Upcoming upcoming = ShareOf(strip, index);
    if (strip.accumulate) PrefetchResult(out, out_row_stride);
    for (int64_t done = 0; done < strip.words; done += strip.run_words) {
      Tile tile;
      const std::byte* end = lhs + std::min(strip.run_words, strip.words - done) * sizeof(Lane);
      do {
        // x86 reaches three rows from one pointer. Left to itself, the compiler computes each
        // row's address anew, which takes issue slots from the FMAs.
        const std::byte* lower = lhs + (kRows > 3 ? 3 * strip.lhs_row_bytes : 0);
        const std::byte* const halves[] = {Opaque(lhs), Opaque(lower)};
        // The second product of a pair goes first, because vdpbf16ps has it so.
        SMALTI_UNROLL for (int word = kWordsPerRound - 1; word >= 0; --word) {
          tile.AddProducts(strip, halves, word, rhs + word * rhs_word_bytes);
        }
        if constexpr (kPacked) {
          PrefetchLhs(upcoming);
        } else {
          PrefetchNextTile(rhs, strip.rhs_depth_bytes);
        }
        lhs += kWordsPerRound * sizeof(Lane);
        rhs += kWordsPerRound * rhs_word_bytes;
      } while (lhs != end);
      if constexpr (!Product::kIsFloat) tile.Finish(strip, done == 0);
      if (strip.accumulate || done > 0) {
        tile.template Store<true>(out, out_row_stride);
      } else {
        tile.template Store<false>(out, out_row_stride);
      }
    }
  }

 private:
  using SumTag = hn::Rebind<typename Product::Sum, WordTag>;
  static constexpr bool kPacked = std::is_same_v<Reader, PanelReader>;
  static constexpr int kWordsPerRound = WordsOf(Product::kElementsPerWord, 1);
  static constexpr int64_t kVectorBytes = kLanes * sizeof(typename Reader::Element);
  static constexpr int64_t kCacheLine = 64;
  // A strip has few wide tiles, so each of them must fetch more.
  static constexpr int kUpcomingRows = kPanelColumns == kMaxPanelColumns ? 2 : 1;

  HWY_INLINE Tile() { SMALTI_UNROLL for (auto& sum : sums_) sum = hn::Zero(SumTag()); }

  static HWY_INLINE Upcoming ShareOf(const Strip& strip, int64_t index) {
    Upcoming share = strip.upcoming;
    if ((index + 1) * kUpcomingRows > share.rows) return {strip.lhs, 0, 0, 0};
    share.data += index * kUpcomingRows * share.row_bytes;
    return share;
  }

  static HWY_INLINE const std::byte* Opaque(const std::byte* p) {
    asm("" : "+r"(p));
    return p;
  }

  static HWY_INLINE void PrefetchToL2(const std::byte* p) { __builtin_prefetch(p, 0, 2); }

  static HWY_INLINE void PrefetchLhs(Upcoming& upcoming) {
    SMALTI_UNROLL for (int row = 0; row < kUpcomingRows; ++row) {
      PrefetchToL2(upcoming.data + row * upcoming.row_bytes);
    }
    upcoming.data += upcoming.round_bytes;
  }

  // The CPU's own prefetcher does not follow a walk down the columns of a wide array.
  static HWY_INLINE void PrefetchNextTile(const std::byte* rhs, int64_t row_bytes) {
    constexpr int64_t kBytes = kVectors * kVectorBytes;
    rhs += std::max(kBytes, 2 * kCacheLine);
    SMALTI_UNROLL for (int64_t byte = 0; byte < kBytes; byte += kCacheLine) {
      PrefetchToL2(rhs + byte);
      PrefetchToL2(rhs + row_bytes + byte);
    }
  }

  static HWY_INLINE void PrefetchResult(const Lane* out, int64_t row_stride) {
    SMALTI_UNROLL for (int row = 0; row < kRows; ++row, out += row_stride) {
      SMALTI_UNROLL for (int i = 0; i < kVectors * kLanes; i += kCacheLine / sizeof(Lane)) {
        __builtin_prefetch(out + i);
      }
    }
  }

  HWY_INLINE void AddProducts(const Strip& strip, const std::byte* const* halves, int word,
                              const std::byte* rhs) {
    const int64_t panel_bytes = kPacked ? strip.rhs_panel_bytes : kPanelVectors * kVectorBytes;
    Words right[kVectors];
    SMALTI_UNROLL for (int i = 0; i < kVectors; ++i) {
      const int64_t offset = i / kPanelVectors * panel_bytes + i % kPanelVectors * kVectorBytes;
      right[i] = Reader::Across(rhs + offset, strip.rhs_depth_bytes);
    }
    SMALTI_UNROLL for (int row = 0; row < kRows; ++row) {
      uint32_t bits = 0;
      std::memcpy(&bits, halves[row / 3] + row % 3 * strip.lhs_row_bytes + word * sizeof(Lane),
                  sizeof(bits));
      const Words left = hn::Set(WordTag(), bits);
      SMALTI_UNROLL for (int i = 0; i < kVectors; ++i) {
        auto& sum = sums_[row * kVectors + i];
        sum = Product::Add(sum, left, right[i]);
      }
    }
  }

  HWY_INLINE void Finish(const Strip& strip, bool is_first_run) {
    SMALTI_UNROLL for (int row = 0; row < kRows; ++row) {
      const auto excess =
          hn::BitCast(SumTag(), hn::Set(WordTag(), is_first_run ? strip.excess[row] : 0));
      SMALTI_UNROLL for (int i = 0; i < kVectors; ++i) {
        auto& sum = sums_[row * kVectors + i];
        if constexpr (requires { Product::Total(sum); }) sum = Product::Total(sum);
        sum = hn::Sub(sum, excess);
      }
    }
  }

  template <bool kAdd>
  HWY_INLINE void Store(Lane* out, int64_t row_stride) const {
    const WordTag d;
    SMALTI_UNROLL for (int row = 0; row < kRows; ++row, out += row_stride) {
      SMALTI_UNROLL for (int i = 0; i < kVectors; ++i) {
        auto sum = sums_[row * kVectors + i];
        if (kAdd) sum = hn::Add(hn::BitCast(SumTag(), hn::LoadU(d, out + i * kLanes)), sum);
        hn::StoreU(hn::BitCast(d, sum), d, out + i * kLanes);
      }
    }
  }

  hn::Vec<SumTag> sums_[kRows * kVectors];
};

inline HWY_NOINLINE void CopyLanes(Lane* to, int64_t to_stride, const Lane* from,
                                   int64_t from_stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(to + row * to_stride, from + row * from_stride, columns * sizeof(Lane));
  }
}

// Goes on from `column` while tiles of kPanels panels fit, and returns where it stopped.
template <typename Product, typename Reader, int kRows, int kPanels>
HWY_INLINE int64_t MultiplyPanels(const Strip& strip, int64_t column) {
  constexpr int64_t kColumns = kPanels * kPanelColumns;
  for (; column + kColumns <= strip.columns; column += kColumns) {
    const int64_t panel = column / kPanelColumns;
    Tile<Product, Reader, kRows, kPanels * kPanelVectors>::Multiply(
        strip, panel, strip.rhs + panel * strip.rhs_panel_bytes, strip.out + column,
        strip.out_row_stride);
  }
  return column;
}

template <typename Product, typename Reader, int kRows>
HWY_NOINLINE void MultiplyRows(const Strip& strip) {
  // It takes eight sums to hide the latency of two FMA units, so the shortest tiles are wider.
  constexpr int kPanels = 8 / (kRows * kPanelVectors);
  int64_t column = 0;
  if constexpr (kPanels > 1) column = MultiplyPanels<Product, Reader, kRows, kPanels>(strip, 0);
  column = MultiplyPanels<Product, Reader, kRows, 1>(strip, column);
  const int64_t panel = column / kPanelColumns;
  const std::byte* rhs = strip.rhs + panel * strip.rhs_panel_bytes;
  const int64_t stride = strip.out_row_stride;
  for (; column < strip.columns; column += kLanes) {
    Lane* out = strip.out + column;
    const int64_t left = strip.columns - column;
    const bool partial = left < kLanes;
    Lane edge[kRows * kLanes] = {};
    if (partial && strip.accumulate) CopyLanes(edge, kLanes, out, stride, kRows, left);
    Tile<Product, Reader, kRows, 1>::Multiply(strip, panel, rhs, partial ? edge : out,
                                              partial ? kLanes : stride);
    if (partial) CopyLanes(out, stride, edge, kLanes, kRows, left);
    rhs += kLanes * sizeof(typename Reader::Element);
  }
}

template <typename Product, typename Reader>
void Multiply(const Strip& strip) {
  static constexpr MultiplyKernel kByRows[kTileRows] = {
      MultiplyRows<Product, Reader, 1>, MultiplyRows<Product, Reader, 2>,
      MultiplyRows<Product, Reader, 3>, MultiplyRows<Product, Reader, 4>,
      MultiplyRows<Product, Reader, 5>, MultiplyRows<Product, Reader, 6>};
  kByRows[strip.rows - 1](strip);
}

}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_MATMUL_TILE_INL_H_
