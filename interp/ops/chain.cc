#include "interp/ops/chain.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/chain_port.h"
#include "interp/ops/fused_chain.h"
#include "interp/ops/strip_taints.h"
#include "interp/ops/uniform_taints.h"
#include "interp/simd/rough.h"
#include "interp/simd/scalar.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp::ops {

namespace {

// Lanes times steps that take several times as long as handing work to a waiting thread.
constexpr int64_t kLeastLanesPerThread = 1 << 17;

constexpr int64_t kLanesPerLine = 64 / sizeof(Lane);

// Shorter rows are gathered, so that a kernel is called once for them all.
constexpr int64_t kLeastColumnsPerCall = 64;

// What a register holds in the current strip. It lies in the register's home, or in an array.
struct Value {
  const Lane* lanes;
  const Lane* dense;  // The same as adjacent lanes, or null until something needs those.
  int64_t row_stride;
  bool is_broadcast;  // It has one lane in each row.
};

// One thread's run of a chain. A strip is some whole rows, or a piece of one row.
class Evaluation {
 public:
  Evaluation(Core& core, const Chain& chain, bool tainted)
      : core_(core),
        chain_(chain),
        numerics_(core.options().numerics),
        home_stride_(RoundUp(std::min(chain.lanes, kStripLanes), kLanesPerLine) + kLanesPerLine) {
    const size_t lanes = (chain.registers + chain.inputs.size()) * home_stride_;
    const size_t ports = chain.inputs.size() + chain.outputs.size();
    memory_ =
        Storage(lanes * sizeof(Lane) + chain.registers * sizeof(Value) + ports * sizeof(Port));
    values_ = reinterpret_cast<Value*>(memory_.data<Lane>() + lanes);
    ports_ = {reinterpret_cast<Port*>(values_ + chain.registers), ports};
    if (tainted) taints_ = std::make_unique<StripTaints>(core, chain.registers);
    if (tainted && chain.tries_uniform_taints && !core.tracks_nans())
      uniform_taints_ = std::make_unique<UniformTaints>(core, chain, ports_);
    for (const auto& [reg, slot] : chain.uniforms) {
      const ScalarValue& scalar = core.scalar(slot);
      values_[reg] = {
          .lanes = &scalar.bits, .dense = nullptr, .row_stride = 0, .is_broadcast = true};
      if (tainted) taints_->SetUniform(reg, scalar.taint);
    }
  }

  // The inputs in order, then the outputs. An output that is broadcast along the last axis takes
  // the reduction of each row.
  void SetPort(size_t index, const Elements& elements, const ValueType& type) {
    const bool repeats = index < chain_.inputs.size() && type.count != chain_.lanes;
    ports_[index] = {.elements = &elements,
                     .type = type.element,
                     .bytes = type.bytes(),
                     .row_stride = 0,
                     .column_stride = 1,
                     .column_mask = repeats ? type.shape.back() - 1 : -1,
                     .offset = 0};
  }

  // Runs one of `parts` equal shares of the strips.
  void Run(int64_t part, int64_t parts) {
    const auto is_dense = [&](const Port& port) {
      return IsDense(chain_.shape, port.elements->strides);
    };
    if (chain_.lanes > MostLanes(chain_.lanes) || !std::ranges::all_of(ports_, is_dense))
      return RunStrips(part, parts);
    if (CanFuse(chain_.lanes)) fused_.emplace(core_, chain_, ports_, chain_.lanes);
    most_lanes_ = chain_.lanes;
    if (part == 0) RunStrip(1, chain_.lanes);
  }

 private:
  using Step = Chain::Step;

  int64_t count() const { return rows_ * columns_; }
  Lane* Home(size_t reg) const { return memory_.data<Lane>() + reg * home_stride_; }
  Port& Output(int index) { return ports_[chain_.inputs.size() + index]; }
  bool IsReduced(int output) const {
    return chain_.ReductionOf(output) >= 0 && !core_.tracks_nans();
  }
  bool AreAdjacent(int64_t row_stride) const { return rows_ == 1 || row_stride == columns_; }

  bool CanFuse(int64_t columns) const { return CanRunFused(core_, chain_, columns); }
  int64_t MostLanes(int64_t columns) const {
    return !taints_ && CanFuse(columns) ? kFusedStripLanes : kStripLanes;
  }

