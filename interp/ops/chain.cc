#include "interp/ops/chain.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/strip_taints.h"
#include "interp/simd/rough.h"
#include "interp/simd/scalar.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp::ops {

namespace {

// Lanes times steps that take several times as long as handing work to a waiting thread.
constexpr int64_t kLeastLanesPerThread = 1 << 17;

constexpr int64_t kLanesPerLine = 64 / sizeof(Lane);

template <typename T>
using Few = absl::InlinedVector<T, 8>;

// An input or output, seen as rows of columns.
struct Port {
  std::byte* data;
  Taint* taints;
  ElementType type;
  const Dims* strides;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  int64_t offset = 0;  // Of the current strip.
  // An input whose rows are all the same keeps its lanes from one strip to the next.
  Storage held{};
  int64_t held_offset = -1;
  int64_t held_count = 0;
};

// One thread's run of a chain. A strip is some whole rows, or a piece of one row.
class Evaluation {
 public:
  Evaluation(Core& core, const Chain& chain, bool tainted)
      : core_(core),
        chain_(chain),
        numerics_(core.options().numerics),
        lanes_(Product(chain.shape)),
        home_stride_(RoundUp(std::min(lanes_, kStripLanes), kLanesPerLine) + kLanesPerLine),
        homes_(chain.registers * home_stride_ * sizeof(Lane)),
        values_(chain.registers, homes_.data<Lane>()) {
    if (tainted) taints_.emplace(core, chain.registers);
  }

  // The inputs in order, then the outputs. An output that is broadcast along the last axis takes
  // the reduction of each row.
  void AddPort(const Elements& elements, ElementType type) {
    ports_.push_back({.data = elements.data,
                      .taints = elements.taints,
                      .type = type,
                      .strides = &elements.strides});
  }

  // Runs one of `parts` equal shares of the strips.
  void Run(int64_t part, int64_t parts) {
    const auto is_dense = [&](const Port& port) { return IsDense(chain_.shape, *port.strides); };
    if (lanes_ <= kStripLanes && part == 0 && std::ranges::all_of(ports_, is_dense)) {
      SetUniforms(lanes_);
      return RunStrip(1, lanes_);
    }
    Few<Dims> strides;
    for (const Port& port : ports_) strides.push_back(*port.strides);
    Dims strips = chain_.shape;
    Collapse(strips, {strides.data(), strides.size()}, 2);
    const int64_t columns = strips.pop_back();
    const int64_t rows = strips.pop_back();
    for (size_t i = 0; i < ports_.size(); ++i) {
      ports_[i].column_stride = strides[i].pop_back();
      ports_[i].row_stride = strides[i].pop_back();
    }
    // Long rows with gaps between them are better used where they lie than gathered into a strip.
    const bool by_row =
        columns >= kStripLanes / 4 && std::ranges::any_of(ports_, [&](const Port& port) {
          return port.column_stride == 1 && port.row_stride != columns && port.row_stride != 0;
        });
    const int64_t most_rows =
        by_row || rows == 1 ? 1 : std::clamp<int64_t>(kStripLanes / columns, 1, rows);
    SetUniforms(most_rows * std::min(columns, kStripLanes));
    if (strips.empty() && rows == most_rows && columns <= kStripLanes) {
      if (part == 0) RunStrip(rows, columns);
      return;
    }
    strips.push_back(CeilDiv(rows, most_rows));
    strips.push_back(CeilDiv(columns, kStripLanes));
    for (size_t i = 0; i < ports_.size(); ++i) {
      Port& port = ports_[i];
      strides[i].push_back(most_rows * port.row_stride);
      strides[i].push_back(kStripLanes * port.column_stride);
      const bool is_gathered = most_rows > 1 || port.column_stride == 0 || BitsOf(port.type) < 32;
      if (port.row_stride == 0 && is_gathered) port.held = Storage(kStripLanes * sizeof(Lane));
    }
    const int64_t first = Product(strips) * part / parts;
    Dims index = IndexAt(first, strips);
    for (int64_t left = Product(strips) * (part + 1) / parts - first; left > 0; --left) {
      for (size_t i = 0; i < ports_.size(); ++i) ports_[i].offset = OffsetOf(index, strides[i]);
      RunStrip(std::min(most_rows, rows - index[index.size() - 2] * most_rows),
               std::min(kStripLanes, columns - index.back() * kStripLanes));
      if (core_.halted() || core_.stop_requested()) return;
      Advance(index, strips);
    }
  }

