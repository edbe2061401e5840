// Refuses a call that this machine cannot hold, before it has touched any memory.
#ifndef SMALTI_INTERP_RUNTIME_HOST_MEMORY_H_
#define SMALTI_INTERP_RUNTIME_HOST_MEMORY_H_

#include <cstdint>
#include <optional>

#include "interp/base/options.h"
#include "interp/diagnostics/finding.h"

namespace smalti::interp {

struct Program;

// The machine's, with its swap, or the container's if that is less.
int64_t UsableMemoryBytes();

// An `unsupported` finding, if one device's arrays, buffers and vectors pass `usable_bytes`.
std::optional<Finding> RefuseIfTooLarge(const Program& program, int64_t usable_bytes);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_HOST_MEMORY_H_
