// Writes what one core does to its device's trace.
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "interp/base/stable_hash.h"
#include "interp/checks/orders/trace.h"
#include "interp/machine/core.h"

namespace smalti::interp {

namespace {

struct RecordedBuffer {
  const BufferSpec* spec = nullptr;  // The trace's copy.
  uint64_t writes = 0;
};

// A peer's DMA can end the wait for a local one, even between buffers that no peer can reach. Most
// kernels have many such accesses and no such wait, so only a call's first are recorded.
constexpr int kMostPrivateAccesses = 512;

// One for all the cores of a call.
struct CallRecording {
  absl::flat_hash_map<const Semaphore*, int32_t> semaphores;
  absl::flat_hash_map<const Buffer*, RecordedBuffer> buffers;
  absl::flat_hash_set<std::pair<int32_t, int32_t>> senders;  // The cores that it has heard from.
  absl::flat_hash_set<Buffer*> watched;                      // Private buffers that DMAs have used.
  int private_accesses = 0;
};

class TraceRecorder : public Observer, public AccessObserver {
 public:
  TraceRecorder(Core& core, DeviceTrace& trace, int32_t agent)
      : core_(core),
        trace_(trace),
        agent_(agent),
        call_(trace.calls.back()),
        recording_(core.device_state().Common<CallRecording>()),
        has_siblings_(core.device_state().cores.size() > 1) {}

  void OnAccess(const Access& access) override {
    if (access.kind == AccessKind::kFree || !IsFollowed(*access.buffer) || Repeats(access)) return;
    AddAccess(access, Now());
  }

  void OnDmaStart(const Dma& dma) override {
    if (!dma.target_semaphore) return;
    if (dma.message == nullptr) {
      Watch(*dma.source.buffer);
      Watch(*dma.target.buffer);
    }
    dma_ = SyncEvent{.is_dma = true,
                     .signals_source = static_cast<bool>(dma.source_semaphore),
                     .source = Fingerprint(dma.source)};
    if (dma.offsets != nullptr && IsFollowed(*dma.offsets->buffer)) AddAccess(*dma.offsets, Now());
    if (IsFollowed(*dma.source.buffer)) AddAccess(dma.source, Now());
    if (dma.message == nullptr && !dma.repeats_target && IsFollowed(*dma.target.buffer))
      AddAccess(dma.target, Now());
  }

  void OnSend(Message& message) override {
    if (trace_.HasRoom()) trace_.sends.emplace_back(MessageId(message), AddSignal());
  }

  void OnSignal(SemaphoreRef semaphore, int64_t amount) override {
    if (!trace_.HasRoom()) return;
    trace_.AddArrival(IndexOf(semaphore, semaphore->count - amount), core_.id(),
                      {.amount = amount, .sender = AddSignal()}, nullptr);
  }

  void OnArrival(const Message& message, const Access* target, SemaphoreRef semaphore) override {
    if (message.kind == Message::Kind::kAck || !trace_.HasRoom()) return;
    trace_.AddArrival(IndexOf(semaphore, semaphore->count), message.from,
                      {.amount = message.amount, .message = MessageId(message)},
                      target != nullptr ? &message.transfer->sender : nullptr);
    if (target != nullptr) AddAccess(*target, message.sent, MessageId(message));
    // If a sender's first message comes after the entry, so do its others.
    if (!NeedsEntry(message) ||
        !recording_.senders.emplace(message.from.device, message.from.core).second)
      return;
    trace_.accesses.push_back(
        {.kind = TracedAccess::Kind::kArrival,
         .how = target != nullptr ? AccessKind::kDmaTarget : AccessKind::kSemaphore,
         .buffer = Recorded(target != nullptr ? *target->buffer : *semaphore.buffer).spec,
         .call = &call_,
         .at = message.sent,
         .message = MessageId(message)});
  }

  void OnWait(SemaphoreRef semaphore, int64_t amount) override {
    if (amount == 0 || !trace_.HasRoom()) return;
    const int32_t index = IndexOf(semaphore, semaphore->count + amount);
    trace_.semaphores[index].taken += amount;
    trace_.semaphores[index].keeps_order |= amount < 0;
    AddWait(index, /*drains=*/semaphore->count <= 0);
  }

  void OnSemaphoreRead(SemaphoreRef semaphore) override {
    if (trace_.is_cut_short) return;
    const int32_t index = IndexOf(semaphore, semaphore->count);
    TracedSemaphore& traced = trace_.semaphores[index];
    traced.keeps_order = true;
    if (traced.drained < traced.arrivals.size() && trace_.HasRoom())
      AddWait(index, /*drains=*/true);
  }

 private:
  std::vector<SyncEvent>& events() { return trace_.cores[core_.index()]; }
  EventId Next() { return {agent_, static_cast<int32_t>(events().size())}; }
  ProgramPoint Now() { return core_.device_state().WithGlobalSite(core_.now()); }

  bool IsShared(const Buffer& buffer) const {
    const BufferSpec& spec = *buffer.spec;
    return spec.remotely_accessible || (has_siblings_ && spec.written && spec.space == Space::kHbm);
  }

