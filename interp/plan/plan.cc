#include "interp/plan/plan.h"

#include <utility>

#include "dialect/optimize.h"
#include "dialect/source.h"
#include "interp/ops/scalar.h"
#include "interp/plan/emit.h"

namespace smalti::interp {

std::variant<std::shared_ptr<const Program>, Finding> Plan(std::string_view source,
                                                           std::string_view name) {
  auto parsed = parseKernel(source, name);
  if (auto* error = std::get_if<SourceError>(&parsed)) {
    Finding finding{.message = std::move(error->message)};
    for (const SourceFrame& frame : error->frames) {
      finding.labels.push_back(
          {ToSourceLocation(frame), finding.labels.empty() ? "here" : "called from here"});
    }
    return finding;
  }
  KernelOp kernel = std::get<ParsedKernel>(parsed).kernel;
  Expand(kernel);
  optimize(kernel);

  auto program = std::make_shared<Program>();
  program->signature.name = kernel.getName();
  program->vmem_limit_bytes = kernel.getVmemLimitBytes();
  Builder builder(*program);
  builder.At(kernel);  // The first site is the call site.
  PlanDeclarations(builder, kernel);
  builder.WriteTo(program->body);
  EmitBlock(builder, *kernel.getBody(), {});
  builder.Emit({.run = ops::End});
  if (builder.failure()) return *builder.failure();
  return program;
}

}  // namespace smalti::interp