  void RunStrips(int64_t part, int64_t parts) {
    absl::InlinedVector<Dims, 8> strides;
    for (const Port& port : ports_) strides.push_back(port.elements->strides);
    Dims strips = chain_.shape;
    Collapse(strips, {strides.data(), strides.size()}, 2);
    const int64_t columns = strips.pop_back();
    const int64_t rows = strips.pop_back();
    for (size_t i = 0; i < ports_.size(); ++i) {
      ports_[i].column_stride = strides[i].pop_back();
      ports_[i].row_stride = strides[i].pop_back();
    }
    if (CanFuse(columns)) fused_.emplace(core_, chain_, ports_, columns);
    const int64_t strip_lanes = MostLanes(columns);
    const int64_t most_rows = rows == 1 ? 1 : std::clamp<int64_t>(strip_lanes / columns, 1, rows);
    most_lanes_ = most_rows * std::min(columns, strip_lanes);
    if (strips.empty() && rows == most_rows && columns <= strip_lanes) {
      if (part == 0) RunStrip(rows, columns);
      return;
    }
    strips.push_back(CeilDiv(rows, most_rows));
    strips.push_back(CeilDiv(columns, strip_lanes));
    for (size_t i = 0; i < ports_.size(); ++i) {
      strides[i].push_back(most_rows * ports_[i].row_stride);
      strides[i].push_back(strip_lanes * ports_[i].column_stride);
    }
    const int64_t first = Product(strips) * part / parts;
    Dims index = IndexAt(first, strips);
    for (int64_t left = Product(strips) * (part + 1) / parts - first; left > 0; --left) {
      for (size_t i = 0; i < ports_.size(); ++i) ports_[i].offset = OffsetOf(index, strides[i]);
      RunStrip(std::min(most_rows, rows - index[index.size() - 2] * most_rows),
               std::min(strip_lanes, columns - index.back() * strip_lanes));
      if (core_.halted() || core_.stop_requested()) return;
      Advance(index, strips);
    }
  }

  void RunStrip(int64_t rows, int64_t columns) {
    const bool has_uniform_taints = uniform_taints_ && uniform_taints_->TryFollow(rows, columns);
    StripTaints* taints = has_uniform_taints ? nullptr : taints_.get();
    if (fused_ && taints == nullptr) return fused_->RunStrip(rows, columns);
    rows_ = rows;
    columns_ = columns;
    if (taints != nullptr) taints->SetShape(rows, columns);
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
      if (taints != nullptr) FollowTaints(step, *taints);
    }
  }

  void Set(Chain::Register reg, const Lane* lanes, int64_t row_stride, bool is_broadcast = false) {
    values_[reg] = {.lanes = lanes,
                    .dense = !is_broadcast && AreAdjacent(row_stride) ? lanes : nullptr,
                    .row_stride = row_stride,
                    .is_broadcast = is_broadcast};
  }

  const Lane* Dense(Chain::Register reg) {
    Value& value = values_[reg];
    return value.dense != nullptr ? value.dense : value.dense = Gathered(value, Home(reg));
  }

  const Lane* Gathered(const Value& value, Lane* home) const {
    const Lane* lanes = value.lanes;
    const int64_t stride = value.row_stride;
    if (value.is_broadcast && stride == 0) {
      FillLanes(home, *lanes, most_lanes_);  // A uniform serves every strip.
      return home;
    }
    for (int64_t row = 0; row < rows_; ++row) {
      value.is_broadcast
          ? FillLanes(home + row * columns_, lanes[row * stride], columns_)
          : static_cast<void>(std::copy_n(lanes + row * stride, columns_, home + row * columns_));
    }
    return home;
  }

  StripTaints::Operands DenseOperands(const Step& step) {
    const Lane* first = Dense(step.operands[0]);
    return {first, step.arity > 1 ? Dense(step.operands[1]) : first,
            step.arity > 2 ? Dense(step.operands[2]) : first};
  }

  [[gnu::noinline]] void FollowTaints(const Step& step, StripTaints& taints) {
    if (step.action == Chain::Action::kRead) {
      taints.Read(step.reg, ports_[step.port]);
    } else if (step.action == Chain::Action::kWrite && IsReduced(step.port)) {
      taints.Reduce(step.reg, chain_.outputs[step.port].type->element, Output(step.port).taints());
    } else if (step.action == Chain::Action::kWrite) {
      const Port& port = Output(step.port);
      taints.Write(step, port.type, Dense(step.reg), port.taints());
    } else if (!taints.TryDefined(step)) {
      taints.Compute(step, DenseOperands(step), Dense(step.reg));
    }
  }

