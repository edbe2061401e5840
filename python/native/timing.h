// The timing model's part of the extension.
#ifndef SMALTI_PYTHON_NATIVE_TIMING_H_
#define SMALTI_PYTHON_NATIVE_TIMING_H_

#include <nanobind/nanobind.h>

#include "interp/run.h"
#include "interp/timing/profile.h"

namespace smalti::python {

void BindTiming(nanobind::module_& m);

// As smalti._native.Profile.
nanobind::dict Describe(const interp::Program& program, const interp::Profile& profile);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_TIMING_H_
