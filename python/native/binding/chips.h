// The table of chips, as Python sees it.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_CHIPS_H_
#define SMALTI_PYTHON_NATIVE_BINDING_CHIPS_H_

#include <nanobind/nanobind.h>

namespace smalti::python {

void BindChips(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_CHIPS_H_
