#include "interp/checks/racy_data.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

bool IsOf(Taint taint, Taint origin) { return OriginOf(taint) == OriginOf(origin); }

constexpr const char* kEqualBytesNote =
    "with these inputs both write the same bytes, so their order does not matter";

std::vector<Taint> TaintsAt(const Buffer& buffer, const DenseRuns& runs) {
  std::vector<Taint> taints;
  for (const DenseRun& run : runs) {
    taints.resize(taints.size() + run.count);
    buffer.shadow.Read(run.offset, run.count, std::span(taints).last(run.count).data());
  }
  return taints;
}

void SetTaintsAt(Buffer& buffer, const DenseRuns& runs, const std::vector<Taint>& taints) {
  const Taint* next = taints.data();
  for (const DenseRun& run : runs)
    buffer.shadow.Write(run.offset, run.count, std::exchange(next, next + run.count));
}

// A buffer that DMAs or other cores reach is dense.
std::vector<std::byte> BytesAt(const Buffer& buffer, const DenseRuns& runs) {
  std::vector<std::byte> data;
  const int bytes = buffer.element_bytes();
  for (const DenseRun& run : runs)
    data.insert(data.end(), buffer.data + run.offset * bytes, buffer.data + run.end() * bytes);
  return data;
}

class RacyDataTracker : public Check, public AccessObserver {
 public:
  explicit RacyDataTracker(Core& core)
      : Check(core), data_(core.device_state().Common<RacyData>()) {}

  void OnAccess(const Access& access) override { data_.Settle(*access.buffer); }
  void OnDmaStart(const Dma& dma) override {
    data_.Settle(*dma.source.buffer);
    data_.Settle(*dma.target.buffer);
    if (dma.message != nullptr) data_.NoteSend(dma.source, dma.message->transfer->payload);
  }
  void OnArrival(const Message& /*message*/, const Access* target,
                 SemaphoreRef /*semaphore*/) override {
    if (target != nullptr) data_.SettleNear(*target);
  }
  // A DMA reads its offsets, or what it sends, before it is announced. A wait comes before that.
  void OnWait(SemaphoreRef /*semaphore*/, int64_t /*amount*/) override { data_.SettleAll(); }
  void OnSemaphoreRead(SemaphoreRef /*semaphore*/) override { data_.SettleAll(); }
  void OnFree(Buffer& buffer) override { data_.Settle(buffer); }

  void OnFault(const Fault& raised) override {
    if (const auto* use = std::get_if<fault::UndefinedDecision>(&raised))
      data_.NoteDecision(core_, *use);
  }

  void OnEnd() override {
    if (core_.index() != 0) return;
    data_.SettleAll();
    for (int i = 0; i < std::ssize(core_.program().arrays); ++i) {
      if (core_.program().arrays[i].result) data_.NoteOutput(core_.array(i));
    }
  }

 private:
  RacyData& data_;
};

}  // namespace

std::unique_ptr<Observer> MakeRacyDataTracker(Core& core) {
  return std::make_unique<RacyDataTracker>(core);
}

RacyData::Withheld RacyData::Withhold(Core& core, const FindingKey& key,
                                      absl::FunctionRef<void(Finding&)> word) {
  if (const Suspect* known = Find(key)) {
    if (known->log == &core.log()) core.log().AddWithheld(key, word);
    return {.taints = known->taints};
  }
  Finding* added = core.log().AddWithheld(key, word);
  if (added == nullptr) return {};
  // A program that goes on after a race should get the data that it would without the check.
  if (!added->accepted_because.empty() || core.options().compat.races_warn)
    return {.finding = &core.log().Release(key)};
  // Of two origins the later wins. A guess changes no value, so a program can go on with it.
  const Taint equal = core.origins().NewRace(/*is_guess=*/true);
  const RaceTaints taints{
      .differing = core.origins().NewRace(/*is_guess=*/core.options().runs_past_errors),
      .equal = equal};
  if (taints.differing == 0 || taints.equal == 0) return {.finding = &core.log().Release(key)};
  suspects_.push_back({.log = &core.log(), .key = key, .taints = taints});
  return {.finding = added, .taints = taints};
}

Finding* RacyData::Report(Core& core, const FindingKey& key,
                          absl::FunctionRef<void(Finding&)> word) {
  if (const Suspect* known = Find(key)) Release(known->taints.differing);
  return core.log().Add(key, word);
}

RacyData::PendingMark* RacyData::Defer(PendingMark mark) {
  // Many DMAs may be in flight to one place.
  if (!marks_.empty()) {
    const PendingMark& last = marks_.back();
    if (last.kind == mark.kind && last.buffer == mark.buffer && last.runs == mark.runs &&
        last.taints == mark.taints)
      return nullptr;
  }
  ++mark.buffer->watchers;
  return &marks_.emplace_back(std::move(mark));
}

void RacyData::MarkRead(Buffer& buffer, const DenseRuns& runs, Taint taint) {
  PendingMark* mark = Defer({PendingMark::Kind::kRestore, &buffer, runs, {.differing = taint}});
  if (mark == nullptr) return;
  mark->old_taints = TaintsAt(buffer, runs);
  for (const DenseRun& run : runs) buffer.shadow.Fill(run.offset, run.count, taint);
}

