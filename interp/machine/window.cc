#include "interp/machine/window.h"

#include <algorithm>
#include <limits>

#include "interp/machine/call.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

// The visit of a block that its core has for the first time.
constexpr uint32_t kNotYetWritten = std::numeric_limits<uint32_t>::max();
// That of one which it has left with nothing stored, so that a return loses nothing.
constexpr uint32_t kLeftEmpty = kNotYetWritten - 1;

bool IsVisited(uint32_t visit) { return visit != 0; }
bool IsWritten(uint32_t visit) { return visit != 0 && visit != kNotYetWritten; }

}  // namespace

Window::Window(Core& core, int number)
    : core_(core),
      number_(number),
      plan_(core.program().windows[number]),
      array_(core.array(plan_.array)),
      visits_(core.device_state().call().visits(number, core.index())),
      block_counts_(BlockCounts(core.program(), plan_)) {
  const ArrayPlan& array_plan = core.program().arrays[plan_.array];
  aliased_ = array_plan.operand && array_plan.result;
  whole_array_.SetWhole(array_);
  buffer_.spec = &plan_.spec;
  buffer_.size = Product(plan_.spec.shape);
  if (!plan_.output()) return;
  unwritten_ = core.origins().TaintFor(OriginKind::kUnwritten, plan_.spec);
  unvisited_ = core.origins().TaintFor(OriginKind::kUnwritten, *array_.spec);
}

bool Window::AnyOtherCore(int64_t block, bool (*test)(uint32_t)) const {
  const DeviceState& device_state = core_.device_state();
  return std::ranges::any_of(device_state.cores, [&](const Core* other) {
    return other != &core_ && test(device_state.call().visits(number_, other->index())[block].load(
                                  std::memory_order_relaxed));
  });
}

void Window::Follow() {
  Dims index;
  for (Slot slot : plan_.index) index.push_back(core_.scalar(slot).AsInt());
  core_.set_site(plan_.index_site);
  for (Slot slot : plan_.index)
    core_.RequireDefined(core_.scalar(slot).taint, Decision::kBlockIndex);
  if (open_ && index == index_) return;
  Leave();
  index_ = index;
  Enter();
}

Dims Window::StartOf(const Dims& index) const {
  Dims start = index;
  for (int axis = 0; axis < index.size(); ++axis) {
    start[axis] = plan_.by_element ? index[axis] - plan_.low_padding[axis]
                                   : index[axis] * plan_.spec.shape[axis];
  }
  return start;
}

bool Window::InRange(const Dims& index) const {
  if (array_.size == 0) return true;
  for (int axis = 0; axis < index.size(); ++axis) {
    const int64_t limit = plan_.by_element ? plan_.low_padding[axis] + array_.spec->shape[axis] +
                                                 plan_.high_padding[axis]
                                           : block_counts_[axis];
    if (index[axis] < 0 || index[axis] >= limit) return false;
  }
  return true;
}

bool Window::NoteVisit() {
  if (visits_.empty()) return plan_.by_element;
  visit_ = &visits_[OffsetOf(index_, DenseStrides(block_counts_))];
  uint32_t earlier = 0;
  if (visit_->compare_exchange_strong(earlier, kNotYetWritten, std::memory_order_relaxed)) {
    return false;
  }
  // Another thread may have the block. Its array must not be touched.
  if (core_.speculative()) core_.Halt();
  if (!plan_.refetched && !aliased_ && earlier != kLeftEmpty)
    core_.Raise(fault::OutputRevisit{plan_, index_, earlier - 1});
  return true;
}

// A whole block of an array that nothing else writes needs no copy.
bool Window::TryBorrow() {
  const bool exclusive = plan_.output() ? !aliased_ && !plan_.refetched && !plan_.by_element
                                        : !aliased_ && !plan_.spec.written;
  const Region& region = block_.place.region;
  if (visit_ != nullptr && core_.device_state().cores.size() > 1) {
    // Cores that do not communicate run one after the other.
    if (core_.program().has_remote_ops || AnyOtherCore(visit_ - visits_.data(), IsVisited))
      return false;
  }
  if (!exclusive || !block_.whole || region.empty() || !IsDefined(block_.place)) return false;
  if (!region.contiguous()) {
    if (plan_.spec.viewed) return false;
    buffer_.array_strides = region.strides;
  }
  buffer_.data = array_.data + region.offset * array_.element_bytes();
  return true;
}

Place Window::OwnPart() {
  Ref whole;
  whole.SetWhole(buffer_);
  return whole.Locate(block_.skipped, block_.place.region.shape, {}).place;
}

