// The built-in rules of the TPU compiler, and their findings.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_RULES_H_
#define SMALTI_PYTHON_NATIVE_BINDING_RULES_H_

#include <nanobind/nanobind.h>

namespace smalti::python {

void BindRules(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_RULES_H_
