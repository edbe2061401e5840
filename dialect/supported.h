// The part of upstream MLIR that a kernel may use, which is what both back ends implement.
#ifndef SMALTI_DIALECT_SUPPORTED_H_
#define SMALTI_DIALECT_SUPPORTED_H_

#include "dialect/ops.h"

namespace smalti {

bool isSupportedUpstreamOp(llvm::StringRef name);

// Checks the names of ops and the types of values. Runs before the ops' own verifiers.
mlir::LogicalResult verifySupportedOpsAndTypes(KernelOp kernel);

// Checks the attributes of upstream ops. Runs after their verifiers.
mlir::LogicalResult verifySupportedForms(KernelOp kernel);

}  // namespace smalti

#endif  // SMALTI_DIALECT_SUPPORTED_H_
