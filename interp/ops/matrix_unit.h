// The steps of a matmul on a matrix unit that the kernel drives itself.
#ifndef SMALTI_INTERP_OPS_MATRIX_UNIT_H_
#define SMALTI_INTERP_OPS_MATRIX_UNIT_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/machine/program.h"

namespace smalti::interp::ops {

// What one of a core's matrix units holds.
struct MatrixUnit {
  using Row = std::vector<ScalarValue>;

  absl::flat_hash_map<int, VectorValue> staged;
  std::optional<VectorValue> loaded;
  absl::flat_hash_map<int64_t, Row> accumulators;  // One that is absent is zero.
  std::deque<Row> queue;
  ProgramPoint last_push;
  ProgramPoint last_multiply;
};

// By number. A core has them as its StateOf<MatrixUnits>().
using MatrixUnits = std::map<int, MatrixUnit>;

struct MxuPush {
  Slot rhs;
  int unit;
  int staging_register;
  void Run(Core& core) const;
};

struct MxuMultiply {
  Slot lhs;
  int unit;
  std::optional<int> staging_register;
  std::optional<int64_t> accumulator;  // Its address; absent for the queue.
  Slot rhs;                            // These two are for its own use.
  Slot sums;
  void Run(Core& core) const;
};

struct MxuPop {
  int unit;
  std::optional<int64_t> accumulator;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_MATRIX_UNIT_H_
