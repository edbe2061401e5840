#include "interp/ops/sync.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "interp/machine/core.h"
#include "interp/memory/tiles.h"

namespace smalti::interp::ops {

namespace {

// Sending more at once would only take memory.
constexpr size_t kMostUnsent = 256;

// Whether the core has yielded, so that what it has sent can be delivered.
bool YieldsToSend(Core& core, const Peer& peer) {
  if ((!peer.device && !peer.core && !peer.subcore) ||
      core.device_state().outbox.size() < kMostUnsent)
    return false;
  core.Suspend({});
  return true;
}

// Absent if there is no such core.
std::optional<CoreId> TargetCore(Core& core, const Peer& peer, SemaphoreRef semaphore) {
  if (!peer.device && !peer.core && !peer.subcore && !peer.kind)
    return core.halted() ? std::nullopt : std::optional(core.id());
  const auto resolve = [&](std::optional<Slot> slot, int32_t& index, const char* what,
                           int32_t count) {
    if (!slot) return true;
    core.RequireDefined(core.scalar(*slot).taint, Decision::kAddress);
    index = core.scalar(*slot).AsInt();
    if (index >= 0 && index < count) return true;
    if (!core.halted()) core.Raise(fault::NoSuchPeer{what, index, count});
    return false;
  };
  const DeviceState& device_state = core.device_state();
  CoreId id = core.id();
  CoreName name = core.name();
  name.kind = peer.kind.value_or(name.kind);
  const bool is_running = core.program().RunsOn(name.kind);
  CoreName last = {.core = CoreName::kMost - 1, .subcore = CoreName::kMost - 1};
  for (const Core* other : device_state.cores) {
    if (other->name().kind == name.kind) last = other->name();
  }
  if (!is_running) name = {.kind = name.kind};
  name.core = std::min(name.core, last.core);
  if (name.kind != CoreKind::kVectorSubcore) name.subcore = last.subcore = 0;
  const bool exists =
      resolve(peer.device, id.device, "device", device_state.context().device_count()) &&
      resolve(peer.core, name.core, "core", last.core + 1) &&
      resolve(peer.subcore, name.subcore, "subcore", last.subcore + 1);
  if (!exists || core.halted()) return std::nullopt;
  if (is_running) return CoreId{.device = id.device, .core = name.number()};
  // This core holds the semaphore for the first of that kind.
  if (id == core.id() && name.core == 0 && name.subcore == 0 && semaphore &&
      !semaphore.buffer->persistent.empty())
    return id;
  core.log().Unsupported(
      "a DMA or signal to a kind of core that does not run the kernel, unless it goes to this "
      "device's first such core, on a semaphore that the kernel takes or returns");
  return std::nullopt;
}

Message MessageTo(Core& core, CoreId to, SemaphoreRef semaphore, int64_t amount) {
  DeviceState& device_state = core.device_state();
  return {.from = core.id(),
          .to = to,
          .call = device_state.context().call,
          .sent = device_state.WithGlobalSite(core.now()),
          .clock = std::make_shared<const VectorClock>(core.clock),
          .known_at_entry = device_state.context().clock.At(device_state.AgentOf(to.device, 0)),
          .semaphore = core.AddressOf(semaphore),
          .amount = amount};
}

void Send(Core& core, Message message) {
  core.clock.Tick(core.epoch().agent);
  core.Notify(&Observer::OnSend, message);
  core.device_state().outbox.push_back(std::move(message));
}

constexpr int64_t kBeyondAnyBuffer = int64_t{1} << 50;

int64_t BitsIn(const Ref& ref) {
  int64_t bits = BitsOf(ref.type);
  for (int axis = 0; axis < ref.rank; ++axis) {
    if (__builtin_mul_overflow(bits, ref.axes[axis].size, &bits)) bits = kBeyondAnyBuffer;
  }
  return bits;
}

int64_t AmountFor(SemaphoreRef semaphore, int64_t bits) {
  // Kernels for real TPUs count on a copy of nothing not to signal.
  if (!semaphore.buffer->spec->counts_bytes) return bits > 0 ? 1 : 0;
  return (std::min(bits, kBeyondAnyBuffer) + 7) / 8;
}

void Add(Core& core, SemaphoreRef semaphore, int64_t amount) {
  if (amount == 0) return;
  if (semaphore.buffer->spec->remotely_accessible) {
    semaphore->Add({.amount = amount, .sent = core.now()});
  } else {
    semaphore->count += amount;
    semaphore->last_signal = core.now();
  }
  core.fruitless_polls = 0;
  core.Notify(&AccessObserver::OnSignal, semaphore, amount);
}

void Take(Core& core, SemaphoreRef semaphore, int64_t amount) {
  if (semaphore->count < amount && !core.ignores_waits()) {
    return core.Suspend({.semaphore = semaphore, .amount = amount});
  }
  semaphore->count -= amount;
  if (amount != 0) semaphore->last_wait = core.now();
  if (semaphore.buffer->spec->remotely_accessible) {
    semaphore->credits.Take(amount, [&](const Credit& credit) {
      core.clock.Join(*credit.clock);
      core.Notify(&Observer::OnAcquire, semaphore, credit);
    });
  }
  core.Notify(&AccessObserver::OnWait, semaphore, amount);
}

// Sizes that are known only at run time may differ: then the smaller side is too small.
void CheckSizes(Core& core, const Ref& source, const Ref& target) {
  for (int axis = 0; axis < source.rank && !core.halted(); ++axis) {
    const int64_t from = source.axes[axis].size;
    const int64_t to = target.axes[axis].size;
    if (from != to) core.Raise(fault::SizeMismatch{source, target});
  }
}

// A copy may run on to the end of a buffer's last tile, as `emit_pipeline` does for an edge block.
Ref WithLastTiles(Ref ref, const Dims& shape, Tiling tiling) {
  for (int i = 0; i < ref.rank; ++i) {
    const RefAxis& axis = ref.axes[i];
    if (axis.buffer_axis >= 0 && axis.start < axis.limit &&
        axis.start + shape[i] == PaddedSize(*ref.buffer->spec, axis.buffer_axis, tiling)) {
      ref.Pad(i, shape[i]);
    }
  }
  return ref;
}

// The two ends of a copy. Each is what lies inside its own buffer.
struct Ends {
  const Ref& from;
  const Ref& to;
  Dims shape;
  Place read;
  Place written;

