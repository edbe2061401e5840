#include "dialect/rules/checker.h"

#include <set>
#include <span>
#include <tuple>

#include "absl/strings/str_replace.h"
#include "dialect/optimize.h"
#include "dialect/rules/description.h"
#include "dialect/rules/names.h"
#include "dialect/source.h"

using namespace mlir;

namespace smalti::rules {
namespace {

std::span<const Rule> allRules() {
  static const auto* const rules = [] {
    auto* all = new std::vector<Rule>;  // XLA's threads may outlive static destructors.
    for (const auto family : {alignmentRules, shapeRules, matmulRules, typeRules, dmaRules})
      llvm::append_range(*all, family());
    return all;
  }();
  return *rules;
}

bool holdsOn(const Rule& rule, const Chip& chip) {
  return chip.generation >= rule.chips.first && chip.generation <= rule.chips.last &&
         (!rule.isForSparseCore || chip.sparse.cores > 0);
}

using RulesByOp = llvm::DenseMap<TypeID, SmallVector<const Rule*>>;

RulesByOp rulesFor(const Chip& chip) {
  RulesByOp rules;
  for (const Rule& rule : allRules()) {
    if (!holdsOn(rule, chip)) continue;
    for (const TypeID op : rule.matcher.ops) rules[op].push_back(&rule);
  }
  return rules;
}

bool isDecomposed(Operation* op) {
  const auto named = dyn_cast<NameLoc>(op->getLoc());
  return named && named.getName().getValue() == StringRef(kDecomposedName);
}

// Stops once `visit` returns false.
void forEachMatch(KernelOp kernel, const Chip& chip,
                  function_ref<bool(const Rule&, Operation*, const Match&)> visit) {
  const RulesByOp rules = rulesFor(chip);
  const bool usesSparseCore = kernel.runsOnSparseCore();
  Divisibility integers;
  const Context context{.chip = chip, .integers = integers};
  kernel->walk<WalkOrder::PreOrder>([&](Operation* op) {
    integers.visit(op);
    const auto candidates = rules.find(op->getName().getTypeID());
    if (candidates == rules.end() || isDecomposed(op)) return WalkResult::advance();
    // What stands outside the code of any kind of core counts as the SparseCore's.
    const bool isOnSparseCore = usesSparseCore && (!op->getParentOfType<SubcoresOp>() ||
                                                   coreTypeOf(op) != CoreType::TensorCore);
    for (const Rule* rule : candidates->second) {
      if (rule->isForSparseCore != isOnSparseCore) continue;
      if (const MaybeMatch match = rule->matcher.match(op, context))
        return visit(*rule, op, *match) ? WalkResult::advance() : WalkResult::interrupt();
    }
    return WalkResult::advance();
  });
}

Violation violationOf(const Rule& rule, Operation* op, const Match& match) {
  std::vector<std::pair<std::string, std::string>> facts;
  facts.reserve(match.facts.size() + 1);
  for (const auto& [name, text] : match.facts)
    facts.emplace_back("{" + std::string(name) + "}", text);
  if (match.ref) facts.emplace_back("{ref}", quotedName(match.ref));
  const auto fill = [&](std::string_view text) {
    return absl::StrReplaceAll(std::string(text), facts);
  };
  return {.rule = &rule,
          .op = op,
          .location = match.location.value_or(op->getLoc()),
          .problem = fill(rule.problem),
          .buffer = match.ref ? describeBuffer(match.ref) : "",
          .message = fill(rule.message),
          .remedy = fill(rule.remedy),
          .unproven = match.unproven,
          .unprovenName = match.unproven ? nameOfIndex(match.unproven, op) : "",
          .multiple = match.multiple};
}

}  // namespace

std::vector<Description> describeRules() {
  std::vector<Description> all;
  for (const Rule& rule : allRules()) {
    all.push_back({rule.name,
                   rule.condition,
                   {},
                   rule.isForSparseCore,
                   rule.confidence == Confidence::kCertain,
                   rule.message,
                   rule.remedy,
                   rule.evidence,
                   rule.lastLibtpu});
    for (const Chip& chip : AllChips()) {
      if (holdsOn(rule, chip)) all.back().chips.push_back(chip.name);
    }
  }
  return all;
}

std::vector<Violation> checkKernel(KernelOp kernel, const Chip& chip) {
  // Most kernels match nothing even as they stand, and optimising takes longer than the rules do.
  bool matches = false;
  forEachMatch(kernel, chip,
               [&](const Rule&, Operation*, const Match&) { return !(matches = true); });
  if (!matches) return {};
  optimize(kernel, /*hoistVectors=*/false);

  std::vector<Violation> violations;
  std::set<std::tuple<const Rule*, std::string, int>> lines;
  forEachMatch(kernel, chip, [&](const Rule& rule, Operation* op, const Match& match) {
    const std::vector<SourceFrame> frames = framesOf(match.location.value_or(op->getLoc()));
    const SourceFrame frame = frames.empty() ? SourceFrame() : frames[0];
    if (!lines.emplace(&rule, frame.file, frame.line).second) return true;
    violations.push_back(violationOf(rule, op, match));
    return true;
  });
  return violations;
}

}  // namespace smalti::rules
