// Masks leave whole runs of zeros in a left operand: above a causal diagonal, past a sequence's
// end, or in another group's rows. Against finite numbers, such a run's first round has its sum.
#ifndef SMALTI_INTERP_MATMUL_ZERO_RUNS_H_
#define SMALTI_INTERP_MATMUL_ZERO_RUNS_H_

#include <cstdint>
#include <optional>

#include "interp/matmul/kernels.h"

namespace smalti::interp::matmul {

// For strips of floats that share one packed right operand.
class ZeroRunSkipper {
 public:
  explicit ZeroRunSkipper(const Arithmetic& arithmetic) : arithmetic_(arithmetic) {}

  // Gives the bits of the arithmetic's own `multiply`.
  void Multiply(const Strip& strip);

 private:
  bool IsZeroRun(const Strip& strip, int64_t first_word) const;
  bool IsRhsFinite(const Strip& strip);

  const Arithmetic& arithmetic_;
  std::optional<bool> is_rhs_finite_;
};

}  // namespace smalti::interp::matmul

#endif  // SMALTI_INTERP_MATMUL_ZERO_RUNS_H_
