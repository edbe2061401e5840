#include "interp/machine/core.h"

#include <new>
#include <ranges>
#include <utility>

#include "interp/base/stable_hash.h"
#include "interp/memory/tiles.h"
#include "interp/simd/float_mode.h"

namespace smalti::interp {

namespace {

const std::atomic<bool> kNever = false;

}  // namespace

Core::Core(DeviceState& device_state, std::atomic<bool>* abandon)
    : block_counts(device_state.call().program().counted_blocks.size()),
      device_state_(device_state),
      call_(device_state.call()),
      program_(call_.program()),
      abandon_(abandon),
      stop_(call_.options().interrupt != nullptr ? call_.options().interrupt : &kNever),
      abandoned_(abandon != nullptr ? abandon : &kNever),
      index_(static_cast<int>(device_state.cores.size())),
      id_{.device = call_.options().device_id, .core = call_.partitions()[index_].core.number()},
      agent_(device_state.AgentOf(id_.device, index_)),
      now_{.device = device_state.NumberOf(id_.device),
           .core = static_cast<int16_t>(call_.partitions().size() > 1 ? id_.core : -1)},
      scalars_(program_.scalars),
      vectors_(program_.vector_slots),
      refs_(program_.ref_slots),
      own_locals_(program_.locals.size()),
      breakpoints_(program_, call_.options()),
      log_(*this) {
  device_state.cores.push_back(this);
  for (int i = 0; i < std::ssize(program_.arrays); ++i) {
    for (Slot slot : program_.arrays[i].refs) Bind(slot, array(i));
  }
  for (const WindowPlan& plan : program_.windows) {
    Window& window = windows_.emplace_back(*this, static_cast<int>(windows_.size()));
    Bind(plan.ref, window.buffer());
  }
  Core* first_sibling = *std::ranges::find(device_state.cores, name().core,
                                           [](const Core* core) { return core->name().core; });
  for (size_t i = 0; i < own_locals_.size(); ++i) {
    const LocalPlan& plan = program_.locals[i];
    Core* keeper = plan.spec.space == Space::kVmemShared ? first_sibling : this;
    Buffer& buffer = *locals_.emplace_back(&keeper->own_locals_[i]);
    buffer.spec = &plan.spec;
    buffer.size = Product(plan.spec.shape);
    if (plan.ref) Bind(*plan.ref, buffer);
    if (plan.keys || plan.spec.role == Role::kBarrier) BindPersistent(plan, buffer);
  }
}

void Core::Bind(Slot slot, Buffer& buffer) {
  const BufferSpec& spec = *buffer.spec;
  if (options().compat.padded_bounds && spec.space != Space::kSemaphore) {
    buffer.padding = spec.shape;
    for (int axis = 0; axis < spec.shape.size(); ++axis) {
      buffer.padding[axis] = PaddedSize(spec, axis, Tiling::Of(*options().chip)) - spec.shape[axis];
    }
  }
  refs_[slot].SetWhole(buffer);
}

bool Core::MustClaim(const Buffer& buffer) const {
  return device_state_.claims != nullptr && device_state_.claims->Covers(*buffer.spec);
}

bool Core::Claim(const Place& place) {
  if (!MustClaim(*place.buffer)) return true;
  if (halted()) return false;
  if (!own_claims_.Claim(*device_state_.claims, place)) Halt();
  return !halted();
}

bool Core::ContentsMatter(const Buffer& claimed) const {
  return MustClaim(claimed) ? own_claims_.last_has_contents() : claimed.is_watched();
}

void Core::MakePadding(const Place& place) {
  if (place.buffer->spec->shape_only) return;
  if (MustClaim(*place.buffer)) return Halt();
  if (!options().compat.zeroed)
    return SetTaint(place, origins().TaintFor(OriginKind::kPadding, *place.buffer->spec));
  Lane zero = 0;
  if (!place.region.empty())
    Write(place, {.data = reinterpret_cast<std::byte*>(&zero),
                  .strides = Dims::Filled(place.region.shape.size(), 0)});
}

void Core::BindPersistent(const LocalPlan& plan, Buffer& semaphores) {
  // A kernel may start a DMA that one on another kind of core is to wait for.
  const bool is_for_later = plan.owner && !program_.RunsOn(*plan.owner);
  const int32_t owner = is_for_later ? CoreName{.kind = *plan.owner}.number() : id_.core;
  for (int64_t i = 0; i < semaphores.size; ++i) {
    int64_t key = BarrierKey(program_.collective_id);
    if (plan.keys) {
      int32_t& held = reinterpret_cast<int32_t*>(array(*plan.keys).data)[i];
      const ArrayPlan& keys = program_.arrays[*plan.keys];
      int32_t passed = keys.operand ? held : 0;
      // No key is 0, which is what XLA fills the semaphores of a jax.empty_ref with.
      if (passed == 0) {
        // Every device that makes this call comes to the same key, as it would to the same address.
        const DeviceContext& context = device_state_.context();
        const uint64_t call = Mix(Mix(context.execution, context.call.kernel), context.call.count);
        passed = static_cast<int32_t>(Mix(Mix(call, *plan.keys), i) >> 34 | 1 << 30);
        if (keys.result) held = passed;
      }
      key = int64_t{1} + static_cast<uint32_t>(passed);
    }
    semaphores.persistent.push_back(device_state_.persistent().try_emplace({owner, key}).first);
  }
}

void Core::AddObserver(std::unique_ptr<Observer> observer) {
  if (auto* of_accesses = dynamic_cast<AccessObserver*>(observer.get()))
    access_observers_.push_back(of_accesses);
  observers_.push_back(std::move(observer));
}

void Core::ClearObservers() {
  access_observers_.clear();
  observers_.clear();
}

void Core::Start(const GridPartition& partition, int64_t begin, int64_t end) {
  state_ = State::kRunning;
  now_.site = kCallSite;
  now_.step = -1;
  partition_ = &partition;
  next_step_ = begin;
  end_step_ = end;
  resume_at_ = nullptr;
  own_claims_ = {};
  runs_whole_subcore_ = program_.is_sparse() && begin == 0 && end == partition.steps;
  if (runs_whole_subcore_) id_.core = partition.core.number();
  if (now_.core >= 0) now_.core = static_cast<int16_t>(id_.core);
  Notify(&Observer::OnStart);
  if (halted()) return;
  UnlessOutOfMemory([&] {
    for (int i = 0; i < std::ssize(locals_); ++i) {
      if (local(i).spec->role != Role::kScoped || local(i).spec->remotely_accessible) Allocate(i);
    }
  });
  if (begin < end) position_ = IndexAt(begin, partition.shape);
}

void Core::OpenWindows() {
  const FloatMode mode(options().numerics != Numerics::kExact);
  if (state_ == State::kRunning && next_step_ < end_step_) UnlessOutOfMemory([&] { BeginStep(); });
}

void Core::RunIgnoringWaits(std::unique_ptr<Observer> observer, const std::atomic<bool>& stop) {
  ignores_waits_ = true;
  abandoned_ = &stop;
  ClearObservers();
  AddObserver(std::move(observer));
  while (Resume() == State::kWaiting && !wait_.polling) device_state_.outbox.clear();
  device_state_.outbox.clear();
  ClearObservers();
  abandoned_ = &kNever;
  state_ = State::kHalted;
}

Core::State Core::Resume() {
  const FloatMode mode(options().numerics != Numerics::kExact);
  if (state_ == State::kWaiting) state_ = State::kRunning;
  UnlessOutOfMemory([&] {
    while (state_ == State::kRunning) {
      if (resume_at_ != nullptr) {
        Execute(std::exchange(resume_at_, nullptr));
      } else if (next_step_ < end_step_) {
        BeginStep();
      } else {
        EndSteps();
      }
    }
  });
  return state_;
}

void Core::UnlessOutOfMemory(absl::FunctionRef<void()> work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    log_.Unsupported("a kernel that needs more memory than this machine gives");
  }
}

