// Refs, types and indices in the author's terms.
#ifndef SMALTI_DIALECT_RULES_NAMES_H_
#define SMALTI_DIALECT_RULES_NAMES_H_

#include <string>

#include "dialect/ops.h"

namespace smalti::rules {

// bf16[16, 128] for a vector or a ref, and bf16 for a scalar.
std::string spell(mlir::Type type);
std::string spellElement(mlir::Type type);

// Of the buffer under a view: `x_hbm`
std::string quotedName(mlir::Value ref);
// `x_hbm` is f32[32, 384] in HBM
std::string describeBuffer(mlir::Value ref);

// The variable or expression that gave `user` an index, from the source file. Empty if it is
// unknown.
std::string nameOfIndex(mlir::Value index, mlir::Operation* user);

}  // namespace smalti::rules

#endif  // SMALTI_DIALECT_RULES_NAMES_H_
