#include "interp/memory/strided.h"

#include <algorithm>
#include <cstring>

#include "interp/memory/storage.h"
#include "interp/simd/kernels.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp {

namespace {

template <typename Word>
void CopyRows(const Dims& shape, Word* to, const Dims& to_strides, const Word* from,
              const Dims& from_strides) {
  ForEachLastAxisRow(shape, to_strides, from_strides, [&](const RowPair& row) {
    if (row.a_step == 1 && row.b_step == 1) {
      std::memmove(to + row.a, from + row.b, row.count * sizeof(Word));
    } else if (row.a_step == 1 && row.b_step == 0) {
      std::fill_n(to + row.a, row.count, Word{from[row.b]});
    } else {
      for (int64_t i = 0; i < row.count; ++i) {
        to[row.a + i * row.a_step] = from[row.b + i * row.b_step];
      }
    }
  });
}

// Copies planes spanned by `axis`, along which the source is dense, and the last axis, along which
// the target is.
void CopyTransposing(int bytes, Dims shape, int axis, std::byte* to, const Dims& to_strides,
                     const std::byte* from, const Dims& from_strides) {
  const int64_t columns = shape[axis];
  const int64_t rows = shape.back();
  shape[axis] = shape.back() = 1;
  Dims index = Dims::Filled(shape.size(), 0);
  do {
    Transpose(bytes, to + OffsetOf(index, to_strides) * bytes, to_strides[axis],
              from + OffsetOf(index, from_strides) * bytes, from_strides.back(), rows, columns);
  } while (Advance(index, shape));
}

}  // namespace

void Collapse(Dims& shape, std::span<Dims> strides, int min_rank) {
  int kept = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    if (size == 1) continue;
    const bool merges = kept > 0 && std::ranges::all_of(strides, [&](const Dims& array) {
                          return array[kept - 1] == array[axis] * size;
                        });
    if (merges) {
      shape[kept - 1] *= size;
    } else {
      shape[kept++] = size;
    }
    for (Dims& array : strides) array[kept - 1] = array[axis];
  }
  const auto resize = [&](Dims& dims) {
    const int added = std::max(min_rank - kept, 0);
    dims.resize(kept + added);
    for (int axis = dims.size() - 1; added > 0 && axis >= 0; --axis)
      dims[axis] = axis < added ? 1 : dims[axis - added];
  };
  resize(shape);
  std::ranges::for_each(strides, resize);
}

std::optional<Dims> ReshapedStrides(const Dims& shape, const Dims& strides, const Dims& new_shape) {
  if (IsDense(shape, strides) || Product(shape) == 0) return DenseStrides(new_shape);
  Dims runs = shape;
  Dims run_strides = strides;
  Collapse(runs, {&run_strides, 1}, 0);
  Dims result = new_shape;
  int64_t left = 1;  // What the new axes have not yet taken of the current run.
  int64_t stride = 1;
  for (int axis = new_shape.size() - 1; axis >= 0; --axis) {
    if (left == 1 && !runs.empty()) {
      left = runs.pop_back();
      stride = run_strides.pop_back();
    }
    if (left % new_shape[axis] != 0) return std::nullopt;
    result[axis] = stride;
    left /= new_shape[axis];
    stride *= new_shape[axis];
  }
  return result;
}

void RepeatStart(std::byte* data, int64_t length, int64_t bytes, int threads) {
  // The copies double only up to this, so that their source stays in the first-level cache.
  constexpr int64_t kMostRead = 4096;
  for (; length < std::min(bytes, kMostRead); length *= 2)
    std::memcpy(data + length, data, std::min(length, bytes - length));
  if (length >= bytes) return;
  const int64_t share = RoundUp(kHugePageBytes, length);
  ParallelFor(threads, CeilDiv(bytes, share), [&](int64_t i) {
    const int64_t end = std::min(bytes, (i + 1) * share);
    for (int64_t at = std::max(i * share, length); at < end; at += length)
      std::memcpy(data + at, data, std::min(length, end - at));
  });
}

void CopyStrided(int element_bytes, const Dims& shape, void* to, const Dims& to_strides,
                 const void* from, const Dims& from_strides, int threads) {
  const int64_t bytes = Product(shape) * element_bytes;
  if (bytes == 0) return;
  const bool is_shared = SharesFor(threads, bytes) > 1;
  if (!is_shared && IsDense(shape, to_strides) && IsDense(shape, from_strides))
    return static_cast<void>(std::memmove(to, from, bytes));
  Dims sizes = shape;
  std::array<Dims, 2> strides = {to_strides, from_strides};
  Collapse(sizes, strides, 1);
  if (is_shared) {
    return ShareRange(threads, sizes[0], bytes, [&](int64_t first, int64_t end) {
      Dims share = sizes;
      share[0] = end - first;
      CopyStrided(element_bytes, share,
                  static_cast<std::byte*>(to) + first * strides[0][0] * element_bytes, strides[0],
                  static_cast<const std::byte*>(from) + first * strides[1][0] * element_bytes,
                  strides[1]);
    });
  }
  if (strides[0].back() == 1 && strides[1].back() > 1) {
    for (int axis = 0; axis + 1 < sizes.size(); ++axis) {
      if (strides[1][axis] != 1) continue;
      return CopyTransposing(element_bytes, sizes, axis, static_cast<std::byte*>(to), strides[0],
                             static_cast<const std::byte*>(from), strides[1]);
    }
  }
  WithWord(element_bytes, [&]<typename Word>(Word) {
    CopyRows(sizes, static_cast<Word*>(to), strides[0], static_cast<const Word*>(from), strides[1]);
  });
}

}  // namespace smalti::interp
