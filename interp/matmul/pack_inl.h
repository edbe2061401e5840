// The packing kernels, for any reader.
#if defined(SMALTI_INTERP_MATMUL_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SMALTI_INTERP_MATMUL_PACK_INL_H_
#undef SMALTI_INTERP_MATMUL_PACK_INL_H_
#else
#define SMALTI_INTERP_MATMUL_PACK_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "hwy/highway.h"
#include "interp/matmul/kernels.h"
#include "interp/matmul/readers_inl.h"
#include "interp/matmul/tile_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {

// Transposes the 4 x 4 words in each 128-bit block of four vectors.
#if HWY_TARGET != HWY_SCALAR
HWY_INLINE void TransposeBlocks(Words* v) {
  const WordTag d;
  const hn::Repartition<uint64_t, WordTag> pairs;
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, v[0], v[1]));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, v[0], v[1]));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, v[2], v[3]));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, v[2], v[3]));
  v[0] = hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23));
  v[1] = hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23));
  v[2] = hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23));
  v[3] = hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23));
}
#endif

// Gives `a` the even 128-bit blocks of `a` and `b`, and `b` the odd ones.
#if HWY_MAX_BYTES > 16
HWY_INLINE void DealBlocks(Words& a, Words& b) {
#if HWY_MAX_BYTES == 64
  const Words even{_mm512_shuffle_i32x4(a.raw, b.raw, 0x88)};
  b = Words{_mm512_shuffle_i32x4(a.raw, b.raw, 0xdd)};
#else
  const Words even = hn::ConcatLowerLower(WordTag(), b, a);
  b = hn::ConcatUpperUpper(WordTag(), b, a);
#endif
  a = even;
}
#endif

HWY_INLINE void TransposeSquare([[maybe_unused]] Words* v) {
#if HWY_TARGET != HWY_SCALAR
  SMALTI_UNROLL for (int i = 0; i < kLanes; i += 4) TransposeBlocks(v + i);
#endif
#if HWY_MAX_BYTES > 16
  SMALTI_UNROLL for (int distance = 4; distance < kLanes; distance *= 2) {
    SMALTI_UNROLL for (int i = 0; i < kLanes; ++i) {
      if ((i & distance) == 0) DealBlocks(v[i], v[i | distance]);
    }
  }
#endif
}

// A block as it lies in memory.
struct Rows {
  const std::byte* data;
  int64_t row_bytes;
  int64_t count;
  int64_t used_bytes;  // Of each row.
};

// Copies what `rows` has of a rectangle, and fills the rest of it with zeros.
inline HWY_NOINLINE void CopyPadded(const Rows& rows, int64_t first_row, int64_t first_byte,
                                    int64_t height, int64_t width, std::byte* out) {
  std::memset(out, 0, height * width);
  const int64_t bytes = std::min(width, rows.used_bytes - first_byte);
  for (int64_t row = 0; row < std::min(height, rows.count - first_row); ++row) {
    std::memcpy(out + row * width, rows.data + (first_row + row) * rows.row_bytes + first_byte,
                bytes);
  }
}

// Reads vectors of words that run as the block's memory does: along k, or across the lines.
template <typename Reader, bool kAlong>
class VectorGrid {
 public:
  // The part of memory that one vector comes from.
  static constexpr int64_t kElementBytes = sizeof(typename Reader::Element);
  static constexpr int64_t kHeight = kAlong ? 1 : Reader::kElementsPerWord;
  static constexpr int64_t kWidth = kLanes * kElementBytes * Reader::kElementsPerWord / kHeight;

  explicit VectorGrid(const Block& block)
      : rows_{.data = block.data,
              .row_bytes = (kAlong ? block.line_stride : block.depth_stride) * kElementBytes,
              .count = kAlong ? block.lines : block.depth,
              .used_bytes = (kAlong ? block.depth : block.lines) * kElementBytes} {}

  // Loads kCount vectors, downwards from the one at (y, x).
  template <int kCount>
  HWY_INLINE void Load(int64_t y, int64_t x, Words* out) const {
    const std::byte* p = nullptr;
    int64_t row_bytes = rows_.row_bytes;
    std::byte edge[kCount * kHeight * kWidth];
    if (HWY_LIKELY((y + kCount) * kHeight <= rows_.count && (x + 1) * kWidth <= rows_.used_bytes)) {
      p = rows_.data + y * kHeight * row_bytes + x * kWidth;
    } else {
      CopyPadded(Rows(rows_), y * kHeight, x * kWidth, kCount * kHeight, kWidth, edge);
      p = edge;
      row_bytes = kWidth;
    }
    Read<kCount>(p, row_bytes, out);
  }

  // How many vectors of the `count` rows from `y` on need no padding.
  int64_t WholeVectors(int64_t y, int64_t count) const {
    return (y + count) * kHeight <= rows_.count ? rows_.used_bytes / kWidth : 0;
  }

  // For such vectors.
  template <int kCount>
  HWY_INLINE void LoadWhole(int64_t y, int64_t x, Words* out) const {
    Read<kCount>(rows_.data + y * kHeight * rows_.row_bytes + x * kWidth, rows_.row_bytes, out);
  }

