// The part of the extension that traces a kernel, for `assert_matches`.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_TRACING_H_
#define SMALTI_PYTHON_NATIVE_BINDING_TRACING_H_

#include <nanobind/nanobind.h>

namespace smalti::python {

void BindTracing(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_TRACING_H_
