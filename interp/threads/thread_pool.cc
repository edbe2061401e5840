#include "interp/threads/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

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

std::exception_ptr FailureOf(absl::FunctionRef<void()> work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

class Workers {
 public:
  void Run(int threads, absl::FunctionRef<void()> work) {
    std::unique_lock lock(mutex_);
    if (work_ != nullptr) {  // Another kernel has the workers.
      lock.unlock();
      return work();
    }
    while (started_ < threads - 1 && TryStart()) ++started_;
    work_ = &work;
    flush_ = FloatMode::Flushing();
    vacancies_ = threads - 1;
    lock.unlock();
    posted_.notify_all();

    const std::exception_ptr failure = FailureOf(work);

    lock.lock();
    if (failure) failure_ = failure;
    vacancies_ = 0;
    lock.unlock();
    SpinBriefly([&] { return busy_ == 0; });
    lock.lock();
    finished_.wait(lock, [&] { return busy_ == 0; });
    work_ = nullptr;
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  // A process that is short of memory or of threads makes do with fewer.
  bool TryStart() {
    try {
      std::thread([this] { Serve(); }).detach();
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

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
      std::exception_ptr failure = FailureOf(work);
      lock.lock();
      if (failure) failure_ = std::move(failure);
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  const absl::FunctionRef<void()>* work_ = nullptr;
  std::exception_ptr failure_;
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

void ParallelFor(int threads, int64_t count, absl::FunctionRef<void(int64_t)> task) {
  if (threads <= 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<int64_t> next = 0;
  RunTogether(static_cast<int>(std::min<int64_t>(threads, count)), [&] {
    for (int64_t i = next++; i < count; i = next++) task(i);
  });
}

void ShareRange(int threads, int64_t count, int64_t bytes,
                absl::FunctionRef<void(int64_t, int64_t)> task) {
  const int64_t shares = std::min(SharesFor(threads, bytes), count);
  ParallelFor(threads, shares,
              [&](int64_t i) { task(count * i / shares, count * (i + 1) / shares); });
}

}  // namespace smalti::interp
