// Ops that move elements without computing. Most only change a vector's strides.
#ifndef SMALTI_INTERP_OPS_SHAPE_H_
#define SMALTI_INTERP_OPS_SHAPE_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "interp/base/dims.h"
#include "interp/machine/program.h"

namespace smalti::interp::ops {

// Elements that the program owns, such as a constant's.
struct Literal {
  std::vector<std::byte> data;
  Dims strides;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

struct Splat {
  Slot scalar;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

// A broadcast, transpose, slice or same-width bitcast.
struct Restride {
  struct Axis {
    int source_axis;
    int64_t step;  // 0 repeats one element.
  };

  Slot source;
  Dims start;  // In the source.
  std::vector<Axis> axes;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

struct Reshape {
  Slot source;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

// The element, or the subvector, at an index along the leading axes.
struct Extract {
  Slot source;
  Dims index;
  const ValueType* type;  // Null for a scalar.
  Slot result;
  void Run(Core& core) const;
};

struct Concatenate {
  std::vector<Slot> sources;
  int axis;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

// A bitcast to another width.
struct Repack {
  Slot source;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

struct Rotate {
  Slot source;
  Slot amount;
  int axis;
  int64_t stride;
  std::optional<int> stride_axis;
  Slot result;
  void Run(Core& core) const;
};

struct Gather {
  Slot source;
  Slot indices;
  int axis;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_SHAPE_H_
