// Reading and writing elements that are known to lie inside a buffer.
#ifndef SMALTI_INTERP_MEMORY_PLACE_H_
#define SMALTI_INTERP_MEMORY_PLACE_H_

#include <cstddef>
#include <cstdint>

#include "interp/base/dims.h"
#include "interp/base/element_type.h"
#include "interp/memory/buffer.h"
#include "interp/memory/region.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

// Strided elements outside any buffer. `taints` is laid out as `data` is; null if all are defined.
struct Elements {
  std::byte* data = nullptr;
  Taint* taints = nullptr;
  Dims strides;

  Elements At(int64_t offset, int element_bytes) const {
    return {.data = data + offset * element_bytes,
            .taints = taints == nullptr ? nullptr : taints + offset,
            .strides = strides};
  }
};

// If `to` has no taints, `from` must have none either.
void CopyElements(int element_bytes, const Dims& shape, const Elements& to, const Elements& from,
                  int threads = 1);

struct Place {
  Buffer* buffer = nullptr;
  ElementType type = ElementType::kI32;
  Region region;
  // Nonzero if `type` is not as wide as the buffer's elements, so that rows are packed together or
  // split apart. Then `region` counts as if the buffer held rows of this many elements of `type`.
  int64_t pitch = 0;

  bool repacked() const { return pitch != 0; }
};

Place WholePlace(Buffer& buffer);

// The buffer's own elements that a place touches. Split rows count as the whole words they lie in.
Region Footprint(const Place& place);
// Whether it has every bit of those.
bool CoversWholeElements(const Place& place);

// The memory of a place that is not repacked. It has no taints: ask IsDefined.
Elements Memory(const Place& place);

bool IsDefined(const Place& place);
// That of the first undefined element, or 0.
Taint FirstTaint(const Place& place);
void SetTaint(const Place& place, Taint taint);

// Read fills in taints if `to` has room for them. Undefined elements hold arbitrary bits.
void Read(const Place& place, const Elements& to, int threads = 1);
// With several `threads`, `from` must not overlap the place.
void Write(const Place& place, const Elements& from, int threads = 1);

// The places have one shape and element width. Returns whether all that it copied was defined.
bool Copy(const Place& to, const Place& from, int threads = 1);
// Likewise. Whether each element is undefined in both, or has the same bits.
bool HoldSame(const Place& a, const Place& b);
bool Holds(const Place& place, const Elements& elements);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_PLACE_H_
