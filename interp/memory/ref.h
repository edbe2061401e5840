// A view of a buffer. A view may stick out of its buffer: only an access is a fault.
#ifndef SMALTI_INTERP_MEMORY_REF_H_
#define SMALTI_INTERP_MEMORY_REF_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "interp/base/dims.h"
#include "interp/base/element_type.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

// Indices that leave an axis of a buffer.
struct Overrun {
  int axis;  // Of the buffer, or -1 for an axis that a reshape or bitcast made.
  int64_t begin;
  int64_t end;
  int64_t limit;
};

struct RefAxis {
  int64_t size;
  int64_t stride;
  // The view's index i is `start + i` of an axis with `limit` elements. So an index may pass the
  // view's end and stay inside the buffer, as it may on a TPU.
  int64_t start;
  int64_t limit;
  int buffer_axis;
  int padding = 0;  // Past the limit, where loads are undefined and stores are lost.

  // Whether `count` elements from `index` on are inside the buffer.
  bool Contains(int64_t index, int64_t count) const {
    return start + index >= 0 && start + index + count <= limit;
  }
};

// The part of an access that lies inside the buffer.
struct Target {
  Place place;
  Dims skipped;  // How many elements of the access come before `place`, along each axis.
  bool whole = true;
  // The elements inside do not form a box, so `place` is empty. Only a reshape brings that about.
  bool ragged = false;
  std::optional<Overrun> overrun;
};

struct Reshaping;

struct Ref {
  Buffer* buffer = nullptr;
  ElementType type = ElementType::kI32;
  int64_t offset = 0;
  int64_t pitch = 0;  // As in Place.
  Taint taint = 0;    // Of the offsets that made the view.
  Taint size_taint = 0;
  std::optional<Overrun> dropped;  // Along an axis that the view no longer has.
  // Set if the view stuck out when it was reshaped, in a way that its new axes cannot express.
  std::shared_ptr<const Reshaping> reshaping;
  int rank = 0;
  std::array<RefAxis, kMaxRank> axes;

  void SetWhole(Buffer& whole);
  // Quicker than assignment, which copies the unused axes.
  void SetTo(const Ref& other);
  Dims shape() const;

  void Slice(int axis, int64_t start, int64_t size);
  void Pad(int axis, int64_t size);
  // Drops the axes whose bits are set, at index 0.
  void Squeeze(uint32_t dropped_axes);
  // These are false for a view that strides cannot describe.
  bool Reshape(const Dims& new_shape);
  bool Bitcast(ElementType new_type);

  // Whether its axes alone say which of its elements are inside the buffer.
  bool is_box() const { return !dropped && !reshaping; }
  // Whether, besides, its offset is defined and it leads straight to its buffer's memory.
  bool is_plain() const {
    return is_box() && taint == 0 && pitch == 0 && buffer->array_strides.empty();
  }

  // The elements at `index + i * steps` for each i in `shape`. Empty `steps` are all 1.
  Target Locate(const Dims& index, const Dims& shape, const Dims& steps) const;
  Target LocateAll() const { return Locate(Dims::Filled(rank, 0), shape(), {}); }
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_REF_H_
