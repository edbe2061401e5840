// Catches two accesses that overlap, where either writes and nothing orders them.
//
// A DMA is in flight from its start until its semaphore has been waited down to zero: the semaphore
// counts data, not copies, so none of several DMAs that share one is known to be done sooner. Any
// access that meets it in that time races with it. Between cores, order comes from signals and DMAs
// alone, by vector clocks, so it does not matter which of two unordered accesses ran first.
//
// Adds that take one step do not race with one another. A SparseCore's subcores often all copy the
// same data to one place, so a DMA of theirs that changes nothing is no race either; that misses
// one whose data is equal by chance.
//
// Overlap is exact, except that a masked store counts as the box around its mask, and a narrow
// bitcast view as its whole words.
// Misses an access after a read of the semaphore, which is taken for a poll that saw its DMAs end;
// and a race that needs a wait to be ended by another signal than it was in this schedule.
#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "interp/checks/access_history.h"
#include "interp/checks/carried_flights.h"
#include "interp/checks/checks.h"
#include "interp/checks/flights.h"
#include "interp/checks/race_wording.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

// A finding that still lacks the wait that came too late.
struct Unfinished {
  Finding* finding;
  Race race;
};

// What has happened on one semaphore, since it was last zero.
struct Waits {
  int64_t dmas = 0;
  Moment partial_wait;
  std::vector<Unfinished> unfinished;
  std::vector<std::shared_ptr<Crossing>> sends;
};

// One for all the cores of a device.
struct Record {
  Flights flights;
  AccessHistory history;
  absl::node_hash_map<const Semaphore*, Waits> waits;
  absl::flat_hash_set<const Buffer*> shared;  // The buffers that have a history.
  int64_t dmas = 0;
};

// An access, with what its core knew when it began.
struct Attempt {
  const Access& access;
  Moment at;
  const Clock& clock;
  const Message* message = nullptr;  // If it is another core's DMA.
};

class RaceCheck : public Check {
 public:
  explicit RaceCheck(Core& core) : Check(core), record_(core.team().Common<Record>()) {
    const Program& program = core.program();
    const bool has_siblings = !core.speculative() && core.team().call().shares().size() > 1;
    for (int i = 0; i < std::ssize(program.arrays) && core.index() == 0; ++i) {
      const ArrayPlan& array = program.arrays[i];
      // The windows themselves see to blocks that two cores write back.
      const bool only_written_back = !array.operand && program.IsWrittenByBlock(i);
      if (array.spec.exposed || (has_siblings && array.spec.written && !only_written_back))
        Share(core.array(i));
    }
    for (int i = 0; i < std::ssize(program.windows); ++i) {
      if (program.windows[i].spec.exposed) Share(core.window(i).buffer());
    }
    for (int i = 0; i < std::ssize(program.locals); ++i) {
      if (program.locals[i].spec.exposed) Share(core.local(i));
    }
  }

  void OnStart() override { ResumeCarriedFlights(core_, record_.flights); }
  void OnEnd() override { CarryFlights(core_, record_.flights); }

  void OnAccess(const Access& access) override {
    Compare({.access = access, .at = core_.now(), .clock = core_.clock});
    Remember({.access = access, .at = core_.now(), .ended = core_.stamp()});
  }

  void OnDmaStart(const Dma& dma) override {
    if (!dma.is_later_row) ++record_.dmas;
    if (dma.message != nullptr) return BeginSend(dma);
    if (dma.target_semaphore && !dma.is_later_row) ++WaitsOn(dma.target_semaphore).dmas;
    if (dma.offsets != nullptr) Begin(dma, *dma.offsets, dma.target_semaphore);
    // The source goes first, so that a copy onto itself is caught.
    Begin(dma, dma.source, dma.source_semaphore ? dma.source_semaphore : dma.target_semaphore);
    if (!dma.repeats_target) Begin(dma, dma.target, dma.target_semaphore);
  }

