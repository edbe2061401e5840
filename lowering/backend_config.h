// Between a custom call's settings and a kernel's attributes.
#ifndef SMALTI_LOWERING_BACKEND_CONFIG_H_
#define SMALTI_LOWERING_BACKEND_CONFIG_H_

#include <optional>

#include "dialect/ops.h"
#include "lowering/custom_call.h"

namespace smalti::mosaic {

struct CallSettings {
  mlir::NamedAttrList kernelAttributes;
  // Where the call pins each array.
  llvm::SmallVector<std::optional<MemorySpace>> operandSpaces;
  llvm::SmallVector<std::optional<MemorySpace>> resultSpaces;
};

// Errors go to `callSite`.
mlir::FailureOr<CallSettings> importSettings(const CustomCall& call, mlir::Location callSite);

// The config has no `body` if `bytecode` is empty.
mlir::FailureOr<CustomCall> exportCall(KernelOp kernel, llvm::StringRef bytecode, int version);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_BACKEND_CONFIG_H_
