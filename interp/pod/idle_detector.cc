#include "interp/pod/idle_detector.h"

#include <atomic>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <string>

namespace smalti::interp {

namespace {

using namespace std::chrono_literals;

constexpr auto kSampleLength = 8ms;
constexpr int kSamplesForIdle = 3;
constexpr double kBusyShare = 0.05;
// A thread of the program's own may keep the process busy for ever.
constexpr double kMostSeconds = 5;

std::atomic<int> open_host_work = 0;

std::chrono::duration<double> TimeOf(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// On a loaded machine, a thread may have work and get no time. Only Linux tells.
bool IsAnotherThreadReady() {
  int ready = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end;
       !error && task != end; task.increment(error)) {
    std::string status;
    std::getline(std::ifstream(task->path() / "stat"), status);
    const size_t name_end = status.rfind(") ");
    if (name_end == std::string::npos) continue;
    if (const char state = status[name_end + 2]; state == 'R' || state == 'D') ++ready;
  }
  return ready > 1;
}

}  // namespace

void BeginHostWork() { ++open_host_work; }
void EndHostWork() { --open_host_work; }

void IdleDetector::Restart() {
  *this = {};
  began_ = std::chrono::steady_clock::now();
  sampled_ = began_;
  saw_host_work_ = began_;
}

void IdleDetector::Sample() {
  const Time now = std::chrono::steady_clock::now();
  if (open_host_work > 0) {
    saw_host_work_ = now;
    idle_ = 0s;
    idle_samples_ = 0;
    is_idle_ = false;
    return;
  }
  const Seconds length = now - sampled_;
  if (length < kSampleLength && others_time_ >= 0s) return;
  const Seconds others_time = TimeOf(CLOCK_PROCESS_CPUTIME_ID) - TimeOf(CLOCK_THREAD_CPUTIME_ID);
  const bool was_idle = others_time_ >= 0s && others_time - others_time_ < length * kBusyShare;
  sampled_ = now;
  others_time_ = others_time;
  idle_samples_ = was_idle ? idle_samples_ + 1 : 0;
  if (idle_samples_ == kSamplesForIdle && IsAnotherThreadReady()) idle_samples_ = 0;
  is_idle_ = idle_samples_ >= kSamplesForIdle;
  if (is_idle_) idle_ += std::min<Seconds>(length, 2 * kSampleLength);
}

double IdleDetector::seconds() const {
  return Seconds(std::chrono::steady_clock::now() - began_).count();
}

bool IdleDetector::should_give_up() const {
  return is_idle_ ||
         Seconds(std::chrono::steady_clock::now() - saw_host_work_).count() > kMostSeconds;
}

}  // namespace smalti::interp
