// A strided set of a buffer's elements.
#ifndef SMALTI_INTERP_MEMORY_REGION_H_
#define SMALTI_INTERP_MEMORY_REGION_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "interp/base/dims.h"

namespace smalti::interp {

// Walked in row-major order, its offsets increase.
struct Region {
  int64_t offset = 0;
  Dims shape;
  Dims strides;

  bool empty() const { return Product(shape) == 0; }
  int64_t last() const { return offset + Reach(shape, strides); }
  bool contiguous() const { return Reach(shape, strides) + 1 == Product(shape); }
  bool operator==(const Region&) const = default;
};

// A range of offsets, which starts out empty.
struct Hull {
  int64_t first = std::numeric_limits<int64_t>::max();
  int64_t last = -1;

  bool empty() const { return last < first; }
  bool Meets(const Hull& other) const { return first <= other.last && other.first <= last; }
  void Include(const Hull& other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
};

// What tells most regions apart in a few comparisons.
struct Bounds {
  Bounds() = default;
  explicit Bounds(const Region& region);

  bool Meets(const Bounds& other) const {
    return offsets.Meets(other.offsets) && (pitch != other.pitch || columns.Meets(other.columns));
  }

  Hull offsets;
  int64_t pitch = 0;   // Of its rows, if there are gaps between them.
  Hull columns{0, 0};  // Its offsets modulo that.
};

// The first and last elements that are in both regions. Exact.
std::optional<Hull> FindOverlap(const Region& a, const Region& b);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_REGION_H_
