// Findings, and the process's store of them, for Python.
#ifndef SMALTI_PYTHON_NATIVE_BINDING_FINDINGS_H_
#define SMALTI_PYTHON_NATIVE_BINDING_FINDINGS_H_

#include <nanobind/nanobind.h>

#include <string>

#include "dialect/source_error.h"
#include "interp/diagnostics/finding.h"

namespace smalti::python {

interp::Label LabelAt(const SourceFrame& frame, std::string text);

void BindFindings(nanobind::module_& m);
void BindFindingStore(nanobind::module_& m);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_BINDING_FINDINGS_H_
