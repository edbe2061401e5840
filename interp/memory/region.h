// A strided set of a buffer's elements.
#ifndef SMALTI_INTERP_MEMORY_REGION_H_
#define SMALTI_INTERP_MEMORY_REGION_H_

#include <cstdint>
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

struct Overlap {
  int64_t first;
  int64_t last;
};

// The first and last elements that are in both regions. Exact.
std::optional<Overlap> FindOverlap(const Region& a, const Region& b);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_REGION_H_
