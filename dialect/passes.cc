#include "dialect/passes.h"

#include "dialect/optimize.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace smalti {
namespace {

struct OptimizePass : KernelPass<OptimizePass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OptimizePass)

  OptimizePass() = default;
  // The pass manager copies the options' values itself.
  OptimizePass(const OptimizePass& other) : KernelPass(other) {}

  StringRef getArgument() const final { return "smalti-optimize"; }
  StringRef getDescription() const final {
    return "Fold, merge common subexpressions, hoist invariants and erase dead code";
  }
  void getDependentDialects(DialectRegistry& registry) const final {
    registry.insert<arith::ArithDialect>();
  }

  LogicalResult runOnKernel(KernelOp kernel) {
    optimize(kernel, hoistVectors);
    return success();
  }

  Option<bool> hoistVectors{*this, "hoist-vectors", llvm::cl::init(true),
                            llvm::cl::desc("Hoist vectors too, which on a TPU costs VMEM")};
};

}  // namespace

void registerPasses() { PassRegistration<OptimizePass>(); }

void keepVectorsInLoops(OpPassManager& pipeline) {
  for (Pass& pass : pipeline.getPasses()) {
    auto* optimizer = dyn_cast<OptimizePass>(&pass);
    if (optimizer != nullptr && !optimizer->hoistVectors.hasValue())
      optimizer->hoistVectors = false;
  }
}

}  // namespace smalti