  void Read(const Step& step) {
    const Port& port = ports_[step.port];
    const std::byte* data = port.data();
    const bool is_broadcast = port.column_stride == 0;
    if (port.bytes == sizeof(Lane))
      return Set(step.reg, reinterpret_cast<const Lane*>(data), port.row_stride, is_broadcast);
    const int64_t rows = port.row_stride == 0 ? 1 : rows_;
    const int64_t length = is_broadcast ? 1 : columns_;
    // The register's own home is kept free for all the lanes.
    Lane* home = Home(rows * length == count() ? step.reg : chain_.registers + step.port);
    if (rows == 1 || port.row_stride == length) {
      step.widen(home, data, rows * length);
    } else {
      for (int64_t row = 0; row < rows; ++row)
        step.widen(home + row * length, data + row * port.row_stride * port.bytes, length);
    }
    Set(step.reg, home, rows == 1 ? 0 : length, is_broadcast && columns_ > 1);
  }

  void Compute(const Step& step) {
    if (step.forwards) {
      const auto [a, b, c] = step.operands;
      values_[step.reg] = values_[*values_[a].lanes != 0 ? b : c];
      return;
    }
    Lane* out = Home(step.reg);
    int64_t out_stride = columns_;
    if (step.port >= 0) {
      const Port& port = Output(step.port);
      if (port.column_stride == 1 &&
          (rows_ == 1 || columns_ >= kLeastColumnsPerCall || port.row_stride == columns_)) {
        out = reinterpret_cast<Lane*>(port.data());
        out_stride = port.row_stride;
      }
    }
    Apply(step, out, out_stride);
    if (numerics_ == Numerics::kRough) [[unlikely]] {
      for (int64_t row = 0; row < rows_; ++row)
        Roughen(step.op, core_.options().chip->accuracy, out + row * out_stride, columns_);
    }
    Set(step.reg, out, out_stride);
  }

  void Apply(const Step& step, Lane* out, int64_t out_stride) {
    RowOperands in;
    unsigned broadcast = 0;
    bool is_one_row = AreAdjacent(out_stride);
    for (int i = 0; i < step.arity; ++i) {
      const Value& value = values_[step.operands[i]];
      in.lanes[i] = value.lanes;
      in.row_strides[i] = value.row_stride;
      broadcast |= (value.is_broadcast ? 1U : 0U) << i;
      is_one_row &= rows_ == 1 || value.row_stride == (value.is_broadcast ? 0 : columns_);
    }
    const RowKernel by_rows = (*step.row_kernels)[broadcast];
    if (by_rows != nullptr && (broadcast != 0 || !is_one_row)) {
      return is_one_row ? by_rows(out, 0, in, 1, count())
                        : by_rows(out, out_stride, in, rows_, columns_);
    }
    const LaneKernel kernel = numerics_ == Numerics::kExact ? step.exact_kernel : step.kernel;
    if (AreAdjacent(out_stride) &&
        (is_one_row || broadcast != 0 || columns_ < kLeastColumnsPerCall)) {
      const auto [a, b, c] = DenseOperands(step);
      return kernel(out, a, b, c, count());
    }
    for (int i = 0; i < step.arity; ++i) {
      if ((broadcast >> i & 1) == 0) continue;
      in.lanes[i] = Dense(step.operands[i]);
      in.row_strides[i] = columns_;
    }
    for (int64_t row = 0; row < rows_; ++row)
      kernel(out + row * out_stride, in.Row(0, row), in.Row(1, row), in.Row(2, row), columns_);
  }

  void Write(const Step& step) {
    const Port& port = Output(step.port);
    std::byte* data = port.data();
    if (IsReduced(step.port)) {
      return ReduceRows(chain_.reductions[chain_.ReductionOf(step.port)].reduce.op,
                        reinterpret_cast<Lane*>(data), Dense(step.reg), columns_, rows_, columns_);
    }
    const Value& value = values_[step.reg];
    if (port.bytes == sizeof(Lane) && reinterpret_cast<const Lane*>(data) == value.lanes) return;
    const Lane* lanes = Dense(step.reg);
    const NarrowKernel narrow = numerics_ == Numerics::kExact ? step.exact_narrow : step.narrow;
    if (AreAdjacent(port.row_stride)) return narrow(data, lanes, count());
    for (int64_t row = 0; row < rows_; ++row)
      narrow(data + row * port.row_stride * port.bytes, lanes + row * columns_, columns_);
  }

