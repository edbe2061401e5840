// Runs a kernel on operands that Python gives as bytes.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_STANDALONE_H_
#define SMALTI_PYTHON_NATIVE_BINDING_STANDALONE_H_

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "interp/runtime/run.h"
#include "interp/timing/profile.h"

namespace smalti::python {

// Each device's place in the mesh, and its operands, without those that are shape-only.
using OperandsByDevice = std::vector<std::pair<int32_t, std::vector<nanobind::bytes>>>;

// Returns the first error. `timings` is empty, or has one for each device.
std::optional<interp::Finding> RunAlone(const interp::Program& program,
                                        const OperandsByDevice& devices, interp::RunOptions options,
                                        std::span<interp::Timing> timings = {});

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_STANDALONE_H_
