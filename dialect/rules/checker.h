// Says whether the TPU compiler would refuse a kernel, by a table of rules.
#ifndef SMALTI_DIALECT_RULES_CHECKER_H_
#define SMALTI_DIALECT_RULES_CHECKER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "dialect/ops.h"
#include "dialect/rules/rule.h"
#include "target/chips.h"

namespace smalti::rules {

// A rule that applies, with its texts filled in.
struct Violation {
  const Rule* rule;
  mlir::Operation* op;
  mlir::Location location;
  std::string problem;
  std::string buffer;  // What the ref is, if it is about one.
  std::string message;
  std::string remedy;
  // As in Match.
  mlir::Value unproven;
  std::string unprovenName;
  int64_t multiple;
};

// One for each rule and source line. The compiler judges a kernel after it has folded constants and
// erased dead code, so this may optimise the kernel.
std::vector<Violation> checkKernel(KernelOp kernel, const Chip& chip);

}  // namespace smalti::rules

#endif  // SMALTI_DIALECT_RULES_CHECKER_H_
