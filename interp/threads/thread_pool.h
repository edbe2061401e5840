// The process's worker threads.
#ifndef SMALTI_INTERP_THREADS_THREAD_POOL_H_
#define SMALTI_INTERP_THREADS_THREAD_POOL_H_

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace smalti::interp {

// Runs `work` on this thread and on up to `threads - 1` idle workers, in this thread's float mode,
// and returns when all have. Workers may join late or never, so `work` takes its tasks from a
// shared counter until none is left. If any thread's `work` throws, so does this, at the end.
void RunTogether(int threads, absl::FunctionRef<void()> work);

// Calls `task` with each number below `count`, on up to `threads` threads.
void ParallelFor(int threads, int64_t count, absl::FunctionRef<void(int64_t)> task);

// Calls `task(begin, end)` for equal shares of `count` items, which move `bytes` in all. Short work
// is one share.
void ShareRange(int threads, int64_t count, int64_t bytes,
                absl::FunctionRef<void(int64_t, int64_t)> task);
// How many shares that would make, for a large `count`.
inline int64_t SharesFor(int threads, int64_t bytes) {
  // Several times as long as it takes to hand work to a waiting thread.
  constexpr int64_t kLeastBytesPerThread = 1 << 17;
  return std::clamp<int64_t>(bytes / kLeastBytesPerThread, 1, std::max(threads, 1));
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_THREADS_THREAD_POOL_H_
