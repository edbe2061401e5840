#include "interp/ops/sync.h"

#include <algorithm>
#include <limits>

#include "interp/exec/core.h"
#include "interp/memory/tiles.h"

namespace smalti::interp::ops {

namespace {

// No loop that is not a wait reads unchanging semaphores this often.
constexpr int64_t kMostFruitlessPolls = int64_t{1} << 22;

// Null if the ref is outside its array of semaphores.
SemaphoreRef SemaphoreAt(Core& core, Slot slot) {
  const Ref& ref = core.ref(slot);
  core.RequireDefined(ref.taint, Decision::kAddress);
  if (core.halted()) return {};
  if (!ref.dropped) return {.buffer = ref.buffer, .index = ref.offset};
  core.Notify(&Observer::OnOverrun, *ref.buffer, AccessKind::kSemaphore, *ref.dropped);
  return {};
}

bool IsThisCore(Core& core, const Peer& peer) {
  const auto is = [&](std::optional<Slot> slot, int32_t own) {
    if (!slot) return true;
    core.RequireDefined(core.scalar(*slot).taint, Decision::kAddress);
    return core.scalar(*slot).AsInt() == own;
  };
  const bool same_device = is(peer.device, core.options().device_id);
  const bool same_core = is(peer.core, 0);
  if (!(same_device && same_core) && !core.halted()) {
    core.log().Unsupported(same_device ? "a DMA or signal to another core"
                                       : "a DMA or signal to another device");
  }
  return !core.halted();
}

int64_t AmountFor(SemaphoreRef semaphore, const Ref& moved) {
  if (!semaphore.buffer->spec->counts_bytes) return 1;
  constexpr int64_t kBeyondAnyBuffer = int64_t{1} << 50;
  int64_t bits = BitsOf(moved.type);
  for (int axis = 0; axis < moved.rank; ++axis) {
    if (__builtin_mul_overflow(bits, moved.axes[axis].size, &bits)) bits = kBeyondAnyBuffer;
  }
  return (std::min(bits, kBeyondAnyBuffer) + 7) / 8;
}

void Add(Core& core, SemaphoreRef semaphore, int64_t amount) {
  if (amount == 0) return;
  semaphore->count += amount;
  semaphore->last_signal = core.now();
  core.fruitless_polls = 0;
  core.Notify(&Observer::OnSignal, semaphore, amount);
}

void Take(Core& core, SemaphoreRef semaphore, int64_t amount) {
  if (semaphore->count < amount) return core.Suspend({.semaphore = semaphore, .amount = amount});
  semaphore->count -= amount;
  if (amount != 0) semaphore->last_wait = core.now();
  core.Notify(&Observer::OnWait, semaphore, amount);
}

// Sizes that are known only at run time may differ: then the smaller side is too small.
void CheckSizes(Core& core, const Ref& source, const Ref& target) {
  for (int axis = 0; axis < source.rank && !core.halted(); ++axis) {
    const int64_t from = source.axes[axis].size;
    const int64_t to = target.axes[axis].size;
    if (from != to) core.Notify(&Observer::OnSizeMismatch, source, target);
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

Place Reachable(Core& core, const Ref& ref, const Dims& shape, AccessKind kind) {
  const Dims first = Dims::Filled(ref.rank, 0);
  Target target = ref.Locate(first, shape, {});
  if (target.overrun) {
    target = WithLastTiles(ref, shape, Tiling::Of(*core.options().chip)).Locate(first, shape, {});
  }
  if (target.overrun && !core.halted()) {
    core.Notify(&Observer::OnOverrun, *ref.buffer, kind, *target.overrun);
  }
  return target.place;
}

// The elements of a copy that are inside both buffers.
std::pair<Place, Place> CommonPart(const Ref& source, const Ref& target, Dims shape) {
  Dims first = Dims::Filled(source.rank, 0);
  for (int axis = 0; axis < source.rank; ++axis) {
    const RefAxis& from = source.axes[axis];
    const RefAxis& to = target.axes[axis];
    first[axis] = std::max({int64_t{0}, -from.start, -to.start});
    const int64_t end = std::min({shape[axis], from.limit - from.start, to.limit - to.start});
    shape[axis] = source.dropped || target.dropped ? 0 : std::max<int64_t>(end - first[axis], 0);
  }
  return {source.Locate(first, shape, {}).place, target.Locate(first, shape, {}).place};
}

}  // namespace

void DmaStart::Run(Core& core) const {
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
  Place read = Reachable(core, from, shape, AccessKind::kDmaSource);
  Place written = Reachable(core, to, shape, AccessKind::kDmaTarget);
  const SemaphoreRef sent =
      source_semaphore ? SemaphoreAt(core, *source_semaphore) : SemaphoreRef{};
  const SemaphoreRef arrived = SemaphoreAt(core, target_semaphore);
  if (!IsThisCore(core, peer)) return;

  if (!read.region.empty() && !written.region.empty()) {
    core.Notify(&Observer::OnDmaStart,
                Dma{.source = {from.buffer, Footprint(read), AccessKind::kDmaSource, false},
                    .target = {to.buffer, Footprint(written), AccessKind::kDmaTarget, true},
                    .source_semaphore = sent,
                    .target_semaphore = arrived});
    core.PrepareWrite(written);
    if (!(read.region.shape == shape && written.region.shape == shape)) {
      SetTaint(written, core.origins().TaintFor(OriginKind::kPadding, *to.buffer->spec));
      std::tie(read, written) = CommonPart(from, to, shape);
    }
    if (!written.region.empty() && !Copy(written, read)) {
      to.buffer->last_undefined_write = core.now();
      core.origins().NoteRead(FirstTaint(read), *from.buffer->spec, core.now());
    }
  }
  if (sent) Add(core, sent, AmountFor(sent, from));
  if (arrived) Add(core, arrived, AmountFor(arrived, to));
}

void DmaWait::Run(Core& core) const {
  const Ref& moved = core.ref(sized_by);
  core.RequireDefined(moved.size_taint, Decision::kSemaphoreCount);
  if (const SemaphoreRef at = SemaphoreAt(core, semaphore)) Take(core, at, AmountFor(at, moved));
}

void Signal::Run(Core& core) const {
  core.RequireDefined(core.scalar(amount).taint, Decision::kSemaphoreCount);
  const SemaphoreRef at = SemaphoreAt(core, semaphore);
  if (at && IsThisCore(core, peer)) Add(core, at, core.scalar(amount).AsInt());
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
  if (++core.fruitless_polls > kMostFruitlessPolls) {
    return core.Suspend({.semaphore = at, .polling = true});
  }
  core.Notify(&Observer::OnSemaphoreRead, at);
}

}  // namespace smalti::interp::ops
