// Catches two accesses that overlap, where either writes and nothing orders them.
//
// A DMA is in flight from its start until its semaphore has been waited down to zero: the semaphore
// counts data, not copies, so none of several DMAs that share one is known to be done sooner. Any
// access that meets it in that time races with it. Between cores, happens-before comes from signals
// and DMAs alone, by vector clocks, so it does not matter which of two unordered accesses ran
// first.
//
// A race is reported only once the data that it leaves in doubt is used: see RacyData. What another
// core has read cannot be marked afterwards, so a read that races between cores is reported at
// once.
//
// Adds that take one step do not race with one another. A SparseCore's subcores often all copy the
// same data to one place, so a DMA of theirs that changes nothing is no race either; that misses
// one whose data is equal by chance.
//
// Overlap is exact, except that a masked store counts as the box around its mask, and a narrow
// bitcast view as its whole words.
// Misses an access after a read of the semaphore, which is taken for a poll that saw its DMAs end.
// orders/ looks for races that need another signal to end a wait than did in this run.
#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/str_cat.h"
#include "interp/checks/access_history.h"
#include "interp/checks/checks.h"
#include "interp/checks/cross_call_dmas.h"
#include "interp/checks/in_flight_dmas.h"
#include "interp/checks/race_wording.h"
#include "interp/checks/racy_data.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

// A finding that still lacks the wait that came too late.
struct Unfinished {
  Finding* finding;
  Race race;
  int64_t dmas;  // On its semaphore, by then.
  // Lines that have run since. A wait on one of them is not the access's own, but a later round's.
  absl::flat_hash_set<SiteId> sites_since{};
};

// What has happened on one semaphore, since it was last zero.
struct Waits {
  int64_t dmas = 0;
  ProgramPoint partial_wait;
  std::vector<Unfinished> unfinished;
  std::vector<std::shared_ptr<RemoteDma>> sends;
};

// One for all the cores of a device.
struct DeviceRecord {
  InFlightDmas dmas_in_flight;
  AccessHistory history;
  absl::node_hash_map<const Semaphore*, Waits> waits;
  absl::flat_hash_set<const Buffer*> shared;  // The buffers that have a history.
  int64_t dmas = 0;
  absl::flat_hash_set<Waits*> with_unfinished;
};

// An access, with its core's vector clock at its start.
struct TimedAccess {
  const Access& access;
  ProgramPoint at;
  const VectorClock& clock;
  const Message* message = nullptr;  // If it is another core's DMA.
  const Dma* dma = nullptr;          // If it is a side of this core's.
};

class RaceCheck : public Check, public AccessObserver {
 public:
  explicit RaceCheck(Core& core)
      : Check(core),
        record_(core.device_state().Common<DeviceRecord>()),
        racy_data_(core.device_state().Common<RacyData>()) {
    const Program& program = core.program();
    const bool has_siblings =
        !core.speculative() && core.device_state().call().partitions().size() > 1;
    for (int i = 0; i < std::ssize(program.arrays) && core.index() == 0; ++i) {
      const ArrayPlan& array = program.arrays[i];
      // The windows themselves see to blocks that two cores write back.
      const bool only_written_back = !array.operand && program.IsWrittenByBlock(i);
      if (array.spec.remotely_accessible ||
          (has_siblings && array.spec.written && !only_written_back))
        KeepHistoryOf(core.array(i));
    }
    for (int i = 0; i < std::ssize(program.windows); ++i) {
      if (program.windows[i].spec.remotely_accessible) KeepHistoryOf(core.window(i).buffer());
    }
    for (int i = 0; i < std::ssize(program.locals); ++i) {
      if (program.locals[i].spec.remotely_accessible) KeepHistoryOf(core.local(i));
    }
  }

  void OnStart() override {
    RestoreCrossCallDmas(core_, record_.dmas_in_flight);
    // A speculative core stands for one subcore after another.
    last_settled_.reset();
    first_on_line_.clear();
    firsts_.clear();
  }
  void OnEnd() override { SaveCrossCallDmas(core_, record_.dmas_in_flight); }

