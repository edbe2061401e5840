// Plans each kernel once, however many executables and calls carry it.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_PROGRAM_CACHE_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_PROGRAM_CACHE_H_

#include <string_view>

#include "interp/plan/plan.h"
#include "target/chips.h"

namespace smalti::python {

struct PlanVariant {
  bool timed = false;
  bool debugged = false;
  bool counted = false;
};

// `digest` stands for the content of `source`, which is read only on a miss. The cache forgets the
// programs that have gone unused the longest. Thread-safe.
interp::Planned PlanCached(std::string_view digest, std::string_view source, std::string_view name,
                           const Chip& chip, PlanVariant variant = {});

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_PROGRAM_CACHE_H_
