// The process's worker threads.
#ifndef SMALTI_INTERP_THREADS_THREAD_POOL_H_
#define SMALTI_INTERP_THREADS_THREAD_POOL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace smalti::interp {

// Runs `work` on this thread and on up to `threads - 1` idle workers, in this thread's float mode,
// and returns when all have. Workers may join late or never, so `work` takes its tasks from a
// shared counter until none is left. If any thread's `work` throws, so does this, at the end.
void RunTogether(int threads, absl::FunctionRef<void()> work);

// Calls `task` with each number below `count`, on up to `threads` threads.
void ParallelFor(int threads, int64_t count, absl::FunctionRef<void(int64_t)> task);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_THREADS_THREAD_POOL_H_