  void OnArrival(const Message& message, const Access* target, SemaphoreRef semaphore) override {
    if (message.kind == Message::Kind::kReceipt) return TakeReceipt(message);
    const bool early = IsEarly(message, target);
    if (early) ReportEarly(message, target != nullptr ? *target->buffer : *semaphore.buffer);
    if (target == nullptr) return;
    ++record_.dmas;
    ++WaitsOn(semaphore).dmas;
    const Provenance& provenance = message.transfer->provenance;
    Compare({.access = *target, .at = message.sent, .clock = *message.clock, .message = &message});
    record_.flights.Add(*target->buffer,
                        {.region = target->region,
                         .writes = true,
                         .started = message.sent,
                         .semaphore = semaphore,
                         .source = RefRange(provenance.source),
                         .target = RefRange(*target),
                         .number = record_.dmas,
                         .crossing = std::make_shared<Crossing>(
                             Crossing{message.from, message.call, provenance, message.amount}),
                         .manner = target->manner},
                        nullptr);
  }

  void OnWait(SemaphoreRef semaphore, int64_t amount) override {
    if (semaphore->count <= 0) return Land(semaphore, "wait");
    if (amount == 0) return;
    WaitsOn(semaphore).partial_wait = core_.now();
    record_.flights.NotePartialWait(semaphore, amount, core_.stamp());
  }

  // The count that was read included every DMA so far.
  void OnSemaphoreRead(SemaphoreRef semaphore) override { Land(semaphore, "read"); }

  void OnFree(Buffer& buffer) override {
    // What is still in flight on a semaphore that ends is a leak, which is reported as one.
    for (int64_t index = 0; index < std::ssize(buffer.semaphores); ++index) {
      if (buffer.semaphores[index].count != 0) Land({.buffer = &buffer, .index = index}, nullptr);
    }
    if (buffer.spec->role == Role::kScoped)
      core_.Announce(WholePlace(buffer), AccessKind::kFree, true);
  }

 private:
  static constexpr size_t kMostListedSends = 64;

  Waits& WaitsOn(SemaphoreRef semaphore) { return record_.waits[&*semaphore]; }

  void Share(Buffer& buffer) {
    if (buffer.spec->space == Space::kSemaphore || IsShared(&buffer)) return;
    record_.shared.insert(&buffer);
    ++buffer.watchers;
  }

  bool IsShared(const Buffer* buffer) const { return record_.shared.contains(buffer); }

  void Remember(const PastAccess& past) {
    if (IsShared(past.access.buffer)) record_.history.Record(past);
  }

  // Returns whether there is anything to keep track of.
  bool Begin(const Dma& dma, const Access& side, SemaphoreRef semaphore,
             std::shared_ptr<Crossing> crossing = nullptr) {
    Buffer& buffer = *side.buffer;
    if (buffer.watchers > 0) Compare({.access = side, .at = core_.now(), .clock = core_.clock});
    const bool constant = buffer.spec->space == Space::kHbm && !buffer.spec->written;
    if (constant || !semaphore) return false;
    RefRange target(dma.target);
    if (crossing != nullptr) {
      const int core = core_.now().core < 0 ? -1 : crossing->peer.core;
      target =
          RefRange(absl::StrCat(target.Describe(), " of ",
                                DescribeCore(core_.team().NumberOf(crossing->peer.device), core)));
    }
    record_.flights.Add(buffer,
                        {side.region, side.writes, core_.now(), semaphore, RefRange(dma.source),
                         std::move(target), record_.dmas, false, std::move(crossing), side.manner},
                        &dma);
    return true;
  }

  void BeginSend(const Dma& dma) {
    Provenance& provenance = dma.message->transfer->provenance;
    auto& unwaited = unwaited_sends_[dma.message->to];
    provenance.number = record_.dmas;
    provenance.source = RefRange(dma.source).Describe();
    provenance.stray_signal = core_.stray_signal;
    provenance.many_unwaited = unwaited.size() > kMostListedSends;
    if (!provenance.many_unwaited) provenance.unwaited.assign(unwaited.begin(), unwaited.end());
    const auto crossing = std::make_shared<Crossing>(Crossing{.peer = dma.message->to});
    crossing->provenance.number = provenance.number;
    provenance.wants_receipt = Begin(dma, dma.source, dma.source_semaphore, crossing);
    if (provenance.wants_receipt) unconfirmed_sends_.emplace(provenance.number, crossing);
    if (!dma.source_semaphore) return;
    unwaited.insert(provenance.number);
    Waits& waits = WaitsOn(dma.source_semaphore);
    ++waits.dmas;
    waits.sends.push_back(crossing);
  }

