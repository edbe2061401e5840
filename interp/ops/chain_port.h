// A chain's input or output, seen as rows of columns.
#ifndef SMALTI_INTERP_OPS_CHAIN_PORT_H_
#define SMALTI_INTERP_OPS_CHAIN_PORT_H_

#include <cstddef>
#include <cstdint>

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
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_CHAIN_PORT_H_
