// Ops in which an element depends on others of its row: scans and sorts.
#ifndef SMALTI_INTERP_OPS_SCAN_H_
#define SMALTI_INTERP_OPS_SCAN_H_

#include <optional>

#include "interp/machine/program.h"
#include "interp/simd/lane_op.h"

namespace smalti::interp::ops {

struct Scan {
  LaneOp op;
  Slot source;
  std::optional<Slot> mask;
  Slot result;
  void Run(Core& core) const;
};

struct ScanCount {
  Slot source;
  Slot mask;
  const ValueType* count_type;
  Slot is_last;
  Slot counts;
  void Run(Core& core) const;
};

struct Sort {
  Slot keys;
  Slot values;
  std::optional<Slot> mask;
  bool descending;
  const ValueType* mask_type;
  Slot counted;
  Slot sorted_keys;
  Slot sorted_values;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_SCAN_H_