 private:
  using Step = Chain::Step;

  int64_t count() const { return rows_ * columns_; }
  Lane* Home(Chain::Register reg) const { return homes_.data<Lane>() + reg * home_stride_; }
  Port& Output(int index) { return ports_[chain_.inputs.size() + index]; }
  bool Contiguous(const Port& port) const {
    return port.column_stride == 1 && (rows_ == 1 || port.row_stride == columns_);
  }

  void SetUniforms(int64_t lanes) {
    for (const auto& [reg, slot] : chain_.uniforms) {
      const ScalarValue scalar = core_.scalar(slot);
      FillLanes(Home(reg), scalar.bits, lanes);
      values_[reg] = Home(reg);
      if (taints_) taints_->SetUniform(reg, scalar.taint);
    }
  }

  void RunStrip(int64_t rows, int64_t columns) {
    rows_ = rows;
    columns_ = columns;
    if (taints_) taints_->SetShape(rows, columns);
    for (const Step& step : chain_.steps) {
      switch (step.action) {
        case Chain::Action::kRead:
          Read(step);
          break;
        case Chain::Action::kCompute:
          Compute(step);
          break;
        case Chain::Action::kWrite:
          Write(step);
      }
      if (taints_) FollowTaints(step, *taints_);
    }
  }

  void FollowTaints(const Step& step, StripTaints& taints) {
    if (step.action == Chain::Action::kRead) {
      const Port& port = ports_[step.port];
      taints.Read(step.reg, port.type, port.taints != nullptr ? port.taints + port.offset : nullptr,
                  port.row_stride, port.column_stride);
    } else if (step.action == Chain::Action::kWrite) {
      const Port& port = Output(step.port);
      taints.Write(step, port.type, values_[step.reg], port.taints + port.offset);
    } else {
      const auto [a, b, c] = step.operands;
      taints.Compute(step, {values_[a], values_[b], values_[c]}, values_[step.reg]);
    }
  }

  void Read(const Step& step) {
    Port& port = ports_[step.port];
    const int bytes = StoredBytes(port.type);
    const std::byte* data = port.data + port.offset * bytes;
    Lane* home = port.held ? port.held.data<Lane>() : Home(step.reg);
    values_[step.reg] = home;
    if (Contiguous(port) && bytes == sizeof(Lane)) {
      values_[step.reg] = reinterpret_cast<const Lane*>(data);
      return;
    }
    if (port.held) {
      if (port.held_offset == port.offset && port.held_count == count()) return;
      port.held_offset = port.offset;
      port.held_count = count();
    }
    if (port.column_stride == 0) {
      const int64_t distinct = port.row_stride == 0 ? 1 : rows_;
      const int64_t length = port.row_stride == 0 ? count() : columns_;
      for (int64_t row = 0; row < distinct; ++row) {
        const Lane value = WidenScalar(port.type, ReadWord(bytes, data, row * port.row_stride));
        FillLanes(home + row * length, value, length);
      }
    } else if (!Contiguous(port)) {
      const WidenKernel widen = WidenKernelFor(port.type);
      for (int64_t row = 0; row < rows_; ++row) {
        widen(home + row * columns_, data + row * port.row_stride * bytes, columns_);
      }
    } else {
      WidenKernelFor(port.type)(home, data, count());
    }
  }

  void Compute(const Step& step) {
    const auto [a, b, c] = step.operands;
    if (step.forwards) {
      values_[step.reg] = values_[*values_[a] != 0 ? b : c];
      return;
    }
    Lane* out = Home(step.reg);
    if (step.port >= 0 && Contiguous(Output(step.port))) {
      out = reinterpret_cast<Lane*>(Output(step.port).data) + Output(step.port).offset;
    }
    const LaneKernel kernel = numerics_ == Numerics::kExact ? step.exact_kernel : step.kernel;
    kernel(out, values_[a], values_[b], values_[c], count());
    if (numerics_ == Numerics::kRough) [[unlikely]] {
      Roughen(step.op, core_.options().chip->accuracy, out, count());
    }
    values_[step.reg] = out;
  }

