#include "python/native/process/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "python/native/process/activity.h"
#include "python/native/process/listener.h"

namespace smalti::python {
namespace {

using SignalHandler = void (*)(int);

// In calls of AttendToSignals. JAX's own waits let Python handle signals five times a second.
constexpr int kTicksForMainThread = 6;
constexpr int kTicksToTerminate = 40;

struct Chained {
  std::atomic<SignalHandler> next = nullptr;
  std::atomic<bool> has_arrived = false;
  int ticks = 0;
};

std::array<Chained, NSIG> chained;
std::atomic<bool> terminated = false;
std::atomic<pid_t> catching_process = 0;
std::atomic<int> last_words = STDERR_FILENO;

void OnInterrupt(int signal) {
  // Python first: it must know of the signal by the time that the kernel's call fails.
  chained[signal].next.load()(signal);
  InterruptKernels();
}

void OnSignal(int signal) {
  chained[signal].has_arrived = true;
  chained[signal].next.load()(signal);
}

void Die() {
  std::signal(SIGTERM, SIG_DFL);
  kill(getpid(), SIGTERM);
}

void OnTerminate(int) {
  terminated = true;
  // A forked child has none of its parent's kernels.
  if (!AreKernelsRunning() || getpid() != catching_process) return Die();
  InterruptKernels();
}

void Chain(int signal, SignalHandler front) {
  struct sigaction action{};
  if (sigaction(signal, nullptr, &action) != 0 || (action.sa_flags & SA_SIGINFO) != 0) return;
  const SignalHandler present = action.sa_handler;
  if (present == OnInterrupt || present == OnSignal || present == SIG_DFL || present == SIG_IGN)
    return;
  chained[signal].next = present;
  action.sa_handler = front;
  sigaction(signal, &action, nullptr);
}

}  // namespace

void ChainInterruptHandler() { Chain(SIGINT, OnInterrupt); }

void ChainSignalHandler(int signal) { Chain(signal, OnSignal); }

bool TakeSignal(int signal) { return chained.at(signal).has_arrived.exchange(false); }

void CatchTermination() {
  struct sigaction action{};
  catching_process = getpid();
  if (sigaction(SIGTERM, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_handler = OnTerminate;
  action.sa_flags = 0;
  sigaction(SIGTERM, &action, nullptr);
}

void AttendToSignals() {
  static int ticks_since_terminated = 0;
  if (terminated && ++ticks_since_terminated > kTicksToTerminate) Die();
  for (int signal = 1; signal < NSIG; ++signal) {
    Chained& one = chained[signal];
    one.ticks = one.has_arrived ? one.ticks + 1 : 0;
    if (one.ticks > kTicksForMainThread) NotifySignal(signal);
  }
}

void DieIfTerminated() {
  if (terminated) Die();
}

void SayWhereStopped(const std::string& where) {
  if (terminated) {
    dprintf(last_words, "smalti: terminated in %s\n", where.c_str());
  } else {
    std::fprintf(stderr, "smalti: interrupted in %s\n", where.c_str());
  }
}

void SetLastWordsFile(int descriptor) { last_words = descriptor; }

}  // namespace smalti::python