void RacyData::MarkOverwritten(Buffer& buffer, const DenseRuns& runs, RaceTaints taints) {
  PendingMark* mark = Defer({PendingMark::Kind::kCompare, &buffer, runs, taints});
  if (mark == nullptr) return;
  mark->old_taints = TaintsAt(buffer, runs);
  mark->old_data = BytesAt(buffer, runs);
}

void RacyData::Mark(Buffer& buffer, const DenseRuns& runs, Taint taint) {
  Defer({PendingMark::Kind::kFill, &buffer, runs, {.differing = taint}});
}

void RacyData::SettleNear(const Access& access) {
  if (marks_.empty()) return;
  SettleIf([&](const PendingMark& mark) {
    return mark.buffer == access.buffer && mark.runs.front().offset <= access.region.last() &&
           access.region.offset < mark.runs.back().end();
  });
}

void RacyData::SettleIf(absl::FunctionRef<bool(const PendingMark&)> is_due) {
  // Each saved what the one before had marked.
  for (const PendingMark& mark : std::views::reverse(marks_)) {
    if (mark.kind == PendingMark::Kind::kRestore && is_due(mark)) Apply(mark);
  }
  for (const PendingMark& mark : marks_) {
    if (!is_due(mark)) continue;
    if (mark.kind != PendingMark::Kind::kRestore) Apply(mark);
    --mark.buffer->watchers;
  }
  std::erase_if(marks_, is_due);
}

void RacyData::Apply(const PendingMark& mark) {
  Buffer& buffer = *mark.buffer;
  if (mark.kind == PendingMark::Kind::kRestore)
    return SetTaintsAt(buffer, mark.runs, mark.old_taints);
  if (mark.kind == PendingMark::Kind::kFill) {
    for (const DenseRun& run : mark.runs)
      buffer.shadow.Fill(run.offset, run.count, mark.taints.differing);
    return;
  }
  std::vector<Taint> taints = TaintsAt(buffer, mark.runs);
  const std::vector<std::byte> data = BytesAt(buffer, mark.runs);
  const int bytes = buffer.element_bytes();
  for (int64_t i = 0; i < std::ssize(taints); ++i) {
    const Taint known = WithoutGuess(taints[i]);
    const bool is_same =
        known == WithoutGuess(mark.old_taints[i]) &&
        (NibblesOf(buffer.spec->type) == (known & NibblesOf(buffer.spec->type)) ||
         ReadWord(bytes, data.data(), i) == ReadWord(bytes, mark.old_data.data(), i));
    taints[i] = is_same ? std::max({taints[i], mark.old_taints[i], mark.taints.equal})
                        : mark.taints.differing;
  }
  SetTaintsAt(buffer, mark.runs, taints);
}

RacyData::Suspect* RacyData::Find(const FindingKey& key) {
  const auto found = std::ranges::find(suspects_, key, &Suspect::key);
  return found == suspects_.end() ? nullptr : &*found;
}

RacyData::Suspect* RacyData::SuspectOf(Taint taint) {
  const auto found = std::ranges::find_if(suspects_, [&](const Suspect& suspect) {
    return IsOf(taint, suspect.taints.differing) || IsOf(taint, suspect.taints.equal);
  });
  return found == suspects_.end() ? nullptr : &*found;
}

Finding* RacyData::Release(Taint taint) {
  Suspect* suspect = SuspectOf(taint);
  if (suspect == nullptr) return nullptr;
  const Severity severity =
      IsOf(taint, suspect->taints.equal) ? Severity::kWarning : Severity::kError;
  if (suspect->reported == Severity::kError || suspect->reported == severity) return nullptr;
  suspect->reported = severity;
  Finding& finding = suspect->log->Release(suspect->key);
  finding.severity = severity;
  std::erase(finding.notes, kEqualBytesNote);
  if (severity == Severity::kError) return &finding;
  finding.notes.emplace_back(kEqualBytesNote);
  return nullptr;
}

void RacyData::NoteDecision(Core& core, const fault::UndefinedDecision& use) {
  if (Finding* finding = Release(use.taint)) {
    AddLabel(*finding, core, core.now(),
             absl::StrCat("the data in doubt decides ", DescribeDecision(use.decision)));
  }
  const Suspect* suspect = SuspectOf(use.taint);
  if (suspect == nullptr || IsOf(use.taint, suspect->taints.equal)) return;
  if (!core.options().runs_past_errors) core.Halt();
}

// Each device numbers its own origins, so the data cannot be followed further.
void RacyData::NoteSend(const Access& source, DmaPayload& payload) {
  if (suspects_.empty() || source.buffer->shadow.AllDefined()) return;
  for (const Taint taint : TaintsAt(*source.buffer, RunsOf(source.region))) {
    Finding* finding = taint != 0 ? Release(taint) : nullptr;
    if (finding != nullptr) finding->notes.emplace_back("the data in doubt goes to another core");
  }
  if (payload.taints == nullptr) return;
  for (Taint& taint : std::span(payload.taints, Product(payload.shape))) {
    if (taint != 0 && SuspectOf(taint) != nullptr) taint = 0;
  }
}

void RacyData::NoteOutput(const Buffer& output) {
  if (suspects_.empty()) return;
  output.shadow.ForEachUndefined([&](int64_t, int64_t, Taint taint) {
    if (Finding* finding = Release(taint))
      finding->notes.push_back("the data in doubt reaches the output " + Quoted(*output.spec));
  });
}

}  // namespace smalti::interp