  bool is_whole() const { return read.region.shape == shape && written.region.shape == shape; }
  Dma AsDma(SemaphoreRef sent, SemaphoreRef arrived) const {
    return {.source = {from.buffer, Footprint(read), AccessKind::kDmaSource, false},
            .target = {to.buffer, Footprint(written), AccessKind::kDmaTarget, true},
            .source_semaphore = sent,
            .target_semaphore = arrived};
  }
};

void CopyHere(Core& core, Ends& ends, SemaphoreRef sent, SemaphoreRef arrived) {
  auto& [from, to, shape, read, written] = ends;
  if (!core.Claim(written)) return;
  Dma dma = ends.AsDma(sent, arrived);
  if (ends.is_whole()) dma.target.write_kind = WriteKindOfCopy(core, written, read);
  if (arrived) dma.pipeline = arrived.buffer->spec->pipeline;
  core.Notify(&AccessObserver::OnDmaStart, dma);
  if (to.buffer->spec->shape_only) return;
  core.PrepareWrite(written);
  if (!ends.is_whole()) {
    core.MakePadding(written);
    std::tie(read, written) = CommonPart(from, to, shape);
  }
  if (!written.region.empty() && !Copy(written, read, core.threads())) {
    to.buffer->last_undefined_write = core.now();
    core.origins().NoteRead(FirstTaint(read), *from.buffer->spec, core.now());
  }
  // The slot will serve another block. A TPU leaves these bits in it, so they are kept.
  if (dma.pipeline == PipelineRole::kOutput && !core.options().compat.zeroed)
    SetTaint(read, core.origins().GuessFor(OriginKind::kStale, *from.buffer->spec));
}

void AttachPayload(Core& core, const Ends& ends, Message& message) {
  const auto [read, filled] = ends.is_whole() ? std::pair(ends.read, ends.written)
                                              : CommonPart(ends.from, ends.to, ends.shape);
  message.transfer = std::make_shared<Transfer>();
  Transfer& transfer = *message.transfer;
  transfer.buffer = core.AddressOf(*ends.to.buffer);
  transfer.written = ends.written;
  transfer.filled = filled;
  transfer.written.buffer = transfer.filled.buffer = nullptr;
  core.device_state().Pack(message.transfer, read,
                           /*may_lend=*/message.to.device != core.id().device);
}

}  // namespace

SemaphoreRef SemaphoreAt(Core& core, Slot slot) {
  const Ref& ref = core.ref(slot);
  core.RequireDefined(ref.taint, Decision::kAddress);
  if (core.halted()) return {};
  if (!ref.dropped) return {.buffer = ref.buffer, .index = ref.offset};
  core.Raise(fault::OutOfBounds{*ref.buffer, AccessKind::kSemaphore, *ref.dropped});
  return {};
}

void CountMoved(Core& core, SemaphoreRef semaphore, const Ref& moved) {
  if (semaphore) Add(core, semaphore, AmountFor(semaphore, BitsIn(moved)));
}

Place Reachable(Core& core, const Ref& ref, const Dims& shape, AccessKind kind) {
  const Dims first = Dims::Filled(ref.rank, 0);
  Target target = ref.Locate(first, shape, {});
  if (target.overrun) {
    target = WithLastTiles(ref, shape, Tiling::Of(*core.options().chip)).Locate(first, shape, {});
  }
  const bool is_allowed = kind == AccessKind::kDmaSource && core.options().compat.stray_reads;
  if (target.overrun && !is_allowed && !core.halted()) {
    core.Raise(fault::OutOfBounds{*ref.buffer, kind, *target.overrun});
  }
  return target.place;
}

std::pair<Place, Place> CommonPart(const Ref& source, const Ref& target, Dims shape) {
  Dims first = Dims::Filled(source.rank, 0);
  Target from = source.Locate(first, shape, {});
  Target to = target.Locate(first, shape, {});
  if (from.place.region.empty()) to.place.region = from.place.region;
  if (to.place.region.empty()) {
    from.place.region = to.place.region;
    return {from.place, to.place};
  }
  for (int axis = 0; axis < source.rank; ++axis) {
    first[axis] = std::max(from.skipped[axis], to.skipped[axis]);
    const int64_t end = std::min(from.skipped[axis] + from.place.region.shape[axis],
                                 to.skipped[axis] + to.place.region.shape[axis]);
    shape[axis] = std::max<int64_t>(end - first[axis], 0);
  }
  return {source.Locate(first, shape, {}).place, target.Locate(first, shape, {}).place};
}

WriteKind WriteKindOfCopy(const Core& core, const Place& to, const Place& from) {
  const bool may_matter = core.program().is_sparse() && to.buffer->spec->space != Space::kVmem &&
                          core.ContentsMatter(*to.buffer);
  return may_matter && HoldSame(to, from) ? WriteKind::kRepeats : WriteKind::kPlain;
}

void DmaStart::Run(Core& core) const {
  if (YieldsToSend(core, peer)) return;
  const Ref& from = core.ref(source);
  const Ref& to = core.ref(target);
  core.RequireDefined(std::max(from.size_taint, to.size_taint), Decision::kAddress);
  CheckSizes(core, from, to);
  Dims shape = from.shape();
  for (int axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = std::min(shape[axis], to.axes[axis].size);
  }
  // A copy of nothing goes nowhere, so its addresses do not matter.
  if (std::ranges::find(shape, 0) == shape.end()) {
    core.RequireDefined(std::max(from.taint, to.taint), Decision::kAddress);
  }
  Ends ends{.from = from,
            .to = to,
            .shape = shape,
            .read = Reachable(core, from, shape, AccessKind::kDmaSource),
            .written = Reachable(core, to, shape, AccessKind::kDmaTarget)};
  const SemaphoreRef sent =
      source_semaphore ? SemaphoreAt(core, *source_semaphore) : SemaphoreRef{};
  const SemaphoreRef arrived = SemaphoreAt(core, target_semaphore);
  const std::optional<CoreId> target_core = TargetCore(core, peer, arrived);
  if (!target_core) return;

  const bool moves_data = !ends.read.region.empty() && !ends.written.region.empty();
  if (*target_core == core.id()) {
    if (moves_data) {
      CopyHere(core, ends, sent, arrived);
    } else if (!ends.written.region.empty()) {
      core.PrepareWrite(ends.written);
      core.MakePadding(ends.written);
    }
    CountMoved(core, arrived, to);
  } else if (arrived) {
    Message message = MessageTo(core, *target_core, arrived, AmountFor(arrived, BitsIn(to)));
    if (moves_data && !core.ignores_waits()) {
      if (!to.buffer->spec->shape_only) AttachPayload(core, ends, message);
      Dma dma = ends.AsDma(sent, arrived);
      dma.message = &message;
      core.Notify(&AccessObserver::OnDmaStart, dma);
    }
    Send(core, std::move(message));
  }
  CountMoved(core, sent, from);
}

void DmaWait::Run(Core& core) const {
  const Ref& moved = core.ref(sized_by);
  core.RequireDefined(moved.size_taint, Decision::kSemaphoreCount);
  if (const SemaphoreRef at = SemaphoreAt(core, semaphore))
    Take(core, at, AmountFor(at, bits ? *bits : BitsIn(moved)));
}

void Signal::Run(Core& core) const {
  if (YieldsToSend(core, peer)) return;
  core.RequireDefined(core.scalar(amount).taint, Decision::kSemaphoreCount);
  const SemaphoreRef at = SemaphoreAt(core, semaphore);
  const std::optional<CoreId> target_core = at ? TargetCore(core, peer, at) : std::nullopt;
  const int32_t added = core.scalar(amount).AsInt();
  if (!target_core || added == 0) return;
  if (*target_core == core.id()) return Add(core, at, added);
  Send(core, MessageTo(core, *target_core, at, added));
}

void Wait::Run(Core& core) const {
  core.RequireDefined(core.scalar(amount).taint, Decision::kSemaphoreCount);
  if (const SemaphoreRef at = SemaphoreAt(core, semaphore))
    Take(core, at, core.scalar(amount).AsInt());
}

void ReadSemaphore::Run(Core& core) const {
  const SemaphoreRef at = SemaphoreAt(core, semaphore);
  core.scalar(result) = {.bits = at ? static_cast<Lane>(at->count) : 0};
  if (!at) return;
  // A loop that may end by itself is never taken to be stuck, however long it is.
  if (++core.fruitless_polls > Core::kMostFruitlessPolls / 2 && !may_spin) core.fruitless_polls = 1;
  // A loop that waits for another core must let it run.
  const bool yields = core.program().has_remote_ops && core.fruitless_polls == Core::kPollsPerTurn;
  if (yields || core.fruitless_polls > Core::kMostFruitlessPolls) {
    return core.Suspend({.semaphore = at, .polling = true});
  }
  at->credits.JoinInto(core.clock);
  core.Notify(&Observer::OnSemaphoreRead, at);
}

}  // namespace smalti::interp::ops
