#include "interp/machine/finding_log.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/diagnostics/acceptance.h"
#include "interp/machine/core.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

Finding* FindingLog::Add(const FindingKey& key, absl::FunctionRef<void(Finding&)> word) {
  if (core_.ignores_waits()) return nullptr;
  if (core_.speculative()) core_.Halt();
  const ProgramPoint step = core_.now();
  Entry*& entry = EntryFor(key);
  if (entry != nullptr) {
    if (!step.IsSameStep(entry->last_step) && entry->repeats++ == 0) entry->first_repeat = step;
    entry->last_step = step;
    return nullptr;
  }
  entry = &entries_.emplace_back();
  entry->last_step = step;
  entry->finding.kind = key.kind;
  entry->finding.kernel = core_.program().signature.name;
  word(entry->finding);
  if (key.kind == FindingKind::kRace && core_.options().compat.races_warn)
    entry->finding.severity = Severity::kWarning;
  if (!core_.speculative()) {
    // The call site's label is added last, but a comment there counts too.
    Finding whole = entry->finding;
    AddCallSite(whole, core_);
    entry->finding.accepted_because = ReasonToAccept(whole, core_.options().accepted).value_or("");
    entry->finding.notes = std::move(whole.notes);
  }
  return &entry->finding;
}

void FindingLog::AddFatal(const FindingKey& key, absl::FunctionRef<void(Finding&)> word) {
  const Finding* added = Add(key, word);
  if (added != nullptr && added->accepted_because.empty()) core_.Halt();
}

void FindingLog::Unsupported(std::string_view what) {
  Add({.kind = FindingKind::kUnsupported, .site = core_.now().site}, [&](Finding& finding) {
    finding.message = absl::StrCat("Smalti cannot run ", std::string(what));
    AddLabel(finding, core_, core_.now(), "here");
  });
  core_.Halt();
}

std::vector<Finding> FindingLog::Take() {
  std::vector<Finding> findings;
  for (Entry& entry : entries_) {
    if (entry.is_withheld) continue;
    Finding& finding = findings.emplace_back(std::move(entry.finding));
    finding.context.insert(finding.context.begin(), DescribeKernel(core_));
    AddCallSite(finding, core_);
    const std::string last = DescribeStep(core_.grid(), entry.last_step);
    if (entry.repeats == 1 && !last.empty()) {
      finding.notes.push_back("this happens again at " + last);
    } else if (entry.repeats > 1 && entry.first_repeat.inner.empty() &&
               entry.last_step.inner.empty()) {
      finding.notes.push_back(absl::StrCat("this happens at ", entry.repeats, " more grid points, ",
                                           GridPoint(core_, entry.first_repeat.step), " to ",
                                           GridPoint(core_, entry.last_step.step)));
    } else if (entry.repeats > 1) {
      finding.notes.push_back(absl::StrCat("this happens ", entry.repeats, " more times",
                                           last.empty() ? "" : ", up to ", last));
    }
  }
  entries_.clear();
  index_.clear();
  return findings;
}

}  // namespace smalti::interp
