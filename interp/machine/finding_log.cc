#include "interp/machine/finding_log.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "interp/diagnostics/acceptance.h"
#include "interp/machine/core.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

bool IsStandingError(const Finding& finding) {
  return finding.severity == Severity::kError && finding.accepted_because.empty();
}

// One wrong slot or missing wait makes every access to a buffer race, and all that a DMA touches.
bool HaveOneCause(const FindingKey& a, const FindingKey& b) {
  return a.kind == FindingKind::kRace && b.kind == FindingKind::kRace &&
         (a.subject == b.subject || (a.other_site != kCallSite && a.other_site == b.other_site));
}

bool Cites(const Finding& finding, const SourceLocation& at) {
  return std::ranges::any_of(finding.labels, [&](const Label& label) {
    return label.location.line == at.line && label.location.file == at.file;
  });
}

// The line of the innermost pipeline that is running, since JAX's frames for its body end there.
void AddPipeline(Finding& finding, Core& core) {
  for (int i = static_cast<int>(core.program().locals.size()) - 1; i >= 0; --i) {
    const Buffer& window = core.local(i);
    const std::vector<SourceLocation>& frames = core.program().sites[window.spec->site];
    if (window.spec->pipeline == PipelineRole::kNone || !window.storage || frames.empty()) continue;
    if (!Cites(finding, frames[0])) finding.labels.push_back({frames[0], "in this pipeline"});
    return;
  }
}

// Adds the lines that `first` does not cite yet.
void AddLines(Finding& first, const Finding& later) {
  for (const Label& label : later.labels) {
    if (!Cites(first, label.location))
      first.labels.push_back({label.location, "likewise, " + label.text});
  }
}

void Absorb(Finding& first, const Finding& later) {
  AddLines(first, later);
  const std::string note = "also, " + later.message;
  if (later.message != first.message && std::ranges::count(first.notes, note) == 0)
    first.notes.push_back(note);
}

}  // namespace

Finding* FindingLog::Add(const FindingKey& key, absl::FunctionRef<void(Finding&)> word) {
  Finding* added = AddWithheld(key, word);
  return added != nullptr ? &Release(key) : nullptr;
}

Finding& FindingLog::Release(const FindingKey& key) {
  Entry& entry = *EntryFor(key);
  if (std::exchange(entry.is_withheld, false) && IsStandingError(entry.finding) &&
      !core_.speculative())
    core_.breakpoints().OnError(core_, entry.finding);
  return entry.finding;
}

Finding* FindingLog::AddWithheld(const FindingKey& key, absl::FunctionRef<void(Finding&)> word) {
  if (core_.ignores_waits()) return nullptr;
  // An accepted race marks no data, so it cannot affect another core.
  const bool may_be_accepted =
      !core_.speculative() || (key.kind == FindingKind::kRace && core_.runs_whole_subcore());
  if (!may_be_accepted) core_.Halt();
  const ProgramPoint step = core_.now();
  Entry*& entry = EntryFor(key);
  if (entry != nullptr) {
    if (!step.IsSameStep(entry->last_step) && entry->repeats++ == 0) entry->first_repeat = step;
    entry->last_step = step;
    return nullptr;
  }
  entry = &entries_.emplace_back();
  entry->key = key;
  entry->last_step = step;
  entry->finding.kind = key.kind;
  entry->finding.kernel = core_.program().signature.name;
  word(entry->finding);
  AddPipeline(entry->finding, core_);
  if (key.kind == FindingKind::kRace && core_.options().compat.races_warn)
    entry->finding.severity = Severity::kWarning;
  if (may_be_accepted) {
    // The call site's label is added last, but a comment there counts too.
    Finding whole = entry->finding;
    AddCallSite(whole, core_);
    entry->finding.accepted_because = ReasonToAccept(whole, core_.options().accepted).value_or("");
    entry->finding.notes = std::move(whole.notes);
  }
  if (core_.speculative() && entry->finding.accepted_because.empty()) core_.Halt();
  return &entry->finding;
}

bool FindingLog::AddFatal(const FindingKey& key, absl::FunctionRef<void(Finding&)> word) {
  const Finding* added = Add(key, word);
  const bool stands = added != nullptr && added->accepted_because.empty();
  if (stands && !core_.options().runs_past_errors) core_.Halt();
  return stands;
}

void FindingLog::Unsupported(std::string_view what) {
  Add({.kind = FindingKind::kUnsupported, .site = core_.now().site}, [&](Finding& finding) {
    finding.message = absl::StrCat("Smalti cannot run ", std::string(what));
    AddLabel(finding, core_, core_.now(), "here");
  });
  core_.Halt();
}

FindingLog::Entries FindingLog::TakeEntries() {
  index_.clear();
  return std::exchange(entries_, {});
}

void FindingLog::Append(Entries entries) {
  for (Entry& entry : entries) {
    Entry& added = entries_.emplace_back(std::move(entry));
    EntryFor(added.key) = &added;
  }
}

void FindingLog::MergeUnfilledOutputs() {
  Entry* first = nullptr;
  std::vector<const BufferSpec*> outputs;
  for (Entry& entry : entries_) {
    if (!entry.key.is_unfilled_output || !entry.finding.accepted_because.empty()) continue;
    const auto* output = static_cast<const BufferSpec*>(entry.key.subject);
    const bool is_new = std::ranges::count(outputs, output) == 0;
    if (is_new) outputs.push_back(output);
    if (first == nullptr) {
      first = &entry;
      continue;
    }
    entry.is_withheld = true;
    AddLines(first->finding, entry.finding);
    // Its first line of context counts the elements.
    if (is_new || outputs.size() == 1)
      first->finding.notes.push_back("also, " + entry.finding.context[0]);
  }
  if (outputs.size() < 2) return;
  first->finding.message = "undefined data reaches the outputs " +
                           absl::StrJoin(outputs, ", ", [](std::string* text, const auto* output) {
                             *text += Quoted(*output);
                           });
}

std::vector<Finding> FindingLog::Take() {
  MergeUnfilledOutputs();
  const auto stands = [](const Entry& entry) {
    return !entry.is_withheld && IsStandingError(entry.finding);
  };
  for (auto later = entries_.begin(); later != entries_.end(); ++later) {
    const auto first = std::find_if(entries_.begin(), later, [&](const Entry& entry) {
      return stands(entry) && HaveOneCause(entry.key, later->key);
    });
    if (first == later || !stands(*later)) continue;
    Absorb(first->finding, later->finding);
    later->is_withheld = true;
  }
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
