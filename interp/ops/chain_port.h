// A chain's input or output, seen as rows of columns.
#ifndef SMALTI_INTERP_OPS_CHAIN_PORT_H_
#define SMALTI_INTERP_OPS_CHAIN_PORT_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <utility>

#include "interp/base/element_type.h"
#include "interp/memory/place.h"
#include "interp/memory/taint.h"

namespace smalti::interp::ops {

struct Port {
  const Elements* elements;
  ElementType type;
  int bytes;
  int64_t row_stride;
  int64_t column_stride;
  int64_t column_mask;  // For an input that repeats, only these bits of a column count.
  int64_t offset;       // Of the current strip.

  std::byte* data() const { return elements->data + offset * bytes; }
  Taint* taints() const {
    return elements->taints != nullptr ? elements->taints + offset : nullptr;
  }

  // Whether a strip of its elements, or of their taints, is one value throughout.
  bool IsUniform(const void* strip, int size, int64_t rows, int64_t columns) const {
    const auto* first = static_cast<const std::byte*>(strip);
    int64_t length = column_stride == 0 ? 1 : columns;
    if (row_stride == length) length *= std::exchange(rows, 1);
    if (std::memcmp(first, first + size, (length - 1) * size) != 0) return false;
    for (int64_t row = 1; row < rows && row_stride != 0; ++row) {
      if (std::memcmp(first, first + row * row_stride * size, length * size) != 0) return false;
    }
    return true;
  }
  // In lane form. Absent unless all the strip has one.
  std::optional<Taint> TaintOfStrip(int64_t rows, int64_t columns) const {
    if (taints() == nullptr) return 0;
    if (!IsUniform(taints(), sizeof(Taint), rows, columns)) return std::nullopt;
    return WidenedTaint(type, *taints());
  }
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_CHAIN_PORT_H_