 private:
  template <int kCount>
  static HWY_INLINE void Read(const std::byte* p, int64_t row_bytes, Words* out) {
    SMALTI_UNROLL for (int i = 0; i < kCount; ++i, p += kHeight * row_bytes) {
      out[i] = kAlong ? Reader::Along(p) : Reader::Across(p, row_bytes);
    }
  }

  Rows rows_;
};

template <typename Reader>
HWY_INLINE int64_t WordCount(const Block& block) {
  return WordsOf(Reader::kElementsPerWord, block.depth);
}

HWY_INLINE int64_t VectorCount(int64_t words) { return CeilDiv(words, kLanes); }

// Where word 0 of a group of kLanes columns goes.
HWY_INLINE int64_t PanelOffset(int64_t stride, uint64_t group) {
  return group / kPanelVectors * stride + group % kPanelVectors * kLanes;
}

template <typename Reader>
void PackLhsAlong(const Block& block, Lane* out, int64_t stride) {
  const VectorGrid<Reader, true> grid(block);
  const int64_t vectors = VectorCount(WordCount<Reader>(block));
  for (int64_t line = 0, lines = block.lines; line < lines; ++line, out += stride) {
    for (int64_t x = 0; x < vectors; ++x) {
      Words v;
      grid.template Load<1>(line, x, &v);
      hn::StoreU(v, WordTag(), out + x * kLanes);
    }
  }
}

template <typename Reader>
void PackLhsAcross(const Block& block, Lane* out, int64_t stride) {
  const VectorGrid<Reader, false> grid(block);
  const int64_t groups = VectorCount(block.lines);
  for (int64_t word = 0, words = WordCount<Reader>(block); word < words; word += kLanes) {
    for (int64_t group = 0; group < groups; ++group) {
      Words v[kLanes];
      grid.template Load<kLanes>(word, group, v);
      TransposeSquare(v);
      Lane* to = out + group * kLanes * stride + word;
      SMALTI_UNROLL for (int i = 0; i < kLanes; ++i, to += stride) hn::StoreU(v[i], WordTag(), to);
    }
  }
}

template <typename Reader>
void PackRhsAlong(const Block& block, Lane* out, int64_t stride) {
  // Transposing bf16 before it is widened takes half the shuffles.
  constexpr bool kWidenLast = std::is_same_v<Reader, LaneReader<Bf16Source>>;
  using Loader = std::conditional_t<kWidenLast, Bf16AsWordsReader, Reader>;
  const WordTag d;
  const VectorGrid<Loader, true> grid(block);
  const int64_t vectors = VectorCount(WordCount<Loader>(block));
  for (int64_t group = 0, groups = VectorCount(block.lines); group < groups; ++group) {
    Lane* to = out + PanelOffset(stride, group);
    for (int64_t x = 0; x < vectors; ++x) {
      Words v[kLanes];
      grid.template Load<kLanes>(group * kLanes, x, v);
      TransposeSquare(v);
      SMALTI_UNROLL for (int i = 0; i < kLanes; ++i, to += kPanelColumns) {
        if constexpr (kWidenLast) {
          hn::Store(hn::ShiftLeft<16>(v[i]), d, to);
          to += kPanelColumns;
          hn::Store(hn::And(v[i], hn::Set(d, kHighHalf)), d, to);
        } else {
          hn::Store(v[i], d, to);
        }
      }
    }
  }
}

template <typename Reader>
void PackRhsAcross(const Block& block, Lane* out, int64_t stride) {
  const VectorGrid<Reader, false> grid(block);
  const int64_t groups = VectorCount(block.lines);
  constexpr int kStep = 2;  // Neighbours in a panel, so that narrow panels fill whole cache lines.
  for (int64_t word = 0, words = WordCount<Reader>(block); word < words; word += kStep) {
    Words v[kStep];
    const auto store = [&](int64_t offset) HWY_ATTR {
      SMALTI_UNROLL for (int i = 0; i < kStep; ++i) {
        hn::Store(v[i], WordTag(), out + offset + (word + i) * kPanelColumns);
      }
    };
    const int64_t panels = grid.WholeVectors(word, kStep) / kPanelVectors;
    for (int64_t panel = 0; panel < panels; ++panel) {
      SMALTI_UNROLL for (int i = 0; i < kPanelVectors; ++i) {
        grid.template LoadWhole<kStep>(word, panel * kPanelVectors + i, v);
        store(panel * stride + i * kLanes);
      }
    }
    for (int64_t group = panels * kPanelVectors; group < groups; ++group) {
      grid.template Load<kStep>(word, group, v);
      store(PanelOffset(stride, group));
    }
  }
}

template <typename Reader>
void PackLhs(const Block& block, Lane* out, int64_t stride) {
  (block.depth_stride == 1 ? PackLhsAlong<Reader> : PackLhsAcross<Reader>)(block, out, stride);
}

template <typename Reader>
void PackRhs(const Block& block, Lane* out, int64_t stride) {
  (block.depth_stride == 1 ? PackRhsAlong<Reader> : PackRhsAcross<Reader>)(block, out, stride);
}

}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // SMALTI_INTERP_MATMUL_PACK_INL_H_