  void OnAccess(const Access& access) override {
    NoteSite();
    Compare({.access = access, .at = core_.now(), .clock = core_.clock});
    Remember({.access = access, .at = core_.now(), .ended = core_.epoch()});
  }

  void OnDmaStart(const Dma& dma) override {
    NoteSite();
    if (!dma.is_later_row) ++record_.dmas;
    if (dma.message != nullptr) return BeginSend(dma);
    if (dma.target_semaphore && !dma.is_later_row) ++WaitsOn(dma.target_semaphore).dmas;
    if (dma.offsets != nullptr) Begin(dma, *dma.offsets, dma.target_semaphore);
    // The source goes first, so that a copy onto itself is caught.
    Begin(dma, dma.source, dma.source_semaphore ? dma.source_semaphore : dma.target_semaphore);
    if (!dma.repeats_target) Begin(dma, dma.target, dma.target_semaphore);
  }

  void OnArrival(const Message& message, const Access* target, SemaphoreRef semaphore) override {
    if (message.kind == Message::Kind::kAck) return TakeAck(message);
    const bool early = IsEarly(message, target);
    if (early) ReportEarly(message, target != nullptr ? *target->buffer : *semaphore.buffer);
    if (target == nullptr) return;
    ++record_.dmas;
    ++WaitsOn(semaphore).dmas;
    const SenderInfo& sender = message.transfer->sender;
    Compare({.access = *target, .at = message.sent, .clock = *message.clock, .message = &message});
    record_.dmas_in_flight.Add(*target->buffer,
                               {.region = target->region,
                                .writes = true,
                                .started = message.sent,
                                .semaphore = semaphore,
                                .source = RefRange(sender.source),
                                .target = RefRange(*target),
                                .number = record_.dmas,
                                .remote = std::make_shared<RemoteDma>(
                                    RemoteDma{message.from, message.call, sender, message.amount}),
                                .write_kind = target->write_kind},
                               nullptr);
  }

  void OnAcquire(SemaphoreRef semaphore, const Credit& credit) override {
    const bool is_barrier = semaphore.buffer->spec->role == Role::kBarrier;
    if (is_barrier && credit.call != core_.device_state().context().call)
      stray_signal_ = credit.sent;
  }

  void OnWait(SemaphoreRef semaphore, int64_t amount) override {
    if (semaphore->count <= 0) CompleteDmas(semaphore, "wait");
    NoteSite();
    if (semaphore->count <= 0 || amount == 0) return;
    WaitsOn(semaphore).partial_wait = core_.now();
    record_.dmas_in_flight.NotePartialWait(semaphore, amount, core_.epoch());
  }

  // The count that was read included every DMA so far.
  void OnSemaphoreRead(SemaphoreRef semaphore) override { CompleteDmas(semaphore, "read"); }

  void OnFree(Buffer& buffer) override {
    // What is still in flight on a semaphore that ends is a leak, which is reported as one.
    for (int64_t index = 0; index < std::ssize(buffer.semaphores); ++index) {
      if (buffer.semaphores[index].count != 0)
        CompleteDmas({.buffer = &buffer, .index = index}, nullptr);
    }
    if (buffer.spec->role == Role::kScoped)
      core_.Announce(WholePlace(buffer), AccessKind::kFree, true);
  }

 private:
  static constexpr size_t kMostListedSends = 64;

  Waits& WaitsOn(SemaphoreRef semaphore) { return record_.waits[&*semaphore]; }

  void NoteSite() {
    for (Waits* waits : record_.with_unfinished) {
      for (Unfinished& unfinished : waits->unfinished)
        unfinished.sites_since.insert(core_.now().site);
    }
  }

