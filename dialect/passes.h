// The dialect's passes, as MLIR's pass manager and smalti-opt see them. Each wraps a plain
// function, which the planner and the export call directly.
#ifndef SMALTI_DIALECT_PASSES_H_
#define SMALTI_DIALECT_PASSES_H_

#include "dialect/ops.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

namespace smalti {

// A pass on a module's kernel. `Derived` defines getArgument, getDescription and
// `LogicalResult runOnKernel(KernelOp)`. One with options also needs a copy constructor.
template <typename Derived>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as PassWrapper's own are public.
class KernelPass : public mlir::PassWrapper<Derived, mlir::OperationPass<mlir::ModuleOp>> {
  llvm::StringRef getName() const final { return this->getArgument(); }

  void runOnOperation() final {
    for (const KernelOp kernel : this->getOperation().template getOps<KernelOp>()) {
      if (mlir::failed(static_cast<Derived*>(this)->runOnKernel(kernel))) this->signalPassFailure();
    }
  }
};

// Makes each pass a flag of smalti-opt, and a name in --pass-pipeline.
void registerPasses();

// Turns `hoist-vectors` off in each smalti-optimize that does not set it, as an export needs.
void keepVectorsInLoops(mlir::OpPassManager& pipeline);

}  // namespace smalti

#endif  // SMALTI_DIALECT_PASSES_H_
