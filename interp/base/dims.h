// Shapes, strides and indices, held inline so that ops allocate nothing.
#ifndef SMALTI_INTERP_BASE_DIMS_H_
#define SMALTI_INTERP_BASE_DIMS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>

namespace smalti::interp {

inline constexpr int kMaxRank = 12;

// For a `count` that is not negative.
constexpr int64_t CeilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t RoundUp(int64_t count, int64_t step) { return CeilDiv(count, step) * step; }

class Dims {
 public:
  using value_type = int64_t;

  Dims() {}  // NOLINT(modernize-use-equals-default): `Dims{}` would then zero all entries.
  Dims(const Dims& other) { Assign(other); }
  Dims& operator=(const Dims& other) {
    if (this != &other) Assign(other);
    return *this;
  }
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values) { Assign(values); }
  static Dims Filled(int size, int64_t value) {
    Dims dims;
    dims.size_ = size;
    dims.values_.fill(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  void push_back(int64_t value) { values_[size_++] = value; }
  int64_t pop_back() { return values_[--size_]; }
  void resize(int size) { size_ = size; }  // New entries have no value.
  void clear() { size_ = 0; }

  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end(), std::equal_to<>());  // No memcmp.
  }

 private:
  // Copies only the entries in use, and one at a time: they have mostly just been written so, and
  // a wider load would have to wait until those stores reach the cache.
  void Assign(std::span<const int64_t> values) {
    size_ = static_cast<int>(values.size());
#pragma GCC unroll 1
    for (size_t axis = 0; axis < values.size(); ++axis) {
      int64_t value = values[axis];
      asm("" : "+r"(value));
      values_[axis] = value;
    }
  }

  int size_ = 0;
  // One more than a kernel may use: packing rows into words splits an axis in two.
  std::array<int64_t, kMaxRank + 1> values_;
};

inline int64_t Product(const Dims& shape) {
  int64_t product = 1;
  for (int64_t size : shape) product *= size;
  return product;
}

inline int64_t OffsetOf(const Dims& index, const Dims& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

inline Dims DenseStrides(const Dims& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

// The index of the element at `offset` in a dense array that is not empty.
inline Dims IndexAt(int64_t offset, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = offset % shape[axis];
    offset /= shape[axis];
  }
  return index;
}

// Steps `index` through `shape` in row-major order. False once it wraps to all zeros.
inline bool Advance(Dims& index, const Dims& shape) {
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// The entries of `values` at `axes`, in that order.
inline Dims Pick(const Dims& values, const Dims& axes) {
  Dims picked;
  for (int64_t axis : axes) picked.push_back(values[static_cast<int>(axis)]);
  return picked;
}

// How far the last element of a strided array lies from its first.
inline int64_t Reach(const Dims& shape, const Dims& strides) {
  int64_t reach = 0;
  for (int axis = 0; axis < shape.size(); ++axis) reach += (shape[axis] - 1) * strides[axis];
  return reach;
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_DIMS_H_
