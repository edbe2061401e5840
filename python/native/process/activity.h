// Knows which kernels are running, so that Ctrl-C can stop them and Python can wait for them.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_ACTIVITY_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_ACTIVITY_H_

#include <atomic>
#include <cstdint>

namespace smalti::python {

// Lives for as long as one kernel call. `execution` is XLA's id of the run that makes the call.
class RunningKernel {
 public:
  explicit RunningKernel(int64_t execution);
  ~RunningKernel();
  RunningKernel(const RunningKernel&) = delete;
  RunningKernel& operator=(const RunningKernel&) = delete;
};

// True from a Ctrl-C until a kernel of another execution starts.
const std::atomic<bool>& InterruptFlag();

// A kernel can block the main thread, where Python's own handler would have to run. This puts a
// handler for SIGINT in front of the present one.
void ChainInterruptHandler();

void WaitForKernels();
// Interrupts the running kernels and every later one, and waits for them.
void StopKernels();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_ACTIVITY_H_
