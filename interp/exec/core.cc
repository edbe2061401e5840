#include "interp/exec/core.h"

#include <algorithm>
#include <new>
#include <ranges>
#include <utility>

#include "interp/memory/poison.h"
#include "interp/memory/strided.h"
#include "interp/simd/float_mode.h"

namespace smalti::interp {

namespace {

const std::atomic<bool> kNever = false;

bool SameElements(const Block& block, const Place& place, const Elements& memory) {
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

Core::Core(Call& call, std::atomic<bool>* abandon)
    : call_(call),
      program_(call.program()),
      abandon_(abandon),
      stop_(call.options().interrupt != nullptr ? call.options().interrupt : &kNever),
      abandoned_(abandon != nullptr ? abandon : &kNever),
      scalars_(program_.scalars),
      blocks_(program_.block_slots),
      refs_(program_.ref_slots),
      arrays_(program_.arrays.size()),
      locals_(program_.locals.size()),
      breakpoints_(program_, call.options()),
      log_(*this) {
  BindArrays();
  for (const WindowPlan& plan : program_.windows) {
    const int index = static_cast<int>(windows_.size());
    Window& window = windows_.emplace_back(*this, plan, arrays_[plan.array], call.visits(index));
    refs_[plan.ref].SetWhole(window.buffer());
  }
  for (size_t i = 0; i < locals_.size(); ++i) {
    const LocalPlan& plan = program_.locals[i];
    locals_[i].spec = &plan.spec;
    locals_[i].size = Product(plan.spec.shape);
    if (plan.ref) refs_[*plan.ref].SetWhole(locals_[i]);
  }
}

void Core::BindArrays() {
  for (int i = 0; i < std::ssize(arrays_); ++i) {
    const ArrayPlan& plan = program_.arrays[i];
    Buffer& array = arrays_[i];
    array.spec = &plan.spec;
    array.size = Product(plan.spec.shape);
    array.data = call_.array(i);
    array.shadow.Reset(array.size, 0);
    for (Slot slot : plan.refs) refs_[slot].SetWhole(array);
    // Speculative cores run only where the operands are known to be defined.
    if (plan.operand && !speculative() &&
        TaintPoison(array, origins_.TaintFor(OriginKind::kOperand, plan.spec))) {
      operands_defined_ = false;
    }
    // Whole blocks are cheaper to count than elements, so their windows do that.
    const bool by_block = std::ranges::any_of(program_.windows, [&](const WindowPlan& window) {
      return window.array == i && !window.by_element;
    });
    if (!plan.operand && !by_block) {
      array.shadow.Reset(array.size, origins_.TaintFor(OriginKind::kUnwritten, plan.spec));
    }
  }
}

void Core::AddObserver(std::unique_ptr<Observer> observer) {
  observers_.push_back(std::move(observer));
}

void Core::Start(int64_t begin, int64_t end) {
  state_ = State::kRunning;
  site_ = kCallSite;
  step_ = -1;
  next_step_ = begin;
  end_step_ = end;
  resume_at_ = nullptr;
  Notify(&Observer::OnStart);
  if (halted()) return;
  UnlessOutOfMemory([&] {
    for (int i = 0; i < std::ssize(locals_); ++i) {
      if (locals_[i].spec->role != Role::kScoped) Allocate(i);
    }
  });
  if (begin < end) position_ = IndexAt(begin, grid());
}

Core::State Core::Resume() {
  const FloatMode mode(options().numerics == Numerics::kTpu);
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

void Core::RunIndexMaps() {
  for (int axis = 0; axis < position_.size(); ++axis) {
    scalars_[program_.grid[axis].position] = {.bits = static_cast<Lane>(position_[axis])};
  }
  if (!prefetched_) {
    prefetched_ = true;
    for (Window& window : windows_) {
      if (window.buffer().spec->role == Role::kPrefetch) window.Follow();
    }
  }
  Execute(program_.index_maps.data());
}

void Core::BeginStep() {
  step_ = next_step_++;
  if (Progress* progress = options().progress)
    progress->steps_begun.fetch_add(1, std::memory_order_relaxed);
  if (stop_requested()) state_ = State::kInterrupted;
  RunIndexMaps();
  Advance(position_, grid());
  // Outputs go first, so that an input aliased to one sees what has been written back.
  for (Window& window : std::views::reverse(windows_)) {
    if (state_ == State::kRunning) window.Follow();
  }
  if (state_ != State::kRunning) return;
  last_step_ = step_;
  fruitless_polls = 0;
  Notify(&Observer::OnGridStep);
  resume_at_ = breakpoints_.empty() ? program_.body.data() : breakpoints_.code();
}

void Core::EndSteps() {
  site_ = kCallSite;
  for (Window& window : windows_) window.Leave();
  prefetched_ = false;
  for (int i = 0; i < std::ssize(locals_) && !halted(); ++i) {
    if (locals_[i].spec->role == Role::kScratch) Free(i);
  }
  if (!halted()) state_ = State::kDone;
}

void Core::Finish() {
  site_ = kCallSite;
  for (Window& window : windows_) window.TaintUnvisitedBlocks();
  if (state_ == State::kDone) Notify(&Observer::OnEnd);
  for (int i = 0; i < std::ssize(arrays_); ++i) {
    if (!program_.arrays[i].result) continue;
    Buffer& result = arrays_[i];
    if (state_ != State::kDone) result.shadow.Reset(result.size, TaintFrom(0));
    PoisonTainted(result);
  }
}

std::vector<Dims> Core::OutputIndicesAt(int64_t step) {
  const FloatMode mode(options().numerics == Numerics::kTpu);
  state_ = State::kRunning;
  step_ = step;
  position_ = IndexAt(step, grid());
  RunIndexMaps();
  std::vector<Dims> indices;
  for (const WindowPlan& window : program_.windows) {
    if (!window.output()) continue;
    Dims& index = indices.emplace_back();
    for (Slot slot : window.index) index.push_back(scalars_[slot].AsInt());
  }
  return indices;
}

void Core::PrepareWrite(const Place& place, std::span<const Slot> spared) {
  Buffer& buffer = *place.buffer;
  if (!buffer.lent || place.region.empty()) return;
  const Place touched{.buffer = &buffer, .type = buffer.spec->type, .region = Footprint(place)};
  const Elements memory = Memory(touched);
  const std::byte* last =
      memory.data + Reach(touched.region.shape, memory.strides) * buffer.element_bytes();
  buffer.lent = false;
  for (Slot slot = 0; slot < blocks_.size(); ++slot) {
    Block& block = blocks_[slot];
    if (block.lender != &buffer) continue;
    const bool apart =
        block.data > last ||
        block.data + Reach(block.type->shape, block.strides) * block.type->bytes() < memory.data;
    if (apart ||
        (std::ranges::find(spared, slot) != spared.end() && SameElements(block, place, memory))) {
      buffer.lent = true;
    } else {
      block.Detach();
    }
  }
}

void Core::Allocate(int local) {
  Buffer& buffer = locals_[local];
  if (buffer.spec->space == Space::kSemaphore) return buffer.semaphores.assign(buffer.size, {});
  buffer.storage = Storage(buffer.size * buffer.element_bytes());
  buffer.data = buffer.storage.data();
  buffer.shadow.Reset(buffer.size, origins_.TaintFor(OriginKind::kUnwritten, *buffer.spec));
}

void Core::Free(int local) {
  Buffer& buffer = locals_[local];
  Notify(&Observer::OnFree, buffer);
  if (buffer.lent) PrepareWrite(WholePlace(buffer));
  buffer.storage = {};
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
  site_ = current->site;
  if (state_ == State::kRunning) state_ = State::kInterrupted;
  if (state_ == State::kWaiting) resume_at_ = current;
  return nullptr;
}

}  // namespace smalti::interp
