// The timing model's part of the extension.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_TIMING_H_
#define SMALTI_PYTHON_NATIVE_BINDING_TIMING_H_

#include <nanobind/nanobind.h>

namespace smalti::python {

void BindTiming(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_TIMING_H_