  // Data that has arrived has been read, so a signal of its target's frees the source too.
  void TakeReceipt(const Message& receipt) {
    if (const auto send = unconfirmed_sends_.extract(receipt.amount))
      send.mapped()->landed = receipt.landed;
  }

  void Land(SemaphoreRef semaphore, const char* how) {
    if (!record_.shared.empty()) {
      record_.flights.ForEachOn(
          semaphore, [&](Buffer& buffer, const Flight& flight) { NoteLanding(buffer, flight); });
    }
    record_.flights.Remove(semaphore);
    Waits& waits = WaitsOn(semaphore);
    for (const Unfinished& unfinished : waits.unfinished) {
      if (how != nullptr) AddLateWait(*unfinished.finding, core_, unfinished.race, how);
    }
    for (const auto& send : waits.sends) unwaited_sends_[send->peer].erase(send->provenance.number);
    waits = {};
  }

  void NoteLanding(Buffer& buffer, const Flight& flight) {
    const Crossing* crossing = flight.crossing.get();
    const AccessKind kind = flight.writes ? AccessKind::kDmaTarget : AccessKind::kDmaSource;
    Remember({.access = {&buffer, flight.region, kind, flight.writes, flight.manner},
              .at = flight.started,
              .ended = core_.stamp(),
              .crossing = flight.crossing});
    if (crossing == nullptr || !crossing->provenance.wants_receipt) return;
    core_.team().outbox.push_back({.kind = Message::Kind::kReceipt,
                                   .from = core_.id(),
                                   .to = crossing->peer,
                                   .call = crossing->sender_call,
                                   .amount = crossing->provenance.number,
                                   .landed = core_.stamp()});
  }

  bool IsEarly(const Message& message, const Access* target) const {
    const Stamp entry = core_.team().entry;
    if (message.clock->Covers(entry)) return false;
    if (target == nullptr) return message.semaphore.key == 0;
    // An earlier kernel may have set the operand and the semaphore aside for just this.
    const BufferAddress& address = message.transfer->buffer;
    return message.semaphore.key == 0 || address.kind != BufferAddress::Kind::kArray ||
           !core_.program().arrays[address.index].operand || message.clock->At(entry.agent) == 0;
  }

  void Compare(const Attempt& attempt) {
    record_.flights.ForEachConflict(attempt.access,
                                    [&](const Flight& flight, const Overlap& overlap) {
                                      if (!IsHarmless(attempt, flight, overlap))
                                        Report(attempt, flight, overlap);
                                    });
    if (record_.shared.empty()) return;
    const int32_t agent = attempt.message != nullptr ? -1 : core_.stamp().agent;
    record_.history.ForEachUnordered(
        attempt.access, attempt.clock, agent, [&](const PastAccess& past, const Overlap& overlap) {
          if (!core_.program().is_sparse() ||
              !record_.history.IsRepetition(attempt.access, attempt.clock, past, overlap))
            Report(attempt, past, overlap);
        });
  }

  bool IsHarmless(const Attempt& attempt, const Flight& flight, const Overlap& overlap) const {
    if (flight.crossing != nullptr && attempt.clock.Covers(flight.crossing->landed)) return true;
    if (flight.manner == Manner::kAdds && attempt.access.manner == Manner::kAdds) return true;
    const PastAccess other{
        .access = {.region = flight.region, .writes = flight.writes, .manner = flight.manner},
        .at = flight.started,
        .ended = {}};
    return core_.program().is_sparse() &&
           (flight.started.core != attempt.at.core || flight.started.device != attempt.at.device) &&
           record_.history.IsRepetition(attempt.access, attempt.clock, other, overlap);
  }

