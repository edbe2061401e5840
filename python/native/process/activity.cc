#include "python/native/process/activity.h"

#include <condition_variable>
#include <csignal>
#include <mutex>

namespace smalti::python {
namespace {

std::atomic<bool> interrupted = false;
std::atomic<void (*)(int)> next_handler = nullptr;

struct Activity {
  std::mutex mutex;
  std::condition_variable idle;
  int running = 0;
  int64_t last_execution = 0;
  bool stopped = false;
};

Activity& State() {
  static auto* const activity = new Activity;
  return *activity;
}

void OnInterrupt(int signal) {
  // Python first: it must know of the signal by the time that the kernel's call fails.
  next_handler.load()(signal);
  interrupted = true;
}

}  // namespace

RunningKernel::RunningKernel(int64_t execution) {
  Activity& state = State();
  std::unique_lock lock(state.mutex);
  // The program may catch KeyboardInterrupt and go on. The flag clears once those kernels that it
  // was meant for have seen it.
  if (interrupted && execution != state.last_execution) {
    state.idle.wait(lock, [&] { return state.running == 0 || !interrupted; });
    interrupted = state.stopped;
    state.idle.notify_all();
  }
  state.last_execution = execution;
  ++state.running;
}

RunningKernel::~RunningKernel() {
  Activity& state = State();
  const std::scoped_lock lock(state.mutex);
  if (--state.running == 0) state.idle.notify_all();
}

const std::atomic<bool>& InterruptFlag() { return interrupted; }

void ChainInterruptHandler() {
  struct sigaction action{};
  if (sigaction(SIGINT, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO) != 0) return;
  const auto present = action.sa_handler;
  if (present == OnInterrupt || present == SIG_DFL || present == SIG_IGN) return;
  next_handler = present;
  action.sa_handler = OnInterrupt;
  sigaction(SIGINT, &action, nullptr);
}

void WaitForKernels() {
  Activity& state = State();
  std::unique_lock lock(state.mutex);
  state.idle.wait(lock, [&] { return state.running == 0; });
}

void StopKernels() {
  {
    const std::scoped_lock lock(State().mutex);
    State().stopped = true;
    interrupted = true;
  }
  WaitForKernels();
}

}  // namespace smalti::python
