// Sets MLIR up for kernels.
#ifndef SMALTI_DIALECT_CONTEXT_H_
#define SMALTI_DIALECT_CONTEXT_H_

#include <memory>

namespace mlir {
class DialectRegistry;
class MLIRContext;
}  // namespace mlir

namespace smalti {

// smalti, arith, math, scf and vector.
void registerDialects(mlir::DialectRegistry& registry);

// A single-threaded context with those dialects loaded.
std::unique_ptr<mlir::MLIRContext> makeContext();

}  // namespace smalti

#endif  // SMALTI_DIALECT_CONTEXT_H_
