// The part of upstream MLIR that a kernel may use, which is what both back ends implement.
#ifndef SMALTI_DIALECT_SUPPORTED_H_
#define SMALTI_DIALECT_SUPPORTED_H_

#include "dialect/ops.h"

namespace smalti {

// By name, for the import: Mosaic's copies of upstream ops are unregistered.
bool isSupportedUpstreamOp(llvm::StringRef name);

// Checks the kinds of op and the types of values. Runs before the ops' own verifiers.
mlir::LogicalResult verifySupportedOpsAndTypes(KernelOp kernel);

// Checks the attributes of upstream ops. Runs after their verifiers.
mlir::LogicalResult verifySupportedForms(KernelOp kernel);

}  // namespace smalti

#endif  // SMALTI_DIALECT_SUPPORTED_H_
