#include "interp/simd/float_mode.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace smalti::interp {

namespace {

#ifdef __x86_64__

constexpr uint64_t kDefault = 0x1F80;            // Every exception is masked.
constexpr uint64_t kFlush = 0x8040;              // Results, and operands.
constexpr uint64_t kModeBits = ~uint64_t{0x3F};  // The others record exceptions.

uint64_t GetControl() { return _mm_getcsr(); }
void SetControl(uint64_t control) { _mm_setcsr(control); }

#elif defined(__aarch64__)

constexpr uint64_t kDefault = 0;
constexpr uint64_t kFlush = 1 << 24;
constexpr uint64_t kModeBits = ~uint64_t{0};

uint64_t GetControl() {
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}
void SetControl(uint64_t control) { asm volatile("msr fpcr, %0" : : "r"(control)); }

#else
#error "Smalti runs on x86-64 and AArch64."
#endif

}  // namespace

// Writing the register stalls the CPU, so it is left alone if it is right already.
FloatMode::FloatMode(bool flush_subnormals) : saved_(GetControl() & kModeBits) {
  const uint64_t mode = flush_subnormals ? kDefault | kFlush : kDefault;
  has_changed_ = mode != saved_;
  if (has_changed_) SetControl(mode);
}

FloatMode::~FloatMode() {
  if (has_changed_) SetControl(saved_);
}

bool FloatMode::Flushing() { return (GetControl() & kFlush) != 0; }

}  // namespace smalti::interp
