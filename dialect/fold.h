// Folding of single ops.
#ifndef SMALTI_DIALECT_FOLD_H_
#define SMALTI_DIALECT_FOLD_H_

#include "mlir/IR/OpDefinition.h"

namespace smalti {

// An existing value or a constant that equals the op's one result on both back ends, or null.
//
// Upstream's folders are not used. They do float arithmetic as IEEE does and a TPU does not, make
// ub.poison and other unsupported ops, and turn x * 0 into 0, which hides that x was undefined.
mlir::OpFoldResult foldOp(mlir::Operation* op);

}  // namespace smalti

#endif  // SMALTI_DIALECT_FOLD_H_
