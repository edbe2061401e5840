#include "python/native/process/activity.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "python/native/process/signals.h"

namespace smalti::python {
namespace {

constexpr std::chrono::milliseconds kTick{50};

// True from an interrupt until a kernel of another execution starts.
std::atomic<bool> interrupted = false;
std::atomic<int> running = 0;

struct Activity {
  std::mutex mutex;
  std::condition_variable idle;
  std::condition_variable busy;
  std::vector<RunningKernel*> limited;
  int64_t last_execution = 0;
  std::optional<int64_t> late_execution;  // The last to pass a time limit.
  bool stopped = false;
  bool is_watched = false;
};

Activity& State() {
  static auto* const activity = new Activity;
  return *activity;
}

}  // namespace

RunningKernel::RunningKernel(int64_t execution, std::chrono::milliseconds time_limit)
    : execution_(execution), deadline_(std::chrono::steady_clock::now() + time_limit) {
  Activity& state = State();
  std::unique_lock lock(state.mutex);
  // The program may catch KeyboardInterrupt and go on. The flag clears once those kernels that it
  // was meant for have seen it.
  if (interrupted && execution != state.last_execution) {
    state.idle.wait(lock, [&] { return running == 0 || !interrupted; });
    interrupted = state.stopped;
    state.idle.notify_all();
  }
  state.last_execution = execution;
  if (time_limit.count() > 0) {
    for (const RunningKernel* other : state.limited) {
      if (other->execution_ == execution) stop_ = other->stop_;
    }
    if (stop_ == nullptr)
      stop_ = std::make_shared<std::atomic<bool>>(interrupted || state.late_execution == execution);
    state.limited.push_back(this);
  }
  if (!std::exchange(state.is_watched, true)) std::thread(Watch).detach();
  ++running;
  state.busy.notify_one();
}

RunningKernel::~RunningKernel() {
  Activity& state = State();
  const std::scoped_lock lock(state.mutex);
  std::erase(state.limited, this);
  if (--running > 0) return;
  DieIfTerminated();
  state.idle.notify_all();
}

const std::atomic<bool>& RunningKernel::stop_flag() const { return stop_ ? *stop_ : interrupted; }

bool RunningKernel::is_out_of_time() const {
  const std::scoped_lock lock(State().mutex);
  return State().late_execution == execution_;
}

void RunningKernel::Watch() {
  Activity& state = State();
  for (;;) {
    std::this_thread::sleep_for(kTick);
    std::unique_lock lock(state.mutex);
    state.busy.wait(lock, [] { return running > 0; });
    for (const RunningKernel* kernel : state.limited) {
      const bool is_late = std::chrono::steady_clock::now() > kernel->deadline_;
      if (is_late && !*kernel->stop_) state.late_execution = kernel->execution_;
      if (is_late || interrupted) *kernel->stop_ = true;
    }
    lock.unlock();
    AttendToSignals();
  }
}

void InterruptKernels() { interrupted = true; }

bool AreKernelsRunning() { return running > 0; }

void WaitForKernels() {
  Activity& state = State();
  std::unique_lock lock(state.mutex);
  state.idle.wait(lock, [] { return running == 0; });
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
