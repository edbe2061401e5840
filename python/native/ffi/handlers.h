// The XLA FFI handlers, as the addresses that jax.ffi.register_ffi_target takes in a capsule.
// In python/smalti, _emulation/ and _timing/dry_module.py write the calls that they read.
#ifndef SMALTI_PYTHON_NATIVE_FFI_HANDLERS_H_
#define SMALTI_PYTHON_NATIVE_FFI_HANDLERS_H_

namespace smalti::python {

void* KernelHandler();
void* DotHandler();
void* MathHandler();
void* FillHandler();
void* NoteHandler();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_FFI_HANDLERS_H_
