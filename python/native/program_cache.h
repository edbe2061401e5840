// Plans each kernel once, however many executables and calls carry it.
#ifndef SMALTI_PYTHON_NATIVE_PROGRAM_CACHE_H_
#define SMALTI_PYTHON_NATIVE_PROGRAM_CACHE_H_

#include <memory>
#include <string_view>
#include <variant>

#include "interp/finding.h"
#include "interp/run.h"

namespace smalti::python {

using Planned = std::variant<std::shared_ptr<const interp::Program>, interp::Finding>;

// `digest` stands for the content of `source`, which is read only on a miss. The cache forgets the
// programs that have gone unused the longest. Thread-safe.
Planned PlanCached(std::string_view digest, std::string_view source, std::string_view name);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROGRAM_CACHE_H_
