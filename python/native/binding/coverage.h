// Kernels' blocks and their counts, for Python.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_COVERAGE_H_
#define SMALTI_PYTHON_NATIVE_BINDING_COVERAGE_H_

#include <nanobind/nanobind.h>

namespace smalti::python {

void BindCoverage(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_COVERAGE_H_