  Core& core_;
  const Chain& chain_;
  Numerics numerics_;
  int64_t home_stride_;  // Not a power of two, so that the homes do not fight over cache sets.
  Storage memory_;       // A home for each register and for each input, then the next two.
  Value* values_;
  std::span<Port> ports_;
  std::unique_ptr<StripTaints> taints_;
  std::unique_ptr<UniformTaints> uniform_taints_;
  std::optional<FusedEvaluation> fused_;
  int64_t most_lanes_ = 0;  // Of any strip.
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

// Where an output goes, instead of to its slot.
struct Destination {
  Elements elements;
  const ValueType* type;
};

// `last` has those of the last outputs.
void Evaluate(Core& core, const Chain& chain, bool tainted, std::span<const Destination> last) {
  const auto run = [&](int64_t part, int64_t parts) {
    Evaluation evaluation(core, chain, tainted);
    size_t port = 0;
    for (const Slot slot : chain.inputs)
      evaluation.SetPort(port++, core.vector(slot), *core.vector(slot).type);
    for (const Chain::Output& output :
         std::span(chain.outputs).first(chain.outputs.size() - last.size()))
      evaluation.SetPort(port++, core.vector(output.slot), *output.type);
    for (const auto& [elements, type] : last) evaluation.SetPort(port++, elements, *type);
    evaluation.Run(part, parts);
  };
  const int64_t parts = std::min<int64_t>(
      core.threads(), chain.lanes * std::ssize(chain.steps) / kLeastLanesPerThread);
  // The check for NaNs takes notes as it goes.
  if (parts <= 1 || core.tracks_nans()) return run(0, 1);
  ParallelFor(core.threads(), parts, [&](int64_t part) { run(part, parts); });
}

bool IsTainted(Core& core, const Chain& chain) {
  return core.tracks_nans() ||
         std::ranges::any_of(chain.inputs,
                             [&](Slot slot) { return core.vector(slot).taints != nullptr; }) ||
         std::ranges::any_of(chain.uniforms,
                             [&](Chain::Uniform u) { return core.scalar(u.scalar).taint != 0; });
}

// A dense vector's rows are shorter than the chain's, so strips keep them apart.
bool CanReadRepeatedly(Core& core, const Chain& chain, const VectorValue& once) {
  const int64_t period = once.type->shape.back();
  return once.dense() && std::has_single_bit(static_cast<uint64_t>(period)) &&
         chain.shape.back() <= kFusedStripLanes && CanRunFused(core, chain, period);
}

}  // namespace

void Chain::Run(Core& core) const {
  for (const Concatenate& repeat : repeats)
    core.vector(repeat.result) = core.vector(repeat.sources[0]);
  const bool tainted = IsTainted(core, *this);
  for (const Concatenate& repeat : repeats) {
    if (tainted || !CanReadRepeatedly(core, *this, core.vector(repeat.result))) repeat.Run(core);
  }
  absl::InlinedVector<Destination, 2> last;
  if (sink && !tainted) {
    core.set_site(sink->site);
    if (const auto memory = sink->store.TakeOver(core, *outputs.back().type, sink->spent))
      last.push_back({*memory, outputs.back().type});
  } else if (!core.tracks_nans()) {
    for (const Reduction& reduction : reductions) {
      VectorValue& rows = core.vector(reduction.reduce.source);
      rows.Allocate(*reduction.rows_type, tainted);
      last.push_back({rows, rows.type});
      last.back().elements.strides.back() = 0;
    }
  }
  for (const Slot slot : inputs) {
    VectorValue& input = core.vector(slot);
    if (!ReadsByRows(input)) input = input.Densified();
  }
  for (const Output& output : std::span(outputs).first(outputs.size() - last.size()))
    core.vector(output.slot).Allocate(*output.type, tainted);
  Evaluate(core, *this, tainted, last);
  if (core.halted() || core.stop_requested()) return;
  if (tainted) {
    for (const Output& output : outputs) core.vector(output.slot).DropTaintsIfDefined();
  }
  if (sink && last.empty()) {
    core.set_site(sink->site);
    sink->store.Run(core);
  }
  for (const Reduction& reduction : reductions) {
    core.set_site(reduction.site);
    reduction.reduce.Run(core);
  }
}

}  // namespace smalti::interp::ops
