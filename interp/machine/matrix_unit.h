// What one of a core's matrix units holds, for kernels that drive it step by step.
#ifndef SMALTI_INTERP_MACHINE_MATRIX_UNIT_H_
#define SMALTI_INTERP_MACHINE_MATRIX_UNIT_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "interp/base/program_point.h"
#include "interp/machine/values.h"

namespace smalti::interp {

struct MatrixUnit {
  using Row = std::vector<ScalarValue>;

  std::map<int, VectorValue> staged;
  std::optional<VectorValue> loaded;
  std::map<int64_t, Row> accumulators;  // One that is absent is zero.
  std::deque<Row> queue;
  ProgramPoint last_push;
  ProgramPoint last_multiply;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_MATRIX_UNIT_H_
