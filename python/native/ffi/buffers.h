// XLA's buffers in the interpreter's terms.
#ifndef SMALTI_PYTHON_NATIVE_FFI_BUFFERS_H_
#define SMALTI_PYTHON_NATIVE_FFI_BUFFERS_H_

#include <optional>

#include "absl/status/status.h"
#include "interp/base/element_type.h"
#include "interp/base/signature.h"
#include "xla/ffi/api/ffi.h"

namespace smalti::python {

std::optional<interp::ElementType> ElementTypeOf(const xla::ffi::AnyBuffer& buffer);

// Says how `buffer` differs from what the kernel expects, if it does. Axes of size 1 do not count,
// since a TPU passes a scalar as an array of one.
absl::Status CheckBuffer(const xla::ffi::AnyBuffer& buffer, const interp::ArraySpec& spec);

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_FFI_BUFFERS_H_
