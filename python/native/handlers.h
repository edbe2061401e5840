// The XLA FFI handlers, as the addresses that jax.ffi.register_ffi_target takes in a capsule.
// smalti/_lowering.py and smalti/_dots.py write the calls that they read.
#ifndef SMALTI_PYTHON_NATIVE_HANDLERS_H_
#define SMALTI_PYTHON_NATIVE_HANDLERS_H_

namespace smalti::python {

void* KernelHandler();
void* DotHandler();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_HANDLERS_H_
