// Walking and copying strided arrays. Strides count elements and are never negative.
#ifndef SMALTI_INTERP_MEMORY_STRIDED_H_
#define SMALTI_INTERP_MEMORY_STRIDED_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "interp/base/dims.h"

namespace smalti::interp {

// Whether the elements are adjacent, in row-major order.
inline bool IsDense(const Dims& shape, const Dims& strides) {
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != stride) return false;
    stride *= shape[axis];
  }
  return true;
}

// Drops axes of size 1 and merges those that every array walks as one, leaving `min_rank` or more.
void Collapse(Dims& shape, std::span<Dims> strides, int min_rank);

// The strides that read the same elements in the same order as `new_shape`, if there are any.
std::optional<Dims> ReshapedStrides(const Dims& shape, const Dims& strides, const Dims& new_shape);

// One row of two arrays that are walked together.
struct RowPair {
  int64_t a;
  int64_t b;
  int64_t a_step;
  int64_t b_step;
  int64_t count;
};

// Calls `visit(RowPair)` for each row along the last axis, in order.
template <typename Visit>
void ForEachLastAxisRow(Dims shape, const Dims& a_strides, const Dims& b_strides, Visit visit) {
  if (Product(shape) == 0) return;
  if (shape.empty()) return visit(RowPair{.a = 0, .b = 0, .a_step = 1, .b_step = 1, .count = 1});
  RowPair row{.a = 0,
              .b = 0,
              .a_step = a_strides.back(),
              .b_step = b_strides.back(),
              .count = shape.back()};
  shape.pop_back();
  Dims index = Dims::Filled(shape.size(), 0);
  do {
    row.a = OffsetOf(index, a_strides);
    row.b = OffsetOf(index, b_strides);
    visit(row);
  } while (Advance(index, shape));
}

// Likewise, with rows made as long as the strides allow.
template <typename Visit>
void ForEachRow(const Dims& shape, const Dims& a_strides, const Dims& b_strides, Visit visit) {
  if (IsDense(shape, a_strides) && IsDense(shape, b_strides)) {
    const RowPair all{.a = 0, .b = 0, .a_step = 1, .b_step = 1, .count = Product(shape)};
    return all.count > 0 ? visit(all) : void();
  }
  Dims sizes = shape;
  std::array<Dims, 2> strides = {a_strides, b_strides};
  Collapse(sizes, strides, 1);
  ForEachLastAxisRow(sizes, strides[0], strides[1], visit);
}

// Calls `visit(a_offset, b_offset)` for each element.
template <typename Visit>
void ForEachElement(const Dims& shape, const Dims& a_strides, const Dims& b_strides, Visit visit) {
  ForEachRow(shape, a_strides, b_strides, [&](const RowPair& row) {
    if (row.a_step == 1 && row.b_step == 1) {  // A loop that the compiler vectorises.
      for (int64_t i = 0; i < row.count; ++i) visit(row.a + i, row.b + i);
    } else {
      for (int64_t i = 0; i < row.count; ++i) visit(row.a + i * row.a_step, row.b + i * row.b_step);
    }
  });
}

// Calls `use` with a zero of the unsigned type that is 1, 2 or 4 `bytes` wide.
template <typename Use>
decltype(auto) WithWord(int bytes, Use use) {
  if (bytes == 4) return use(uint32_t{});
  if (bytes == 2) return use(uint16_t{});
  return use(uint8_t{});
}

inline uint32_t ReadWord(int bytes, const std::byte* data, int64_t offset) {
  return WithWord(bytes, [&]<typename Word>(Word) -> uint32_t {
    return reinterpret_cast<const Word*>(data)[offset];
  });
}

inline void WriteWord(int bytes, std::byte* data, int64_t offset, uint32_t bits) {
  WithWord(bytes, [&]<typename Word>(Word) {
    reinterpret_cast<Word*>(data)[offset] = static_cast<Word>(bits);
  });
}

// Fills `bytes` with the `length` that they start with.
void RepeatStart(std::byte* data, int64_t length, int64_t bytes, int threads = 1);

// If the arrays overlap, the overlap holds old or new elements, and `threads` must be 1.
void CopyStrided(int element_bytes, const Dims& shape, void* to, const Dims& to_strides,
                 const void* from, const Dims& from_strides, int threads = 1);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_STRIDED_H_