void Core::Execute(const Instruction* instruction) {
  while (instruction != nullptr) instruction = instruction->run(*this, instruction);
}

// `position_` is the partition's `step`.
void Core::MoveTo(int64_t step) {
  const bool whole = partition_->steps == call_.steps();
  if (!whole) step = 0;
  for (int axis = 0; axis < position_.size(); ++axis) {
    const int64_t position = partition_->first[axis] + position_[axis];
    scalars_[program_.grid[axis].position] = {.bits = static_cast<Lane>(position)};
    if (!whole) step = step * grid()[axis] + position;
  }
  now_.step = step;
}

void Core::RunIndexMaps() {
  if (!prefetched_) {
    prefetched_ = true;
    for (Window& window : windows_) {
      if (window.buffer().spec->role == Role::kPrefetch) window.Follow();
    }
  }
  Execute(program_.index_maps.data());
}

void Core::BeginStep() {
  is_in_body_ = false;
  MoveTo(next_step_++);
  if (Progress* progress = options().progress)
    progress->steps_begun.fetch_add(1, std::memory_order_relaxed);
  if (stop_requested()) state_ = State::kInterrupted;
  RunIndexMaps();
  Advance(position_, partition_->shape);
  // Outputs go first, so that an input aliased to one sees what has been written back.
  for (Window& window : std::views::reverse(windows_)) {
    if (state_ == State::kRunning) window.Follow();
  }
  if (state_ != State::kRunning) return;
  last_step_ = now_.step;
  fruitless_polls = 0;
  Notify(&Observer::OnGridStep);
  is_in_body_ = true;
  resume_at_ = program_.body.data();
}

