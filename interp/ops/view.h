// Allocation, and views of refs.
#ifndef SMALTI_INTERP_OPS_VIEW_H_
#define SMALTI_INTERP_OPS_VIEW_H_

#include <cstdint>
#include <vector>

#include "interp/base/dims.h"
#include "interp/machine/program.h"

namespace smalti::interp::ops {

struct Allocate {
  int local;
  Slot result;
  void Run(Core& core) const;
};

struct Free {
  int local;
  void Run(Core& core) const;
};

// From here on, a write to any of the refs makes those of the other groups undefined.
struct Overlay {
  std::vector<std::vector<Slot>> groups;
  void Run(Core& core) const;
};

struct Slice {
  Slot source;
  Slot result;
  std::vector<Slot> starts;
  std::vector<Slot> sizes;
  uint32_t squeezed_axes = 0;  // A bit for each axis that is dropped afterwards.
  void Run(Core& core) const;
};

struct Squeeze {
  Slot source;
  Slot result;
  uint32_t axes;
  void Run(Core& core) const;
};

struct ReshapeRef {
  Slot source;
  Slot result;
  Dims shape;
  void Run(Core& core) const;
};

struct BitcastRef {
  Slot source;
  Slot result;
  ElementType type;
  void Run(Core& core) const;
};

struct PadRef {
  Slot source;
  Slot result;
  Dims shape;  // Negative for an axis that stays as it is.
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_VIEW_H_