  void KeepHistoryOf(Buffer& buffer) {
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
             std::shared_ptr<RemoteDma> remote = nullptr) {
    Buffer& buffer = *side.buffer;
    if (buffer.IsWatched({side.region.offset, side.region.last()}, side.writes))
      Compare({.access = side, .at = core_.now(), .clock = core_.clock, .dma = &dma});
    const bool constant = buffer.spec->space == Space::kHbm && !buffer.spec->written;
    if (constant || !semaphore) return false;
    RefRange target(dma.target);
    if (remote != nullptr) {
      const int core = core_.now().core < 0 ? -1 : remote->peer.core;
      target = RefRange(
          absl::StrCat(target.Describe(), " of ",
                       DescribeCore(core_.device_state().NumberOf(remote->peer.device), core)));
    }
    const Access& other = side.writes ? dma.source : dma.target;
    const bool is_followed = remote == nullptr && &side != dma.offsets;
    record_.dmas_in_flight.Add(buffer,
                               {side.region,
                                side.writes,
                                core_.now(),
                                semaphore,
                                RefRange(dma.source),
                                std::move(target),
                                record_.dmas,
                                false,
                                std::move(remote),
                                side.write_kind,
                                {.buffer = is_followed ? other.buffer : nullptr,
                                 .region = other.region,
                                 .gathered = dma.gathered}},
                               &dma);
    return true;
  }

  void BeginSend(const Dma& dma) {
    SenderInfo& sender = dma.message->transfer->sender;
    auto& unwaited = unwaited_sends_[dma.message->to];
    sender.number = record_.dmas;
    sender.source = RefRange(dma.source).Describe();
    sender.stray_signal = stray_signal_;
    sender.many_unwaited = unwaited.size() > kMostListedSends;
    if (!sender.many_unwaited) sender.unwaited.assign(unwaited.begin(), unwaited.end());
    const auto remote = std::make_shared<RemoteDma>(RemoteDma{.peer = dma.message->to});
    remote->sender.number = sender.number;
    sender.wants_ack = Begin(dma, dma.source, dma.source_semaphore, remote);
    if (sender.wants_ack) unconfirmed_sends_.emplace(sender.number, remote);
    if (!dma.source_semaphore) return;
    unwaited.insert(sender.number);
    Waits& waits = WaitsOn(dma.source_semaphore);
    ++waits.dmas;
    waits.sends.push_back(remote);
  }

  // Data that has arrived has been read, so a signal of its target's frees the source too.
  void TakeAck(const Message& ack) {
    if (const auto send = unconfirmed_sends_.extract(ack.amount))
      send.mapped()->completed = ack.completed;
  }

  void CompleteDmas(SemaphoreRef semaphore, const char* how) {
    if (!record_.shared.empty()) {
      record_.dmas_in_flight.ForEachOn(semaphore,
                                       [&](Buffer& buffer, const InFlightDma& in_flight) {
                                         RecordCompletion(buffer, in_flight);
                                       });
    }
    record_.dmas_in_flight.Remove(semaphore);
    Waits& waits = WaitsOn(semaphore);
    for (const Unfinished& unfinished : waits.unfinished) {
      const bool is_next = waits.dmas == unfinished.dmas && !waits.partial_wait.happened() &&
                           !unfinished.sites_since.contains(core_.now().site) &&
                           !unfinished.sites_since.contains(unfinished.race.at.site);
      --unfinished.race.access.buffer->watchers;
      if (how != nullptr) AddLateWait(*unfinished.finding, core_, unfinished.race, how, is_next);
    }
    if (!waits.unfinished.empty()) record_.with_unfinished.erase(&waits);
    for (const auto& send : waits.sends) unwaited_sends_[send->peer].erase(send->sender.number);
    waits = {};
  }

