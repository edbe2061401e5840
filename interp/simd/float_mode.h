// Whether this thread's arithmetic flushes subnormals to zero, as a TPU's does.
#ifndef SMALTI_INTERP_SIMD_FLOAT_MODE_H_
#define SMALTI_INTERP_SIMD_FLOAT_MODE_H_

#include <cstdint>

namespace smalti::interp {

// Sets the mode for a scope, with rounding to nearest even and no traps.
class FloatMode {
 public:
  explicit FloatMode(bool flush_subnormals);
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode();

  static bool Flushing();

 private:
  uint64_t saved_;
  bool has_changed_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_SIMD_FLOAT_MODE_H_
