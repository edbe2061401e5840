// Rules on types that several verifiers share.
#ifndef SMALTI_DIALECT_TYPES_H_
#define SMALTI_DIALECT_TYPES_H_

#include "dialect/ops.h"

namespace smalti {

// Whether both back ends have this scalar type.
bool isSupportedScalar(mlir::Type type);

// Checks the limits of ops.h. Dynamic sizes pass.
mlir::LogicalResult verifyShape(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                                llvm::ArrayRef<int64_t> shape, int64_t maxElements);

// Whether the shapes hold the same bits, when narrow elements pack along rows.
bool isRowBitcast(llvm::ArrayRef<int64_t> from, mlir::Type fromElement, llvm::ArrayRef<int64_t> to,
                  mlir::Type toElement);

}  // namespace smalti

#endif  // SMALTI_DIALECT_TYPES_H_
