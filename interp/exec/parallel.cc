#include "interp/exec/parallel.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "interp/simd/float_mode.h"

namespace smalti::interp {

namespace {

// A kernel's matmuls follow one another more quickly than a sleeping thread wakes, which general
// thread pools do not allow for.
template <typename Ready>
void SpinBriefly(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!ready() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
}

class Workers {
 public:
  void Run(int threads, absl::FunctionRef<void()> work) {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) {  // Another kernel has the workers.
      lock.unlock();
      return work();
    }
    for (; started_ < threads - 1; ++started_) std::thread([this] { Serve(); }).detach();
    work_ = &work;
    flush_ = FloatMode::Flushing();
    vacancies_ = threads - 1;
    lock.unlock();
    posted_.notify_all();

    work();

    lock.lock();
    vacancies_ = 0;
    lock.unlock();
    SpinBriefly([&] { return busy_ == 0; });
    lock.lock();
    finished_.wait(lock, [&] { return busy_ == 0; });
    work_ = nullptr;
  }

 private:
  [[noreturn]] void Serve() {
    for (;;) {
      SpinBriefly([&] { return vacancies_ > 0; });
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return vacancies_ > 0; });
      --vacancies_;
      ++busy_;
      const FloatMode mode(flush_);
      const absl::FunctionRef<void()> work = *work_;
      lock.unlock();
      work();
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const absl::FunctionRef<void()>* work_ = nullptr;
  bool flush_ = false;
  int started_ = 0;
  // Changed only under the mutex; atomic so that spinning threads may look.
  std::atomic<int> vacancies_ = 0;
  std::atomic<int> busy_ = 0;
};

}  // namespace

void RunTogether(int threads, absl::FunctionRef<void()> work) {
  if (threads <= 1) return work();
  static auto* const workers = new Workers;  // Never destroyed: its threads outlive main.
  workers->Run(threads, work);
}

}  // namespace smalti::interp