  static bool NeedsOvertaking(const Attempt& attempt, const Flight& flight) {
    const Crossing* crossing = flight.crossing.get();
    if (crossing == nullptr || !flight.writes) return false;
    const Message* message = attempt.message;
    return attempt.clock.Covers(crossing->likely_landed) ||
           (message != nullptr && message->from == crossing->peer &&
            !message->transfer->provenance.LeftUnwaited(crossing->provenance.number));
  }

  // Returns a new finding that is an error.
  Finding* Add(const Attempt& attempt, SiteId other, bool needs_overtaking,
               absl::FunctionRef<void(Finding&)> word) {
    const BufferSpec* buffer = attempt.access.buffer->spec;
    // A warning must not hide an error at the same lines.
    const void* subject = needs_overtaking ? static_cast<const void*>(&buffer->shape) : buffer;
    Finding* added = core_.log().Add(
        {FindingKind::kRace, FirstOnLine(attempt.at.site), FirstOnLine(other), subject},
        [&](Finding& finding) {
          word(finding);
          if (needs_overtaking) AddOvertaking(finding);
          if (attempt.message != nullptr)
            AddStraySignal(finding, attempt.message->transfer->provenance);
        });
    return needs_overtaking ? nullptr : added;
  }

  void Report(const Attempt& attempt, const Flight& flight, const Overlap& overlap) {
    const Access& access = attempt.access;
    const Race race{.access = access,
                    .at = attempt.at,
                    .flight = flight,
                    .overlap = overlap,
                    .with_itself = IsDma(access) && flight.number == record_.dmas};
    Finding* added = Add(attempt, flight.started.site, NeedsOvertaking(attempt, flight),
                         [&](Finding& finding) { WordRace(finding, core_, race); });
    if (added == nullptr || race.with_itself || attempt.message != nullptr) return;
    Waits& waits = WaitsOn(flight.semaphore);
    if (waits.partial_wait.happened()) {
      AddPartialWait(*added, core_, race, waits.partial_wait, waits.dmas);
    } else {
      waits.unfinished.push_back({added, race});
    }
  }

  void Report(const Attempt& attempt, const PastAccess& past, const Overlap& overlap) {
    const Access& access = attempt.access;
    const auto is_by_block = [&](const Access& one) {
      return one.kind == AccessKind::kWriteBack && one.writes &&
             core_.program().IsWrittenByBlock(core_.AddressOf(*one.buffer).index);
    };
    if (is_by_block(access) && is_by_block(past.access)) return;
    const bool likely_over =
        past.crossing != nullptr && attempt.clock.Covers(past.crossing->likely_landed);
    Add(attempt, past.at.site, likely_over, [&](Finding& finding) {
      WordUnordered(finding, core_, access, attempt.at, attempt.message, past, overlap);
    });
  }

  void ReportEarly(const Message& message, const Buffer& reached) {
    core_.log().Add({FindingKind::kRace, FirstOnLine(message.sent.site), kCallSite, &reached},
                    [&](Finding& finding) {
                      WordEarlyArrival(finding, core_, message, *reached.spec);
                      if (message.transfer != nullptr)
                        AddStraySignal(finding, message.transfer->provenance);
                    });
  }

  // Several accesses on one line make one finding.
  SiteId FirstOnLine(SiteId site) {
    const auto same_line = [](const SourceLocation& a, const SourceLocation& b) {
      return a.line == b.line && a.file == b.file;
    };
    const auto [entry, is_new] = first_on_line_.try_emplace(site, site);
    if (!is_new) return entry->second;
    for (const auto& [other, first] : first_on_line_) {
      if (other != site &&
          std::ranges::equal(FramesOf(core_, other), FramesOf(core_, site), same_line))
        return entry->second = first;
    }
    return site;
  }

  Record& record_;
  std::map<SiteId, SiteId> first_on_line_;
  // By their numbers.
  std::map<CoreId, std::set<int64_t>> unwaited_sends_;
  std::map<int64_t, std::shared_ptr<Crossing>> unconfirmed_sends_;
};

}  // namespace

std::unique_ptr<Observer> MakeRaceCheck(Core& core) { return std::make_unique<RaceCheck>(core); }

}  // namespace smalti::interp