void Core::EndSteps() {
  is_in_body_ = false;
  now_.site = kCallSite;
  for (Window& window : windows_) window.Leave();
  prefetched_ = false;
  for (int i = 0; i < std::ssize(locals_) && !halted(); ++i) {
    if (local(i).spec->role == Role::kScratch) Free(i);
  }
  if (!halted()) state_ = State::kDone;
}

std::vector<Dims> Core::OutputIndicesAt(const GridPartition& partition, int64_t step) {
  const FloatMode mode(options().numerics != Numerics::kExact);
  state_ = State::kRunning;
  partition_ = &partition;
  position_ = IndexAt(step, partition.shape);
  MoveTo(step);
  RunIndexMaps();
  std::vector<Dims> indices;
  for (const WindowPlan& window : program_.windows) {
    if (!window.output()) continue;
    Dims& index = indices.emplace_back();
    for (Slot slot : window.index) index.push_back(scalars_[slot].AsInt());
  }
  return indices;
}

// A peer may reach a scoped buffer before this core enters the scope, or after it has left: on a
// TPU, its address is fixed. So one that is remotely accessible is allocated once, for the whole
// call.
void Core::Allocate(int local) {
  Buffer& buffer = *locals_[local];
  const bool allocated = buffer.storage || !buffer.semaphores.empty();
  if ((buffer.spec->remotely_accessible && allocated) || !buffer.persistent.empty() ||
      buffer.spec->shape_only)
    return;
  if (buffer.spec->space == Space::kSemaphore) return buffer.semaphores.assign(buffer.size, {});
  buffer.storage = Storage(buffer.size * buffer.element_bytes());
  buffer.data = buffer.storage.data();
  buffer.shadow.Reset(buffer.size, origins().TaintFor(OriginKind::kUnwritten, *buffer.spec));
  // In a part of the grid, scratch stands for whatever the earlier steps have left.
  const bool is_unknown = speculative() && buffer.spec->role == Role::kScratch;
  if (options().compat.zeroed && !is_unknown) buffer.Zero();
}

