#include "dialect/passes.h"

#include "dialect/optimize.h"
#include "dialect/rules/checker.h"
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

struct CheckTargetPass : KernelPass<CheckTargetPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckTargetPass)

  CheckTargetPass() = default;
  CheckTargetPass(const CheckTargetPass& other) : KernelPass(other) {}

  StringRef getArgument() const final { return "smalti-check-target"; }
  StringRef getDescription() const final {
    return "Report what the TPU compiler would refuse, by built-in rules";
  }
  void getDependentDialects(DialectRegistry& registry) const final {
    registry.insert<arith::ArithDialect>();
  }

  LogicalResult runOnKernel(KernelOp kernel) {
    const Chip* chip = FindChip(tpu.getValue());
    if (chip == nullptr)
      return emitError(kernel.getLoc()) << "there is no chip named '" << tpu << "'";
    const OwningOpRef<KernelOp> copy = kernel.clone();
    bool isRefused = false;
    for (const rules::Violation& violation : rules::checkKernel(*copy, *chip)) {
      const bool isCertain = violation.rule->confidence == rules::Confidence::kCertain;
      InFlightDiagnostic report =
          isCertain ? emitError(violation.location) : emitWarning(violation.location);
      report << violation.problem << " [" << violation.rule->name << "]";
      if (!violation.message.empty())
        report.attachNote() << "the compiler says: " << violation.message;
      isRefused |= isCertain;
    }
    markAllAnalysesPreserved();
    return failure(isRefused);
  }

  Option<std::string> tpu{*this, "tpu", llvm::cl::init("v6e"), llvm::cl::desc("The chip")};
};

}  // namespace

void registerPasses() {
  PassRegistration<OptimizePass>();
  PassRegistration<CheckTargetPass>();
}

void keepVectorsInLoops(OpPassManager& pipeline) {
  for (Pass& pass : pipeline.getPasses()) {
    auto* optimizer = dyn_cast<OptimizePass>(&pass);
    if (optimizer != nullptr && !optimizer->hoistVectors.hasValue())
      optimizer->hoistVectors = false;
  }
}

}  // namespace smalti