  void RecordCompletion(Buffer& buffer, const InFlightDma& in_flight) {
    const RemoteDma* remote = in_flight.remote.get();
    const AccessKind kind = in_flight.writes ? AccessKind::kDmaTarget : AccessKind::kDmaSource;
    Remember({.access = {&buffer, in_flight.region, kind, in_flight.writes, in_flight.write_kind},
              .at = in_flight.started,
              .ended = core_.epoch(),
              .remote = in_flight.remote});
    if (remote == nullptr || !remote->sender.wants_ack) return;
    core_.device_state().outbox.push_back({.kind = Message::Kind::kAck,
                                           .from = core_.id(),
                                           .to = remote->peer,
                                           .call = remote->sender_call,
                                           .amount = remote->sender.number,
                                           .completed = core_.epoch()});
  }

  bool IsEarly(const Message& message, const Access* target) const {
    const Epoch entry = core_.device_state().entry;
    if (message.clock->Covers(entry)) return false;
    if (target == nullptr) return message.semaphore.key == 0;
    // An earlier kernel may have set the operand and the semaphore aside for just this.
    const BufferAddress& address = message.transfer->buffer;
    return message.semaphore.key == 0 || address.kind != BufferAddress::Kind::kArray ||
           !core_.program().arrays[address.index].operand || message.clock->At(entry.agent) == 0;
  }

  void Compare(const TimedAccess& current) {
    record_.dmas_in_flight.ForEachConflict(current.access,
                                           [&](const InFlightDma& in_flight, const Hull& overlap) {
                                             if (!IsHarmless(current, in_flight, overlap))
                                               Report(current, in_flight, overlap);
                                           });
    if (record_.shared.empty()) return;
    const int32_t agent = current.message != nullptr ? -1 : core_.epoch().agent;
    record_.history.ForEachUnordered(
        current.access, current.clock, agent, [&](const PastAccess& past, const Hull& overlap) {
          if (!core_.program().is_sparse() ||
              !record_.history.IsRepetition(current.access, current.clock, past, overlap))
            Report(current, past, overlap);
        });
  }

  bool IsHarmless(const TimedAccess& current, const InFlightDma& in_flight,
                  const Hull& overlap) const {
    if (in_flight.remote != nullptr && current.clock.Covers(in_flight.remote->completed))
      return true;
    if (in_flight.write_kind == WriteKind::kAdds && current.access.write_kind == WriteKind::kAdds)
      return true;
    const PastAccess other{.access = {.region = in_flight.region,
                                      .writes = in_flight.writes,
                                      .write_kind = in_flight.write_kind},
                           .at = in_flight.started,
                           .ended = {}};
    return core_.program().is_sparse() &&
           (in_flight.started.core != current.at.core ||
            in_flight.started.device != current.at.device) &&
           record_.history.IsRepetition(current.access, current.clock, other, overlap);
  }

  static bool NeedsOvertaking(const TimedAccess& current, const InFlightDma& in_flight) {
    const RemoteDma* remote = in_flight.remote.get();
    if (remote == nullptr || !in_flight.writes) return false;
    const Message* message = current.message;
    return current.clock.Covers(remote->likely_completed) ||
           (message != nullptr && message->from == remote->peer &&
            !message->transfer->sender.LeftUnwaited(remote->sender.number));
  }

  // Whether the access only moves data, within this device's memory.
  static bool CanFollow(const TimedAccess& current) {
    const Access& access = current.access;
    const Dma* dma = current.dma;
    if (dma != nullptr && (dma->message != nullptr || &access == dma->offsets)) return false;
    const bool moves_window = (access.kind == AccessKind::kFetch && access.writes) ||
                              (access.kind == AccessKind::kWriteBack && !access.writes);
    return !moves_window && access.kind != AccessKind::kFree &&
           access.write_kind != WriteKind::kAdds && !access.buffer->spec->shape_only &&
           access.buffer->overlaid.empty();
  }

  bool CanFollow(const TimedAccess& current, const InFlightDma& in_flight) const {
    if (!CanFollow(current) || in_flight.write_kind == WriteKind::kAdds) return false;
    if (current.access.writes && in_flight.writes) return true;
    const ProgramPoint now = core_.now();
    return current.message == nullptr && in_flight.other.buffer != nullptr &&
           in_flight.started.core == now.core && in_flight.started.device == now.device;
  }

