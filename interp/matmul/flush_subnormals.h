// The thread's floating-point mode.
#ifndef SMALTI_INTERP_MATMUL_FLUSH_SUBNORMALS_H_
#define SMALTI_INTERP_MATMUL_FLUSH_SUBNORMALS_H_

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace smalti::interp::matmul {

// While it lives, arithmetic on this thread treats subnormal operands and results as zero.
class FlushSubnormals {
 public:
  // Writing the mode stalls the CPU, so it is left alone if it is right already.
  explicit FlushSubnormals(bool enable) : added_(enable ? kFlushBits & ~Mode() : 0) {
    if (added_ != 0) SetMode(Mode() | added_);
  }
  ~FlushSubnormals() {
    if (added_ != 0) SetMode(Mode() & ~added_);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#ifdef __x86_64__
  static constexpr uint64_t kFlushBits = 0x8040;  // MXCSR's FTZ and DAZ.
  static uint64_t Mode() { return _mm_getcsr(); }
  static void SetMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;  // FPCR's FZ.
  static uint64_t Mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "Smalti runs on x86-64 and aarch64."
#endif

  uint64_t added_;
};

}  // namespace smalti::interp::matmul

#endif  // SMALTI_INTERP_MATMUL_FLUSH_SUBNORMALS_H_
