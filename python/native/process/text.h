#ifndef SMALTI_PYTHON_NATIVE_PROCESS_TEXT_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_TEXT_H_

#include <nanobind/nanobind.h>

#include <string_view>

namespace smalti::python {

// A kernel's strings and its source files need not be UTF-8.
inline nanobind::str Text(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace");
  if (text == nullptr) throw nanobind::python_error();
  return nanobind::steal<nanobind::str>(text);
}

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_TEXT_H_
