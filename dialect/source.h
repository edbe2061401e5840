// Reads a kernel from untrusted text or bytecode.
#ifndef SMALTI_DIALECT_SOURCE_H_
#define SMALTI_DIALECT_SOURCE_H_

#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "dialect/ops.h"
#include "dialect/source_error.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"

namespace smalti {

// How deep regions may nest in a kernel that parseKernel returns, so that code may recurse on them.
inline constexpr int kMaxNesting = 256;

struct ParsedKernel {
  // Const, because assigning to it would free the context before its module.
  const std::shared_ptr<mlir::MLIRContext> context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  KernelOp kernel;
};

// Parses and verifies a module with exactly one kernel, or gives the first error. `name` stands for
// the source in locations. A byte-order mark and CRLF line ends change nothing.
std::variant<ParsedKernel, SourceError> parseKernel(std::string_view source, std::string_view name);

// The same in a context of the caller's, to which errors go. The module is not verified and may
// hold anything, but its nesting is bounded.
mlir::OwningOpRef<mlir::ModuleOp> parseUnverified(std::string_view source, std::string_view name,
                                                  mlir::MLIRContext* context);

// Verifies the module and gives its one kernel, or emits an error and gives null.
KernelOp verifiedKernel(mlir::ModuleOp module);

// A location's frames, the innermost first, and back.
std::vector<SourceFrame> framesOf(mlir::Location location);
mlir::Location locationOf(llvm::ArrayRef<SourceFrame> frames, mlir::MLIRContext* context);

// The innermost frame as a point, which MLIR's diagnostic handlers can show in its source.
mlir::Location pointOf(llvm::ArrayRef<SourceFrame> frames, mlir::MLIRContext* context);
// Emits the error at that point.
mlir::LogicalResult emitSourceError(const SourceError& error, mlir::MLIRContext* context);

// A scoped handler that records a context's first error, and silences all its diagnostics.
class FirstError {
 public:
  explicit FirstError(mlir::MLIRContext* context);
  SourceError take();

 private:
  std::optional<SourceError> error;
  mlir::ScopedDiagnosticHandler handler;
};

}  // namespace smalti

#endif  // SMALTI_DIALECT_SOURCE_H_
