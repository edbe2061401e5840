// What can be proved of a kernel's scalar integers. It proves all that Mosaic's
// `isGuaranteedDivisible` does and more, so that a difference is a miss and not a false alarm.
#ifndef SMALTI_DIALECT_RULES_DIVISIBILITY_H_
#define SMALTI_DIALECT_RULES_DIVISIBILITY_H_

#include <cstdint>
#include <optional>

#include "dialect/ops.h"
#include "llvm/ADT/DenseMap.h"

namespace smalti::rules {

// The integers `remainder + k * modulus`. With a modulus of 0 that is one integer.
struct Congruence {
  int64_t modulus = 1;
  int64_t remainder = 0;

  static Congruence exactly(int64_t value) { return {.modulus = 0, .remainder = value}; }

  std::optional<int64_t> constant() const {
    return modulus == 0 ? std::optional(remainder) : std::nullopt;
  }
  bool isMultipleOf(int64_t divisor) const {
    return modulus % divisor == 0 && remainder % divisor == 0;
  }
  // Whether no promise could make it one.
  bool isNeverMultipleOf(int64_t divisor) const {
    return modulus % divisor == 0 && remainder % divisor != 0;
  }
};

class Divisibility {
 public:
  // Ops must come after those that define their operands, and before the ops in their regions.
  void visit(mlir::Operation* op);

  Congruence of(mlir::Value value) const;

 private:
  Congruence ofResult(mlir::Operation* op) const;
  void set(mlir::Value value, Congruence congruence);

  llvm::DenseMap<mlir::Value, Congruence> known;
};

}  // namespace smalti::rules

#endif  // SMALTI_DIALECT_RULES_DIVISIBILITY_H_
