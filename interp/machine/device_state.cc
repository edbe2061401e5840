#include "interp/machine/device_state.h"

#include <algorithm>
#include <utility>

#include "interp/base/global_site.h"
#include "interp/machine/core.h"
#include "interp/memory/poison.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

bool SameElements(const VectorValue& block, const Place& place, const Elements& memory) {
  const Dims& shape = place.region.shape;
  if (block.data != memory.data || block.type->bytes() != StoredBytes(place.type)) return false;
  if (block.type->count != Product(shape)) return false;
  // A value often lacks the ref's axes of size 1.
  const auto strides = ReshapedStrides(shape, memory.strides, block.type->shape);
  if (!strides) return false;
  for (int axis = 0; axis < strides->size(); ++axis) {
    if (block.type->shape[axis] != 1 && block.strides[axis] != (*strides)[axis]) return false;
  }
  return true;
}

}  // namespace

DeviceState::DeviceState(Call& call, DeviceContext context, bool known_defined)
    : call_(call), context_(std::move(context)), arrays_(call.program().arrays.size()) {
  const Program& program = call.program();
  for (int i = 0; i < std::ssize(arrays_); ++i) {
    const ArrayPlan& plan = program.arrays[i];
    Buffer& array = arrays_[i];
    array.spec = &plan.spec;
    array.size = Product(plan.spec.shape);
    array.data = call.array(i);
    array.shadow.Reset(array.size, 0);
    // An array of semaphores holds keys.
    if (plan.spec.space == Space::kSemaphore || plan.spec.shape_only) continue;
    if (call.IsUnfilled(plan) && !known_defined) {
      array.shadow.Reset(array.size, origins_.GuessFor(OriginKind::kOperand, plan.spec));
    } else if (plan.operand && !known_defined) {
      TaintPoison(array, call.options().threads,
                  [&] { return origins_.GuessFor(OriginKind::kOperand, plan.spec); });
    }
    if (!plan.operand && call.options().compat.zeroed) continue;
    // Whole blocks are cheaper to count than elements, so their windows do that.
    if (!plan.operand && !program.IsWrittenByBlock(i)) {
      array.shadow.Reset(array.size, origins_.TaintFor(OriginKind::kUnwritten, plan.spec));
    }
  }
}

Core* DeviceState::Find(int32_t number) const {
  const auto found =
      std::ranges::find(cores, number, [](const Core* core) { return core->id().core; });
  return found == cores.end() ? nullptr : *found;
}

int16_t DeviceState::NumberOf(int32_t device) const {
  return static_cast<int16_t>(context_.device_count() > 1 ? context_.devices[device] : -1);
}

ProgramPoint DeviceState::WithGlobalSite(ProgramPoint point) {
  if (IsGlobalSite(point.site)) return point;
  SiteId& id = global_sites_[point.site];
  if (id == 0) id = IdOf({.frames = call_.program().sites[point.site], .grid = call_.grid()});
  point.site = id;
  return point;
}

void DeviceState::PrepareWrite(const Place& place, const Core* writer,
                               std::span<const Slot> spared) {
  Buffer& buffer = *place.buffer;
  const Place touched{.buffer = &buffer, .type = buffer.spec->type, .region = Footprint(place)};
  const Elements memory = Memory(touched);
  const std::byte* last =
      memory.data + Reach(touched.region.shape, memory.strides) * buffer.element_bytes();
  const auto is_apart = [&](const Elements& lent, const Dims& shape, int bytes) {
    return lent.data > last || lent.data + Reach(shape, lent.strides) * bytes < memory.data;
  };
  buffer.lent = false;
  const bool is_own = writer != nullptr && !buffer.spec->remotely_accessible &&
                      (buffer.spec->role == Role::kScratch || buffer.spec->role == Role::kScoped);
  for (Core* core : cores) {
    if (is_own && core != writer) continue;
    for (Slot slot = 0; slot < static_cast<Slot>(core->program().vector_slots); ++slot) {
      VectorValue& block = core->vector(slot);
      if (block.lender != &buffer) continue;
      const bool is_spared = core == writer && std::ranges::find(spared, slot) != spared.end();
      if (is_apart(block, block.type->shape, block.type->bytes()) ||
          (is_spared && SameElements(block, place, memory))) {
        buffer.lent = true;
      } else {
        block.Detach();
      }
    }
  }
  for (const auto& loan : loans_) {
    DmaPayload& payload = loan->payload;
    if (payload.lender != &buffer) continue;
    if (is_apart(payload, payload.shape, payload.element_bytes)) {
      buffer.lent = true;
    } else {
      payload.Detach();
    }
  }
}

void DeviceState::Pack(const std::shared_ptr<Transfer>& transfer, const Place& source,
                       bool may_lend) {
  DmaPayload& payload = transfer->payload;
  payload.element_bytes = StoredBytes(source.type);
  payload.shape = source.region.shape;
  const bool defined = IsDefined(source);
  const bool is_array = source.buffer->spec->space == Space::kHbm && !source.buffer->storage;
  if (!may_lend || !is_array || !defined || source.repacked() || source.region.empty()) {
    payload.Allocate(!defined);
    return Read(source, payload);
  }
  static_cast<Elements&>(payload) = Memory(source);
  payload.lender = source.buffer;
  source.buffer->lent = true;
  loans_.push_back(transfer);
}

void DeviceState::EndLoans() {
  for (const auto& loan : loans_) {
    if (loan.use_count() > 1) loan->payload.Detach();
  }
  loans_.clear();
}

void DeviceState::FillUnfilled() {
  for (int i = 0; i < std::ssize(arrays_); ++i) {
    if (!call_.IsUnfilled(call_.program().arrays[i])) continue;
    DenseRuns runs;
    arrays_[i].shadow.ForEachUndefined(
        [&](int64_t offset, int64_t count, Taint) { AppendRun(runs, {offset, count}); });
    for (const DenseRun& run : runs)
      FillWithPoison(arrays_[i], run.offset, run.count, call_.options().threads);
  }
}

void DeviceState::FinishResults(bool defined) {
  for (int i = 0; i < std::ssize(arrays_); ++i) {
    if (!call_.program().arrays[i].result || arrays_[i].spec->shape_only) continue;
    if (!defined) arrays_[i].shadow.Reset(arrays_[i].size, TaintFrom(0));
    PoisonTainted(arrays_[i]);
  }
  call_.Finish();
}

}  // namespace smalti::interp
