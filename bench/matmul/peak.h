// The most that one core can multiply and add, to compare the kernels with.
#ifndef SMALTI_BENCH_MATMUL_PEAK_H_
#define SMALTI_BENCH_MATMUL_PEAK_H_

#include <ctime>
#include <string_view>

#include "interp/base/element_type.h"

namespace smalti::bench {

inline double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Operations a second of the instructions with which a path multiplies and adds f32, bf16 or i8.
// Zero for a path that is not x86's. Takes about a millisecond.
double MeasurePeak(std::string_view path, interp::ElementType type);

}  // namespace smalti::bench

#endif  // SMALTI_BENCH_MATMUL_PEAK_H_
