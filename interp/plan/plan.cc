#include "interp/plan/plan.h"

#include <utility>

#include "dialect/optimize.h"
#include "dialect/source.h"
#include "interp/ops/scalar.h"
#include "interp/plan/cost/dry_run.h"
#include "interp/plan/cost/segments.h"
#include "interp/plan/coverage.h"
#include "interp/plan/emit.h"
#include "interp/plan/liveness.h"
#include "interp/plan/refusals.h"
#include "interp/plan/vectorization.h"

namespace smalti::interp {

namespace {

Finding FindingOf(SourceError error) {
  Finding finding{.message = std::move(error.message)};
  for (const SourceFrame& frame : error.frames) {
    finding.labels.push_back(
        {ToSourceLocation(frame), finding.labels.empty() ? "here" : "called from here"});
  }
  return finding;
}

// As the export does, so that the segments are those of the TPU compiler's input.
void OptimizeForTpu(KernelOp kernel) { optimize(kernel, /*hoistVectors=*/false); }

}  // namespace

Planned Plan(std::string_view source, std::string_view name, const PlanOptions& options) {
  auto parsed = parseKernel(source, name);
  if (auto* error = std::get_if<SourceError>(&parsed)) return FindingOf(std::move(*error));
  KernelOp kernel = std::get<ParsedKernel>(parsed).kernel;
  auto program = std::make_shared<Program>();
  program->signature.name = kernel.getName();
  program->vmem_limit_bytes = kernel.getVmemLimitBytes();
  Builder builder(*program, options);
  builder.At(kernel);  // The first site is the call site.
  // A dry run leaves the rules and the live values to the whole kernel.
  const Chip* chip = options.dry ? nullptr : options.chip;
  if (chip != nullptr) program->refusals = FindRefusals(kernel, *chip);
  if (options.counts_blocks) MarkBlocks(builder, kernel);
  if (options.figures != nullptr) {
    OptimizeForTpu(kernel);
    program->segments = CutIntoSegments(kernel, *options.figures,
                                        [&](mlir::Location at) { return builder.SiteOf(at); });
  }
  NotePromises(builder, kernel);
  Expand(kernel);
  if (options.dry) {
    Planned whole = Plan(source, name, {.chip = options.chip});
    if (std::holds_alternative<Finding>(whole)) return whole;
    program->whole = std::get<0>(std::move(whole));
    StripForDryRun(kernel);
  }
  if (!builder.debugging()) optimize(kernel);
  if (chip != nullptr) program->live_values = FindLiveValues(builder, kernel, *chip);
  NoteAddressing(kernel);
  // The timing model counts the ops that a TPU runs.
  if (builder.fuses() && options.figures == nullptr) {
    const bool has_bypassed = BypassOps(kernel);
    const bool has_sunk = SinkTransposes(kernel);
    if (SinkBroadcasts(kernel) || has_sunk) {
      optimize(kernel);
    } else if (has_bypassed) {
      tidy(kernel);
    }
    RerollLoops(kernel);
    ExtendChains(kernel);
    VectorizeLoops(kernel);
    MarkRepeats(kernel);
  }

  builder.At(kernel);
  PlanDeclarations(builder, kernel);
  builder.WriteTo(program->body);
  EmitBlock(builder, *kernel.getBody(), {});
  builder.Emit({.run = ops::End});
  if (builder.failure()) return *builder.failure();
  return program;
}

std::optional<Label> MistakeIn(std::string_view source, std::string_view name) {
  const auto parsed = parseKernel(source, name);
  const auto* error = std::get_if<SourceError>(&parsed);
  if (error == nullptr) return std::nullopt;
  return Label{error->frames.empty() ? SourceLocation{.file = std::string(name)}
                                     : ToSourceLocation(error->frames.front()),
               "error: " + error->message};
}

std::variant<std::string, Finding> LabelSegments(std::string_view source, std::string_view name) {
  auto parsed = parseKernel(source, name);
  if (auto* error = std::get_if<SourceError>(&parsed)) return FindingOf(std::move(*error));
  ParsedKernel& read = std::get<ParsedKernel>(parsed);
  OptimizeForTpu(read.kernel);
  LocateBySegment(read.kernel);
  std::string text;
  llvm::raw_string_ostream stream(text);
  read.module->print(stream, mlir::OpPrintingFlags().enableDebugInfo().assumeVerified());
  return text;
}

}  // namespace smalti::interp
