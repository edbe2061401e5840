// Knows which kernels are running, so that they can be stopped, and Python can wait for them.
#ifndef SMALTI_PYTHON_NATIVE_PROCESS_ACTIVITY_H_
#define SMALTI_PYTHON_NATIVE_PROCESS_ACTIVITY_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

namespace smalti::python {

// Lives for as long as one kernel call.
class RunningKernel {
 public:
  // `execution` is XLA's id of the run that makes the call. A limit of 0 is none.
  explicit RunningKernel(int64_t execution, std::chrono::milliseconds time_limit = {});
  ~RunningKernel();
  RunningKernel(const RunningKernel&) = delete;
  RunningKernel& operator=(const RunningKernel&) = delete;

  // Calls of one execution that run together share it.
  const std::atomic<bool>& stop_flag() const;
  // Whether this call, or another of its execution, has passed its limit.
  bool is_out_of_time() const;

 private:
  static void Watch();

  int64_t execution_;
  std::chrono::steady_clock::time_point deadline_;
  std::shared_ptr<std::atomic<bool>> stop_;  // Null without a limit.
};

// Stops the running kernels, and the later ones of their execution. A signal handler may call it.
void InterruptKernels();
// Likewise safe in a signal handler.
bool AreKernelsRunning();

void WaitForKernels();
// Interrupts the running kernels and every later one, and waits for them.
void StopKernels();

}  // namespace smalti::python

#endif  // SMALTI_PYTHON_NATIVE_PROCESS_ACTIVITY_H_