  // Whether both DMAs take their common elements from the same place.
  static bool HasSameSource(const TimedAccess& current, const InFlightDma& in_flight,
                            const DenseRuns& common) {
    const Region& region = current.access.region;
    if (const Message* message = current.message) {
      const RemoteDma* remote = in_flight.remote.get();
      return remote != nullptr && remote->peer == message->from && region == in_flight.region &&
             remote->sender.source == message->transfer->sender.source;
    }
    if (current.dma == nullptr) return false;
    const Access& source = current.dma->source;
    const OtherSide other{source.buffer, source.region, true, current.dma->gathered};
    const Buffer& target = *current.access.buffer;
    return source.buffer == in_flight.other.buffer &&
           IsOneToOne(target, in_flight.region, in_flight.other) &&
           IsOneToOne(target, region, other) &&
           CounterpartOf(common, region, other) ==
               CounterpartOf(common, in_flight.region, in_flight.other);
  }

  void MarkRacy(const TimedAccess& current, const InFlightDma& in_flight, RaceTaints taints) {
    Buffer& buffer = *current.access.buffer;
    const DenseRuns common = Intersection(current.access.region, in_flight.region);
    if (!current.access.writes) return racy_data_.MarkRead(buffer, common, taints.differing);
    if (in_flight.writes) {
      if (HasSameSource(current, in_flight, common)) taints.equal = 0;
      return racy_data_.MarkOverwritten(buffer, common, taints);
    }
    const OtherSide& target = in_flight.other;
    racy_data_.Mark(*target.buffer,
                    IsOneToOne(buffer, in_flight.region, target)
                        ? CounterpartOf(common, in_flight.region, target)
                        : RunsOf(target.region),
                    taints.differing);
  }

  enum class Verdict : uint8_t { kNeedsOvertaking, kError, kErrorIfUsed };

  // All that the log tells the races of one core apart by.
  struct Occasion {
    SiteId site;
    SiteId other_site;
    const Buffer* buffer;
    Verdict verdict;
    int64_t step;
    PipelinePoint inner;

    bool operator==(const Occasion&) const = default;
  };

  // Gives no finding for a warning.
  RacyData::Withheld Add(const TimedAccess& current, SiteId other, Verdict verdict,
                         absl::FunctionRef<void(Finding&)> word) {
    const BufferSpec* buffer = current.access.buffer->spec;
    const bool needs_overtaking = verdict == Verdict::kNeedsOvertaking;
    // A warning must not hide an error at the same lines.
    const void* subject = needs_overtaking ? static_cast<const void*>(&buffer->shape) : buffer;
    const FindingKey key{FindingKind::kRace, FirstOnLine(current.at.site), FirstOnLine(other),
                         subject};
    const auto word_all = [&](Finding& finding) {
      word(finding);
      if (needs_overtaking) AddOvertaking(finding);
      if (current.message != nullptr) AddStraySignal(finding, current.message->transfer->sender);
    };
    if (verdict == Verdict::kErrorIfUsed) return racy_data_.Withhold(core_, key, word_all);
    Finding* added = racy_data_.Report(core_, key, word_all);
    return {.finding = needs_overtaking ? nullptr : added};
  }

  static Verdict VerdictFor(bool needs_overtaking, bool can_follow) {
    if (needs_overtaking) return Verdict::kNeedsOvertaking;
    return can_follow ? Verdict::kErrorIfUsed : Verdict::kError;
  }

