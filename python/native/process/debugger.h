// Hands a stopped kernel to Python's debugger.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_DEBUGGER_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_DEBUGGER_H_

#include <nanobind/nanobind.h>

#include "interp/machine/breakpoints.h"

namespace smalti::python {

interp::Debugger& TheDebugger();
void BindDebugger(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_DEBUGGER_H_
