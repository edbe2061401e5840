// Transposition, in tiles that are one 16-byte block wide and one vector high. Shuffles within a
// block are the cheapest on every instruction set, and the loads do the moves between blocks.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "interp/simd/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/transpose.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/stored_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int64_t kBlockLanes = 16 / sizeof(T);

// Block b of the result starts at element `index + b * step`.
template <class D>
HWY_INLINE hn::Vec<D> LoadBlocks(D tag, const std::byte* in, int64_t index, int64_t step) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / kBlockLanes<hn::TFromD<D>>;
  if constexpr (kBlocks == 1) {
    return LoadElements(tag, in, index);
  } else {
    const hn::Half<D> half;
    return Combine(tag, LoadBlocks(half, in, index + kBlocks / 2 * step, step),
                   LoadBlocks(half, in, index, step));
  }
}

// Interleaving the first half of n rows with the second, log2(n) times over, transposes them.
template <int n, int rounds_left = n, class V>
HWY_INLINE void TransposeBlocks(V* rows) {
  if constexpr (rounds_left > 1) {
    V mixed[n];
    for (int i = 0; i < n / 2; ++i) {
      mixed[2 * i] = InterleaveLower(hn::DFromV<V>(), rows[i], rows[i + n / 2]);
      mixed[2 * i + 1] = InterleaveUpper(hn::DFromV<V>(), rows[i], rows[i + n / 2]);
    }
    for (int i = 0; i < n; ++i) rows[i] = mixed[i];
    TransposeBlocks<n, rounds_left / 2>(rows);
  }
}

template <class D>
HWY_INLINE void TransposeTile(D tag, std::byte* out, int64_t out_stride, const std::byte* in,
                              int64_t in_stride) {
  constexpr int kWidth = kBlockLanes<hn::TFromD<D>>;
  hn::Vec<D> rows[kWidth];
  HWY_UNROLL(16)
  for (int i = 0; i < kWidth; ++i) rows[i] = LoadBlocks(tag, in, i * in_stride, kWidth * in_stride);
  TransposeBlocks<kWidth>(rows);
  for (int i = 0; i < kWidth; ++i) StoreElements(out, i * out_stride, rows[i]);
}

template <class T>
void TransposeElements(std::byte* out, int64_t out_stride, const std::byte* in, int64_t in_stride,
                       int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      StoreElement(out, column * out_stride + row, LoadElement<T>(in, row * in_stride + column));
    }
  }
}

// The last tile in each direction overlaps the one before it. Few rows get narrower vectors.
template <class T, int64_t height = kLanes * sizeof(Lane) / sizeof(T)>
void TransposeTiles(std::byte* out, int64_t out_stride, const std::byte* in, int64_t in_stride,
                    int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = kBlockLanes<T>;
  constexpr int64_t kBytes = sizeof(T);
  if constexpr (height < kWidth) {
    TransposeElements<T>(out, out_stride, in, in_stride, rows, columns);
  } else if (rows < height || columns < kWidth) {
    TransposeTiles<T, height / 2>(out, out_stride, in, in_stride, rows, columns);
  } else {
    for (int64_t top = 0; top < rows; top += height) {
      const int64_t row = std::min(top, rows - height);
      for (int64_t left = 0; left < columns; left += kWidth) {
        const int64_t column = std::min(left, columns - kWidth);
        TransposeTile(hn::FixedTag<T, height>(), out + (column * out_stride + row) * kBytes,
                      out_stride, in + (row * in_stride + column) * kBytes, in_stride);
      }
    }
  }
}

void TransposeAny(int element_bytes, std::byte* out, int64_t out_stride, const std::byte* in,
                  int64_t in_stride, int64_t rows, int64_t columns) {
  if (element_bytes == 1) TransposeTiles<uint8_t>(out, out_stride, in, in_stride, rows, columns);
  if (element_bytes == 2) TransposeTiles<uint16_t>(out, out_stride, in, in_stride, rows, columns);
  if (element_bytes == 4) TransposeTiles<uint32_t>(out, out_stride, in, in_stride, rows, columns);
}

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(TransposeAny);

void Transpose(int element_bytes, std::byte* out, int64_t out_stride, const std::byte* in,
               int64_t in_stride, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(TransposeAny)(element_bytes, out, out_stride, in, in_stride, rows, columns);
}

}  // namespace smalti::interp
#endif  // HWY_ONCE
