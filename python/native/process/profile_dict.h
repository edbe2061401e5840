// A profile as Python sees it: smalti._native.Profile.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_PROFILE_DICT_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_PROFILE_DICT_H_

#include <nanobind/nanobind.h>

#include "interp/runtime/run.h"
#include "interp/timing/profile.h"

namespace smalti::python {

nanobind::dict Describe(const interp::Program& program, const interp::Profile& profile);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_PROFILE_DICT_H_
