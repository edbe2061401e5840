#include "interp/plan/refusals.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "dialect/rules/checker.h"
#include "dialect/source.h"
#include "interp/plan/builder.h"

namespace smalti::interp {

namespace {

constexpr llvm::StringLiteral kRefusalAttrName = "smalti.refusal";

void AddPlaces(Finding& finding, mlir::Location refused, KernelOp kernel) {
  constexpr size_t kMostFrames = 4;
  const auto add = [&](const SourceFrame& frame, const char* text) {
    const bool shown = std::ranges::any_of(finding.labels, [&](const Label& label) {
      return label.location.line == frame.line && label.location.file == frame.file;
    });
    if (!shown) finding.labels.push_back({ToSourceLocation(frame), text});
  };
  const std::vector<SourceFrame> frames =
      refused == kernel.getLoc() ? std::vector<SourceFrame>() : framesOf(refused);
  for (const SourceFrame& frame : llvm::ArrayRef(frames).take_front(kMostFrames))
    add(frame, finding.labels.empty() ? "refused here" : "called from here");
  if (const std::vector<SourceFrame> call = framesOf(kernel.getLoc()); !call.empty())
    add(call[0], "the kernel is called here");
}

Finding FindingOf(const rules::Violation& violation, KernelOp kernel, const Chip& chip) {
  const rules::Rule& rule = *violation.rule;
  const bool certain = rule.confidence == rules::Confidence::kCertain;
  Finding finding{.kind = FindingKind::kTargetRefusal,
                  .severity = certain ? Severity::kError : Severity::kWarning,
                  .kernel = kernel.getName().str(),
                  .message = absl::StrCat("the compiler for TPU ", std::string(chip.name),
                                          certain ? " would" : " may",
                                          " refuse this kernel: ", violation.problem),
                  .help = violation.remedy};
  finding.context.push_back(absl::StrCat("in kernel `", finding.kernel, "`"));
  if (!violation.buffer.empty()) finding.context.push_back(violation.buffer);
  AddPlaces(finding, violation.location, kernel);
  if (!violation.message.empty())
    finding.notes.push_back("the compiler's words are: " + violation.message);
  finding.notes.push_back(absl::StrCat(
      "this is Smalti's rule `", std::string(rule.name), "`, which is ",
      certain ? "certain" : "probable",
      rule.lastLibtpu.empty()
          ? ""
          : absl::StrCat(", and was last seen with libtpu ", std::string(rule.lastLibtpu))));
  return finding;
}

}  // namespace

std::vector<Refusal> FindRefusals(KernelOp kernel, const Chip& chip) {
  std::vector<Refusal> refusals;
  for (const rules::Violation& violation : rules::checkKernel(kernel, chip)) {
    Refusal& refusal = refusals.emplace_back(Refusal{.finding = FindingOf(violation, kernel, chip),
                                                     .rule = std::string(violation.rule->name),
                                                     .cites_op = violation.rule->citesOp,
                                                     .index_name = violation.unprovenName});
    if (!violation.unproven) continue;
    refusal.index_values = std::make_shared<IndexValues>(violation.multiple);
    mlir::OpBuilder builder(violation.op);
    TraceValueOp::create(builder, violation.op->getLoc(), "", violation.unproven)
        ->setAttr(kRefusalAttrName, builder.getIndexAttr(std::ssize(refusals) - 1));
  }
  return refusals;
}

std::optional<size_t> RefusalWatchedBy(mlir::Operation* op) {
  if (!mlir::isa<TraceValueOp>(op)) return std::nullopt;
  const auto number = op->getAttrOfType<mlir::IntegerAttr>(kRefusalAttrName);
  return number ? std::optional<size_t>(number.getInt()) : std::nullopt;
}

}  // namespace smalti::interp
