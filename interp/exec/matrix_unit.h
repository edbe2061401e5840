// What one of a core's matrix units holds, for kernels that drive it step by step.
#ifndef SMALTI_INTERP_EXEC_MATRIX_UNIT_H_
#define SMALTI_INTERP_EXEC_MATRIX_UNIT_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "interp/exec/values.h"
#include "interp/memory/moment.h"

namespace smalti::interp {

struct MatrixUnit {
  using Row = std::vector<ScalarValue>;

  std::map<int, Block> staged;
  std::optional<Block> loaded;
  std::map<int64_t, Row> accumulators;  // One that is absent is zero.
  std::deque<Row> queue;
  Moment last_push;
  Moment last_multiply;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_EXEC_MATRIX_UNIT_H_