void Window::Enter() {
  const bool in_range = InRange(index_);
  const InterpretParamsCompat& compat = core_.options().compat;
  if (!in_range && (plan_.output() || !compat.stray_reads))
    core_.Raise(fault::BlockOutOfBounds{plan_, index_});
  visit_ = nullptr;
  const bool returning = plan_.output() && in_range && NoteVisit();
  if (core_.halted()) return;
  open_ = true;
  block_ = whole_array_.Locate(StartOf(index_), plan_.spec.shape, {});
  const bool fetched =
      (!plan_.output() || (returning && plan_.refetched)) && !block_.place.region.empty();
  if (fetched) core_.Notify(&Observer::OnWindowMove, plan_, block_.place, true);
  if (plan_.spec.shape_only) return;
  if (buffer_.is_watched()) core_.Announce(WholePlace(buffer_), AccessKind::kFetch, true);

  buffer_.array_strides.clear();
  borrowed_ = plan_.may_borrow && !compat.zeroed && TryBorrow();
  if (!borrowed_) {
    if (!buffer_.storage) buffer_.storage = Storage(buffer_.size * buffer_.element_bytes());
    buffer_.data = buffer_.storage.data();
  }
  Taint taint = unwritten_;
  if (!plan_.output() && !block_.whole) {
    taint = core_.origins().TaintFor(OriginKind::kPadding, plan_.spec);
  }
  buffer_.shadow.Reset(buffer_.size, taint);
  if (compat.zeroed) buffer_.Zero();
  buffer_.last_undefined_write = {};

  if (!fetched) return;
  if (plan_.spec.read || plan_.output()) core_.Announce(block_.place, AccessKind::kFetch, false);
  if (!borrowed_) Copy(OwnPart(), block_.place, core_.threads());
}

void Window::Leave() {
  if (!std::exchange(open_, false) || !plan_.output() || block_.place.region.empty()) return;
  if (visit_ != nullptr) {
    const int64_t step = std::min<int64_t>(core_.last_step(), std::numeric_limits<int32_t>::max());
    const bool is_empty = !buffer_.last_undefined_write.happened() &&
                          buffer_.shadow.Uniform(0, buffer_.size) == unwritten_;
    visit_->store(is_empty ? kLeftEmpty : step + 1, std::memory_order_relaxed);
  }
  core_.Notify(&Observer::OnWindowMove, plan_, block_.place, false);
  if (plan_.spec.shape_only) return;
  if (buffer_.is_watched()) core_.Announce(WholePlace(buffer_), AccessKind::kWriteBack, false);
  core_.Announce(block_.place, AccessKind::kWriteBack, true);
  if (borrowed_ && buffer_.shadow.AllDefined()) return;
  if (!borrowed_) core_.PrepareWrite(block_.place);
  if (visit_ != nullptr && AnyOtherCore(visit_ - visits_.data(), IsWritten)) {
    return WriteBackContested();
  }
  if (Copy(block_.place, OwnPart(), core_.threads())) return;
  if (buffer_.last_undefined_write.happened()) {
    array_.last_undefined_write = buffer_.last_undefined_write;
  }
  // The value may have been defined, had the earlier steps run first.
  if (core_.speculative()) core_.Halt();
}

// Either core's write may land last, so only the elements on which they agree are defined.
void Window::WriteBackContested() {
  const ValueType type(block_.place.type, block_.place.region.shape);
  VectorValue ours;
  VectorValue theirs;
  ours.Allocate(type, true);
  theirs.Allocate(type, true);
  Read(OwnPart(), ours);
  Read(block_.place, theirs);
  const Taint contested = core_.origins().TaintFor(OriginKind::kContested, plan_.spec);
  for (int64_t i = 0; i < type.count; ++i) {
    const Taint known = WithoutGuess(ours.taints[i]);
    const bool same = known == WithoutGuess(theirs.taints[i]) &&
                      (known != 0 || ReadWord(type.bytes(), ours.data, i) ==
                                         ReadWord(type.bytes(), theirs.data, i));
    // A worse origin, such as a race, must not be lost.
    if (!same)
      ours.taints[i] = Smeared(std::max(
          {contested, Origins::IfError(ours.taints[i]), Origins::IfError(theirs.taints[i])}));
  }
  Write(block_.place, ours);
  core_.origins().NoteRead(contested, plan_.spec, {.site = plan_.index_site});
}

void Window::TaintUnvisitedBlocks() {
  if (aliased_ || plan_.spec.shape_only || core_.options().compat.zeroed) return;
  for (int64_t block = 0; block < std::ssize(visits_); ++block) {
    if (IsVisited(visits_[block].load(std::memory_order_relaxed)) || AnyOtherCore(block, IsVisited))
      continue;
    const Dims start = StartOf(IndexAt(block, block_counts_));
    SetTaint(whole_array_.Locate(start, plan_.spec.shape, {}).place, unvisited_);
  }
}

}  // namespace smalti::interp
