// XLA allocates each call's results anew, and faulting in fresh pages for them can take as long as
// the kernel. These let glibc use the same pages again.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_ALLOCATOR_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_ALLOCATOR_H_

namespace smalti::python {

void KeepFreedMemory();

// For a thread on which XLA may allocate next. glibc before 2.38 cuts slivers off both ends of an
// aligned block. If the thread's cache has room for them, they never rejoin the block, which is
// then too small for the same request.
void FillThreadCache();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_ALLOCATOR_H_