  bool IsFollowed(const Buffer& buffer) const {
    return IsShared(buffer) ||
           (!recording_.watched.empty() && recording_.watched.contains(&buffer));
  }

  void Watch(Buffer& buffer) {
    if (recording_.private_accesses >= kMostPrivateAccesses || !buffer.spec->written ||
        IsShared(buffer))
      return;
    if (recording_.watched.insert(&buffer).second) ++buffer.watchers;
  }

  void CountPrivateAccess() {
    if (++recording_.private_accesses < kMostPrivateAccesses) return;
    for (Buffer* buffer : recording_.watched) --buffer->watchers;
    recording_.watched.clear();
  }

  // An earlier kernel may have set an operand and a persistent semaphore aside for a DMA.
  bool NeedsEntry(const Message& message) const {
    if (message.from.device == core_.id().device || core_.program().starts_with_barrier)
      return false;
    if (message.semaphore.key == 0) return true;
    if (message.transfer == nullptr) return false;
    const BufferAddress& address = message.transfer->buffer;
    return address.kind != BufferAddress::Kind::kArray ||
           !core_.program().arrays[address.index].operand;
  }

  RecordedBuffer& Recorded(const Buffer& buffer) {
    RecordedBuffer& recorded = recording_.buffers[&buffer];
    if (recorded.spec == nullptr) recorded.spec = &trace_.buffers.emplace_back(*buffer.spec);
    return recorded;
  }

  int32_t IndexOf(SemaphoreRef semaphore, int64_t count) {
    const auto [entry, is_new] = recording_.semaphores.try_emplace(&*semaphore);
    if (!is_new) return entry->second;
    const Buffer& buffer = *semaphore.buffer;
    if (buffer.persistent.empty()) {
      entry->second = static_cast<int32_t>(trace_.semaphores.size());
      trace_.semaphores.push_back({.initial = count});
    } else {
      entry->second = trace_.PersistentSemaphore(buffer.persistent[semaphore.index]->first, count);
    }
    trace_.semaphores[entry->second].spec = Recorded(buffer).spec;
    trace_.semaphores[entry->second].index = semaphore.index;
    return entry->second;
  }

  uint64_t Fingerprint(const Access& source) {
    const Region& region = source.region;
    uint64_t hash = Mix(reinterpret_cast<uintptr_t>(source.buffer), region.offset);
    for (int axis = 0; axis < region.shape.size(); ++axis)
      hash = Mix(Mix(hash, region.shape[axis]), region.strides[axis]);
    return IsFollowed(*source.buffer) ? Mix(hash, Recorded(*source.buffer).writes) : hash;
  }

  // Whether the core has just made the same access, with no signal or wait since.
  bool Repeats(const Access& access) {
    if (trace_.accesses.empty()) return false;
    const TracedAccess& last = trace_.accesses.back();
    return last.kind == TracedAccess::Kind::kMemory && last.how == access.kind &&
           last.next.agent == Next().agent && last.next.index == Next().index &&
           last.writes == access.writes && last.write_kind == access.write_kind &&
           last.buffer == Recorded(*access.buffer).spec &&
           trace_.RegionAt(last.region) == access.region;
  }

  void AddAccess(const Access& access, ProgramPoint at, const MessageId& message = {}) {
    if (!IsShared(*access.buffer)) CountPrivateAccess();
    trace_.lacks_accesses |= trace_.accesses.size() >= DeviceTrace::kMostAccesses;
    if (trace_.lacks_accesses || trace_.is_cut_short) return;
    RecordedBuffer& buffer = Recorded(*access.buffer);
    buffer.writes += access.writes ? 1 : 0;
    trace_.accesses.push_back({.how = access.kind,
                               .writes = access.writes,
                               .write_kind = access.write_kind,
                               .buffer = buffer.spec,
                               .call = &call_,
                               .at = at,
                               .next = message ? EventId{} : Next(),
                               .message = message,
                               .region = trace_.AddRegion(access.region)});
  }

  EventId AddSignal() {
    const EventId id = Next();
    SyncEvent event = std::exchange(dma_, {});
    dma_.is_dma = event.signals_source;
    event.at = Now();
    event.call = &call_;
    events().push_back(event);
    return id;
  }

  void AddWait(int32_t semaphore, bool drains) {
    TracedSemaphore& traced = trace_.semaphores[semaphore];
    while (drains && traced.drained < traced.arrivals.size())
      traced.arrivals[traced.drained++].drained = Next();
    events().push_back({.is_wait = true,
                        .semaphore = semaphore,
                        .arrived = static_cast<int32_t>(traced.arrivals.size()),
                        .taken = traced.taken,
                        .at = Now(),
                        .call = &call_});
    dma_ = {};
  }

  Core& core_;
  DeviceTrace& trace_;
  int32_t agent_;
  const TracedCall& call_;
  CallRecording& recording_;
  bool has_siblings_;
  SyncEvent dma_;  // The next signal, if a DMA that has started is to give it.
};

}  // namespace

std::unique_ptr<Observer> MakeTraceRecorder(Core& core, DeviceTrace& trace, int32_t agent) {
  return std::make_unique<TraceRecorder>(core, trace, agent);
}

}  // namespace smalti::interp