void Core::Free(int local) {
  if (!locals_[local]->spec->remotely_accessible) Release(*locals_[local]);
}

void Core::FreeRemotelyAccessible() {
  now_.site = kCallSite;
  for (Buffer& local : own_locals_) {
    // A DMA that is still in flight is reported once, as its semaphore's leak.
    if (!local.semaphores.empty() && local.spec->remotely_accessible) Release(local);
  }
}

void Core::Release(Buffer& local) {
  // A count that is left over may be meant for a step of another part.
  if (speculative() && std::ranges::any_of(local.semaphores, &Semaphore::count)) Halt();
  Notify(&Observer::OnFree, local);
  if (local.lent && local.size > 0) device_state_.PrepareWrite(WholePlace(local), this, {});
  local.storage = {};
}

void Core::InvalidateOverlaid(const Buffer& written) {
  for (Buffer* other : written.overlaid) {
    Announce(WholePlace(*other), AccessKind::kStore, true);
    other->shadow.Reset(other->size, origins().TaintFor(OriginKind::kOverlaid, *other->spec));
  }
}

BufferAddress Core::AddressOf(const Buffer& buffer) {
  const auto at = [&](BufferAddress::Kind kind, int index) {
    return BufferAddress{.kind = kind, .index = index, .layout = LayoutOf(*buffer.spec)};
  };
  for (int i = 0; i < std::ssize(program_.arrays); ++i) {
    if (&buffer == &array(i)) return at(BufferAddress::Kind::kArray, i);
  }
  for (int i = 0; i < std::ssize(windows_); ++i) {
    if (&buffer == &windows_[i].buffer()) return at(BufferAddress::Kind::kWindow, i);
  }
  return at(BufferAddress::Kind::kLocal,
            static_cast<int>(std::ranges::find(locals_, &buffer) - locals_.begin()));
}

Buffer* Core::RemoteBufferAt(const BufferAddress& address) {
  const auto is_among = [&](const auto& plans) { return address.index < std::ssize(plans); };
  Buffer* buffer = nullptr;
  if (address.kind == BufferAddress::Kind::kArray && is_among(program_.arrays)) {
    buffer = &array(address.index);
  } else if (address.kind == BufferAddress::Kind::kWindow && is_among(program_.windows)) {
    buffer = &window(address.index).buffer();
  } else if (address.kind == BufferAddress::Kind::kLocal && is_among(program_.locals)) {
    buffer = &local(address.index);
  }
  const bool fits = buffer != nullptr && buffer->spec->remotely_accessible &&
                    LayoutOf(*buffer->spec) == address.layout;
  return fits ? buffer : nullptr;
}

SemaphoreAddress Core::AddressOf(SemaphoreRef semaphore) {
  const Buffer& buffer = *semaphore.buffer;
  return {.buffer = AddressOf(buffer),
          .index = semaphore.index,
          .key = buffer.persistent.empty() ? 0 : buffer.persistent[semaphore.index]->first.second};
}

void Core::Raise(const Fault& fault) {
  if (speculative()) return Halt();
  Notify(&Observer::OnFault, fault);
}

void Core::Halt() {
  state_ = State::kHalted;
  if (speculative()) *abandon_ = true;
}

void Core::Suspend(const Wait& wait) {
  wait_ = wait;
  if (!halted()) state_ = State::kWaiting;
}

const Instruction* Core::Stop(const Instruction* current) {
  now_.site = current->site;
  if (state_ == State::kRunning) state_ = State::kInterrupted;
  if (state_ == State::kWaiting) resume_at_ = current;
  return nullptr;
}

void AddBlockCounts(std::vector<int64_t>& total, std::span<const int64_t> more) {
  total.resize(std::max(total.size(), more.size()));
  std::ranges::transform(more, total, total.begin(), std::plus<>());
}

}  // namespace smalti::interp