  void Report(const TimedAccess& current, const InFlightDma& in_flight, const Hull& overlap) {
    const Access& access = current.access;
    const bool with_itself = IsDma(access) && in_flight.number == record_.dmas;
    const Verdict verdict = VerdictFor(NeedsOvertaking(current, in_flight),
                                       !with_itself && CanFollow(current, in_flight));
    const Occasion occasion{current.at.site, in_flight.started.site, access.buffer,
                            verdict,         core_.now().step,       core_.now().inner};
    if (occasion == last_settled_) return;
    const Race race{.access = access,
                    .at = current.at,
                    .in_flight = in_flight,
                    .overlap = overlap,
                    .with_itself = with_itself};
    const auto [added, taints] = Add(current, in_flight.started.site, verdict,
                                     [&](Finding& finding) { WordRace(finding, core_, race); });
    if (!taints) last_settled_ = occasion;
    if (taints) MarkRacy(current, in_flight, *taints);
    if (added == nullptr || race.with_itself || current.message != nullptr) return;
    Waits& waits = WaitsOn(in_flight.semaphore);
    if (waits.partial_wait.happened()) {
      AddPartialWait(*added, core_, race, waits.partial_wait, waits.dmas);
    } else {
      waits.unfinished.push_back({added, race, waits.dmas});
      record_.with_unfinished.insert(&waits);
      ++access.buffer->watchers;  // To hear of that line again.
    }
  }

  void Report(const TimedAccess& current, const PastAccess& past, const Hull& overlap) {
    const Access& access = current.access;
    const auto is_by_block = [&](const Access& one) {
      return one.kind == AccessKind::kWriteBack && one.writes &&
             core_.program().IsWrittenByBlock(core_.AddressOf(*one.buffer).index);
    };
    if (is_by_block(access) && is_by_block(past.access)) return;
    const bool likely_over =
        past.remote != nullptr && current.clock.Covers(past.remote->likely_completed);
    const bool can_follow = access.writes && past.access.writes &&
                            past.access.write_kind != WriteKind::kAdds && CanFollow(current);
    const auto withheld =
        Add(current, past.at.site, VerdictFor(likely_over, can_follow), [&](Finding& finding) {
          WordUnordered(finding, core_, access, current.at, current.message, past, overlap);
        });
    if (!withheld.taints) return;
    racy_data_.MarkOverwritten(*access.buffer, Intersection(access.region, past.access.region),
                               *withheld.taints);
  }

  void ReportEarly(const Message& message, const Buffer& reached) {
    core_.log().Add({FindingKind::kRace, FirstOnLine(message.sent.site), kCallSite, &reached},
                    [&](Finding& finding) {
                      WordEarlyArrival(finding, core_, message, *reached.spec);
                      if (message.transfer != nullptr)
                        AddStraySignal(finding, message.transfer->sender);
                    });
  }

  // Several accesses on one line make one finding.
  SiteId FirstOnLine(SiteId site) {
    const auto same_line = [](const SourceLocation& a, const SourceLocation& b) {
      return a.line == b.line && a.file == b.file;
    };
    const auto [entry, is_new] = first_on_line_.try_emplace(site, site);
    if (!is_new) return entry->second;
    for (const SiteId first : firsts_) {
      if (std::ranges::equal(FramesOf(core_, first), FramesOf(core_, site), same_line))
        return entry->second = first;
    }
    return firsts_.emplace_back(site);
  }

  DeviceRecord& record_;
  RacyData& racy_data_;
  ProgramPoint stray_signal_;  // Another call's signal that has ended a wait on the barrier.
  // A race that has been reported and marks no data. An accepted one may come at every access.
  std::optional<Occasion> last_settled_;
  absl::flat_hash_map<SiteId, SiteId> first_on_line_;
  std::vector<SiteId> firsts_;
  // By their numbers.
  std::map<CoreId, std::set<int64_t>> unwaited_sends_;
  absl::flat_hash_map<int64_t, std::shared_ptr<RemoteDma>> unconfirmed_sends_;
};

}  // namespace

std::unique_ptr<Observer> MakeRaceCheck(Core& core) { return std::make_unique<RaceCheck>(core); }

}  // namespace smalti::interp
