#include "dialect/context.h"

#include "dialect/dialect.h"

using namespace mlir;

namespace smalti {

void registerDialects(DialectRegistry& registry) {
  registry.insert<SmaltiDialect, arith::ArithDialect, math::MathDialect, scf::SCFDialect,
                  vector::VectorDialect>();
}

std::unique_ptr<MLIRContext> makeContext() {
  DialectRegistry registry;
  registerDialects(registry);
  auto context = std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
  context->loadAllAvailableDialects();
  context->printOpOnDiagnostic(false);
  return context;
}

}  // namespace smalti
