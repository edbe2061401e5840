// The most that one core can multiply and add, to compare the kernels with.
#ifndef SMALTI_BENCH_MATMUL_PEAK_H_
#define SMALTI_BENCH_MATMUL_PEAK_H_

#include <ctime>
#include <string_view>

namespace smalti::bench {

inline double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Operations a second of the f32 FMA that a path uses, or of its bf16 instruction if `bf16` and it
// has one. Zero for a path with neither. Takes about a millisecond.
double MeasurePeak(std::string_view path, bool bf16);

}  // namespace smalti::bench

#endif  // SMALTI_BENCH_MATMUL_PEAK_H_
