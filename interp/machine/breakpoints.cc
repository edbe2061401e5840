#include "interp/machine/breakpoints.h"

#include <algorithm>
#include <ranges>

#include "interp/machine/core.h"
#include "interp/machine/wording.h"
#include "interp/memory/poison.h"
#include "interp/simd/float_mode.h"
#include "interp/simd/scalar.h"

namespace smalti::interp {

namespace {

Contents EmptyContents(const std::string& name, ElementType type, const Dims& shape) {
  return {.spec = {name, type, {shape.begin(), shape.end()}},
          .data = std::vector<std::byte>(Product(shape) * StoredBytes(type))};
}

Contents ContentsOf(Buffer& buffer, const std::string& name) {
  const BufferSpec& spec = *buffer.spec;
  Contents contents = EmptyContents(name, spec.type, spec.shape);
  if (spec.space == Space::kSemaphore) {
    auto* counts = reinterpret_cast<int32_t*>(contents.data.data());
    for (int64_t i = 0; i < buffer.size; ++i)
      counts[i] = static_cast<int32_t>(buffer.semaphore(i).count);
    return contents;
  }
  std::vector<Taint> taints(buffer.size);
  Read(WholePlace(buffer), {contents.data.data(), taints.data(), DenseStrides(spec.shape)});
  PoisonTainted(spec.type, contents.data.data(), taints.data(), buffer.size);
  return contents;
}

// Scratch has none before the first step or after the last, and a window none outside the steps.
bool HasContents(Core& core, const Buffer& buffer) {
  if (buffer.spec->space == Space::kSemaphore)
    return !buffer.semaphores.empty() || !buffer.persistent.empty();
  const bool is_local = core.AddressOf(buffer).kind == BufferAddress::Kind::kLocal;
  return is_local ? static_cast<bool>(buffer.storage) : buffer.data != nullptr;
}

std::vector<int> ThoseAtThisPoint(const Core& core, std::vector<int> breakpoints) {
  std::vector<int64_t> point;
  if (core.now().happened())
    std::ranges::copy(IndexAt(core.now().step, core.grid()), std::back_inserter(point));
  std::ranges::copy(core.now().inner.coordinates(), std::back_inserter(point));
  std::erase_if(breakpoints, [&](int index) {
    const std::vector<int64_t>& wanted = core.options().breakpoints[index].grid_point;
    return std::ranges::mismatch(wanted, point).in1 != wanted.end();
  });
  return breakpoints;
}

bool Tell(const Pause& pause) {
  const FloatMode mode(false);  // The debugger's own arithmetic is NumPy's.
  return pause.core.options().debugger->OnPause(pause);
}

class FetchWatcher : public Observer, public AccessObserver {
 public:
  explicit FetchWatcher(Core& core) : core_(core) {}

  void OnDmaStart(const Dma& dma) override {
    const BufferSpec& window = *dma.target.buffer->spec;
    if (window.pipeline == PipelineRole::kNone || !window.has_slots) return;
    std::vector<std::string>& slots = core_.breakpoints().fetched[dma.target.buffer];
    slots.resize(window.shape[0]);
    slots[IndexAt(dma.target.region.offset, window.shape)[0]] =
        DescribeRange(*dma.source.buffer->spec, dma.source.region.offset, dma.source.region.last());
  }

 private:
  Core& core_;
};

}  // namespace

std::vector<RefState> Pause::Refs() const {
  const Program& program = core.program();
  std::vector<RefState> refs;
  for (const auto& [name, slot] : program.declared) {
    Buffer& buffer = *core.ref(slot).buffer;
    if (!HasContents(core, buffer)) continue;
    RefState& ref = refs.emplace_back(ContentsOf(buffer, name));
    const BufferAddress address = core.AddressOf(buffer);
    if (address.kind == BufferAddress::Kind::kWindow && buffer.spec->role != Role::kPrefetch)
      ref.block_index = core.window(address.index).index();
  }
  for (int i = 0; i < std::ssize(program.locals); ++i) {
    Buffer& buffer = core.local(i);
    if (buffer.spec->role != Role::kScoped || !HasContents(core, buffer)) continue;
    refs.push_back({.contents = ContentsOf(buffer, buffer.spec->name),
                    .has_slots = buffer.spec->has_slots,
                    .fetched = core.breakpoints().fetched[&buffer]});
  }
  return refs;
}

Contents Pause::ValueOf(const DebugValue& value) const {
  const ValueType& type = *value.type;
  VectorValue vector;
  if (value.is_vector) {
    vector = core.vector(value.slot);
  } else {
    const ScalarValue scalar = core.scalar(value.slot);
    vector.Fill(type, NarrowScalar(type.element, scalar.bits), scalar.taint);
  }
  Contents contents = EmptyContents("", type.element, type.shape);
  std::vector<Taint> taints(type.count);
  CopyElements(type.bytes(), type.shape, {contents.data.data(), taints.data(), type.dense}, vector);
  for (Taint& taint : taints) {
    if (taint != 0 && core.origins().Of(taint).is_non_finite()) taint = 0;
  }
  PoisonTainted(type.element, contents.data.data(), taints.data(), type.count);
  return contents;
}

Breakpoints::Breakpoints(const Program& program, const RunOptions& options)
    : at_line_(program.lines.size()) {
  for (int i = 0; i < std::ssize(options.breakpoints); ++i) {
    const std::optional<LinePattern>& pattern = options.breakpoints[i].line;
    if (!pattern) at_errors_.push_back(i);
    for (size_t line = 0; pattern && line < program.lines.size(); ++line) {
      const DebugLine& place = program.lines[line];
      if (std::ranges::none_of(program.sites[place.site] | std::views::take(place.fresh_frames),
                               [&](const SourceLocation& at) { return pattern->Matches(at); }))
        continue;
      at_line_[line].push_back(i);
      if (found_.empty() || found_.back() != i) found_.push_back(i);
    }
  }
}

const Instruction* Breakpoints::BeginLine(Core& core, const Instruction* instruction) {
  Breakpoints& self = core.breakpoints();
  self.line_ = &core.program().lines[instruction->a];
  const Debugger* debugger = core.options().debugger;
  const std::vector<int>& here = self.at_line_[instruction->a];
  if (debugger == nullptr || core.ignores_waits() ||
      (here.empty() && !debugger->wants_every_line()))
    return instruction + 1;
  const Pause pause{core, instruction->site, self.line_, ThoseAtThisPoint(core, here)};
  const bool stops = !pause.breakpoints.empty() || debugger->wants_every_line();
  return stops && !Tell(pause) ? core.Stop(instruction) : instruction + 1;
}

void Breakpoints::OnError(Core& core, const Finding& error) {
  const SiteId site = core.now().site;
  // No line is running when a window moves, or when the results are checked.
  const bool is_in_line = line_ != nullptr && core.is_in_body();
  const Pause pause{core, site, is_in_line ? line_ : nullptr, ThoseAtThisPoint(core, at_errors_),
                    &error};
  if (!pause.breakpoints.empty() && !Tell(pause)) core.Halt();
}

std::unique_ptr<Observer> MakeFetchWatcher(Core& core) {
  return std::make_unique<FetchWatcher>(core);
}

}  // namespace smalti::interp