  void Write(const Step& step) {
    const Port& port = Output(step.port);
    const int bytes = StoredBytes(port.type);
    std::byte* data = port.data + port.offset * bytes;
    const Lane* lanes = values_[step.reg];
    if (port.column_stride == 0 && chain_.reduction) {
      return ReduceRows(chain_.reduction->reduce.op, reinterpret_cast<Lane*>(data), lanes, columns_,
                        rows_, columns_);
    }
    if (Contiguous(port) && bytes == sizeof(Lane) && reinterpret_cast<const Lane*>(data) == lanes)
      return;
    const bool as_tpu = step.op == LaneOp::kRoundToBf16 && numerics_ != Numerics::kExact;
    const NarrowKernel narrow = as_tpu ? TpuBf16Kernel() : NarrowKernelFor(port.type);
    if (Contiguous(port)) return narrow(data, lanes, count());
    for (int64_t row = 0; row < rows_; ++row) {
      narrow(data + row * port.row_stride * bytes, lanes + row * columns_, columns_);
    }
  }

  Core& core_;
  const Chain& chain_;
  Numerics numerics_;
  int64_t lanes_;
  int64_t home_stride_;  // Not a power of two, so that the homes do not fight over cache sets.
  Storage homes_;
  absl::InlinedVector<const Lane*, 32> values_;  // A register's home, or an array's own memory.
  std::optional<StripTaints> taints_;
  Few<Port> ports_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

// Whether the last axis that has several elements is dense or broadcast.
bool ReadsByRows(const VectorValue& vec) {
  for (int axis = vec.strides.size() - 1; axis >= 0; --axis) {
    if (vec.type->shape[axis] != 1) return vec.strides[axis] <= 1;
  }
  return true;
}

// `memory`, if there is any, takes the last output.
void Evaluate(Core& core, const Chain& chain, bool tainted, const std::optional<Elements>& memory,
              ElementType last_type) {
  const auto run = [&](int64_t part, int64_t parts) {
    Evaluation evaluation(core, chain, tainted);
    for (const Slot slot : chain.inputs)
      evaluation.AddPort(core.vector(slot), core.vector(slot).type->element);
    for (const Chain::Output& output : chain.outputs) {
      memory && &output == &chain.outputs.back()
          ? evaluation.AddPort(*memory, last_type)
          : evaluation.AddPort(core.vector(output.slot), output.type->element);
    }
    evaluation.Run(part, parts);
  };
  const int64_t parts = std::min<int64_t>(
      core.threads(), Product(chain.shape) * std::ssize(chain.steps) / kLeastLanesPerThread);
  // The check for NaNs takes notes as it goes.
  if (parts <= 1 || core.tracks_nans()) return run(0, 1);
  ParallelFor(core.threads(), parts, [&](int64_t part) { run(part, parts); });
}

}  // namespace

void Chain::Run(Core& core) const {
  const bool tainted =
      core.tracks_nans() ||
      std::ranges::any_of(inputs, [&](Slot slot) { return core.vector(slot).taints != nullptr; }) ||
      std::ranges::any_of(uniforms, [&](Uniform u) { return core.scalar(u.scalar).taint != 0; });
  std::optional<Elements> memory;
  ElementType last_type = outputs.empty() ? ElementType::kI32 : outputs.back().type->element;
  if (sink && !tainted) {
    core.set_site(sink->site);
    memory = sink->store.TakeOver(core, shape, sink->spent);
  } else if (reduction && !tainted) {
    VectorValue& rows = core.vector(reduction->reduce.source);
    rows.Allocate(*reduction->rows_type, /*tainted=*/false);
    last_type = rows.type->element;
    memory = rows;
    memory->strides.back() = 0;
  }
  for (const Slot slot : inputs) {
    VectorValue& input = core.vector(slot);
    if (!ReadsByRows(input)) input = input.Densified();
  }
  for (const Output& output : outputs) {
    if (!memory || &output != &outputs.back())
      core.vector(output.slot).Allocate(*output.type, tainted);
  }
  Evaluate(core, *this, tainted, memory, last_type);
  if (core.halted() || core.stop_requested()) return;
  if (tainted) {
    for (const Output& output : outputs) core.vector(output.slot).DropTaintsIfDefined();
  }
  if (sink && !memory) {
    core.set_site(sink->site);
    sink->store.Run(core);
  } else if (reduction) {
    core.set_site(reduction->site);
    reduction->reduce.Run(core);
  }
}

}  // namespace smalti::interp::ops
