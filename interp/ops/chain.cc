#include "interp/ops/chain.h"

#include <algorithm>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/lane_taint.h"
#include "interp/ops/non_finite.h"
#include "interp/simd/rough.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

// 4 KiB for each register: those of most chains fit the first-level cache, and a call is well
// amortised.
constexpr int64_t kStripLanes = 1024;
constexpr std::array<Taint, kStripLanes> kNoTaints{};

template <typename T>
using Few = absl::InlinedVector<T, 8>;

// An input or output, seen as rows of columns.
struct Port {
  std::byte* data;
  Taint* taints;
  ElementType type;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t offset = 0;  // Of the current strip.
};

// One run of a chain. A strip is some whole rows, or a piece of one row.
class Evaluation {
 public:
  Evaluation(Core& core, const Chain& chain, bool tainted)
      : core_(core),
        chain_(chain),
        tainted_(tainted),
        numerics_(core.options().numerics),
        homes_(chain.registers * kStripLanes * sizeof(Lane)),
        values_(chain.registers, homes_.data<Lane>()) {
    if (!tainted) return;
    taint_homes_ = Storage(chain.registers * kStripLanes * sizeof(Taint));
    taints_.resize(chain.registers);
  }

  // The inputs in order, then the outputs.
  void AddPort(const Elements& elements, ElementType type) {
    ports_.push_back({.data = elements.data, .taints = elements.taints, .type = type});
    strides_.push_back(elements.strides);
  }

  void Run() {
    Dims outer = chain_.shape;
    Collapse(outer, {strides_.data(), strides_.size()}, 2);
    const int64_t columns = outer.pop_back();
    const int64_t rows = outer.pop_back();
    for (size_t i = 0; i < ports_.size(); ++i) {
      ports_[i].column_stride = strides_[i].pop_back();
      ports_[i].row_stride = strides_[i].pop_back();
    }
    // Long rows with gaps between them are better used where they lie than gathered into a strip.
    const bool by_row =
        columns >= kStripLanes / 4 && std::ranges::any_of(ports_, [&](const Port& port) {
          return port.column_stride == 1 && port.row_stride != columns;
        });
    const int64_t most_rows = by_row ? 1 : std::clamp<int64_t>(kStripLanes / columns, 1, rows);
    SetUniforms(most_rows * std::min(columns, kStripLanes));
    Dims index = Dims::Filled(outer.size(), 0);
    do {
      for (int64_t row = 0; row < rows; row += most_rows) {
        for (int64_t column = 0; column < columns; column += kStripLanes) {
          for (size_t i = 0; i < ports_.size(); ++i) {
            Port& port = ports_[i];
            port.offset =
                OffsetOf(index, strides_[i]) + row * port.row_stride + column * port.column_stride;
          }
          rows_ = std::min(most_rows, rows - row);
          columns_ = std::min(kStripLanes, columns - column);
          tainted_ ? RunStripCarefully() : RunStrip();
          if (core_.halted() || core_.stop_requested()) return;
        }
      }
    } while (Advance(index, outer));
  }

 private:
  using Step = Chain::Step;

  int64_t count() const { return rows_ * columns_; }
  Lane* Home(Chain::Register reg) const { return homes_.data<Lane>() + reg * kStripLanes; }
  Taint* TaintHome(Chain::Register reg) const {
    return taint_homes_.data<Taint>() + reg * kStripLanes;
  }
  Port& Output(int index) { return ports_[chain_.inputs.size() + index]; }
  bool Contiguous(const Port& port) const {
    return port.column_stride == 1 && (rows_ == 1 || port.row_stride == columns_);
  }

  void SetUniforms(int64_t lanes) {
    for (const auto& [reg, slot] : chain_.uniforms) {
      const ScalarValue scalar = core_.scalar(slot);
      FillLanes(Home(reg), scalar.bits, lanes);
      values_[reg] = Home(reg);
      if (scalar.taint == 0) continue;
      std::fill_n(TaintHome(reg), lanes, scalar.taint);
      taints_[reg] = TaintHome(reg);
    }
  }

  void RunStrip() {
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
    }
  }

  void RunStripCarefully() {
    for (const Step& step : chain_.steps) {
      if (step.action == Chain::Action::kRead) {
        Read(step);
        ReadTaints(step);
      } else if (step.action == Chain::Action::kWrite) {
        Write(step);
        WriteTaints(step);
      } else {
        Compute(step);
        ComputeTaints(step);
      }
    }
  }

  void Read(const Step& step) {
    const Port& port = ports_[step.port];
    const int bytes = StoredBytes(port.type);
    const std::byte* data = port.data + port.offset * bytes;
    Lane* home = Home(step.reg);
    values_[step.reg] = home;
    if (port.column_stride == 0) {
      for (int64_t row = 0; row < rows_; ++row) {
        const Lane value = WidenScalar(port.type, ReadWord(bytes, data, row * port.row_stride));
        FillLanes(home + row * columns_, value, columns_);
      }
    } else if (!Contiguous(port)) {
      const WidenKernel widen = WidenKernelFor(port.type);
      for (int64_t row = 0; row < rows_; ++row) {
        widen(home + row * columns_, data + row * port.row_stride * bytes, columns_);
      }
    } else if (bytes == sizeof(Lane)) {
      values_[step.reg] = reinterpret_cast<const Lane*>(data);
    } else {
      WidenKernelFor(port.type)(home, data, count());
    }
  }

  void Compute(const Step& step) {
    Lane* out = Home(step.reg);
    if (step.port >= 0 && Contiguous(Output(step.port))) {
      out = reinterpret_cast<Lane*>(Output(step.port).data) + Output(step.port).offset;
    }
    const auto [a, b, c] = step.operands;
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
    if (Contiguous(port) && bytes == sizeof(Lane) && reinterpret_cast<const Lane*>(data) == lanes)
      return;
    const bool as_tpu = step.op == LaneOp::kRoundToBf16 && numerics_ != Numerics::kExact;
    const NarrowKernel narrow = as_tpu ? TpuBf16Kernel() : NarrowKernelFor(port.type);
    if (Contiguous(port)) return narrow(data, lanes, count());
    for (int64_t row = 0; row < rows_; ++row) {
      narrow(data + row * port.row_stride * bytes, lanes + row * columns_, columns_);
    }
  }

  void ReadTaints(const Step& step) {
    const Port& port = ports_[step.port];
    taints_[step.reg] = nullptr;
    if (port.taints == nullptr) return;
    Taint* home = TaintHome(step.reg);
    for (int64_t row = 0; row < rows_; ++row) {
      const Taint* from = port.taints + port.offset + row * port.row_stride;
      Taint* to = home + row * columns_;
      port.column_stride == 0 ? std::fill_n(to, columns_, *from) : std::copy_n(from, columns_, to);
    }
    if (!AnyTaint(home, count())) return;
    const ElementType type = port.type;
    if (BitsOf(type) < 32) {
      std::transform(home, home + count(), home, [=](Taint t) { return WidenedTaint(type, t); });
    }
    taints_[step.reg] = home;
  }

  // Masks mostly follow rows or blocks, so that a strip takes all its lanes from a defined operand.
  bool SelectsOnlyDefined(const Step& step) const {
    const auto [mask, if_true, if_false] = step.operands;
    if (step.op != LaneOp::kSelect || taints_[mask] != nullptr) return false;
    const Lane* lanes = values_[mask];
    return taints_[lanes[0] != 0 ? if_true : if_false] == nullptr &&
           std::memcmp(lanes, lanes + 1, (count() - 1) * sizeof(Lane)) == 0;
  }

  void ComputeTaints(const Step& step) {
    if (SelectsOnlyDefined(step)) {
      taints_[step.reg] = nullptr;
      return;
    }
    TaintedLanes in;
    bool any = false;
    for (int i = 0; i < 3; ++i) {
      const Taint* taints = i < ArityOf(step.op) ? taints_[step.operands[i]] : nullptr;
      any = any || taints != nullptr;
      in.values[i] = values_[step.operands[i]];
      in.taints[i] = taints != nullptr ? taints : kNoTaints.data();
    }
    if (any) PropagateTaints(step.op, in, TaintHome(step.reg), count());
    if (core_.tracks_nans()) {
      if (!any) std::fill_n(TaintHome(step.reg), count(), 0);
      core_.set_site(step.site);
      FollowNonFinite(core_, step.op, in, values_[step.reg], TaintHome(step.reg), count());
      any = true;
    }
    any = any && (step.op != LaneOp::kSelect || AnyTaint(TaintHome(step.reg), count()));
    taints_[step.reg] = any ? TaintHome(step.reg) : nullptr;
  }

  void WriteTaints(const Step& step) {
    const Port& port = Output(step.port);
    const Taint* taints = taints_[step.reg];
    Taint* out = port.taints + port.offset;
    const ElementType type = port.type;
    if (taints == nullptr) {
      std::fill_n(out, count(), 0);
    } else if (BitsOf(type) == 32) {
      std::copy_n(taints, count(), out);
    } else {
      std::transform(taints, taints + count(), out,
                     [=](Taint t) { return NarrowedTaint(type, t); });
    }
    if (step.op == LaneOp::kRoundToBf16 && core_.tracks_nans()) FollowRounding(step, out);
  }

  // The largest floats round to an infinity.
  void FollowRounding(const Step& step, Taint* taints) {
    const Lane* lanes = values_[step.reg];
    std::array<Lane, kStripLanes> rounded;
    KernelFor(step.op)(rounded.data(), lanes, lanes, lanes, count());
    core_.set_site(step.site);
    FollowNonFinite(core_, step.op, {{lanes, lanes, lanes}, {taints, taints, taints}},
                    rounded.data(), taints, count());
  }

  Core& core_;
  const Chain& chain_;
  bool tainted_;
  Numerics numerics_;
  Storage homes_;
  Storage taint_homes_;
  absl::InlinedVector<const Lane*, 32> values_;  // A register's home, or an array's own memory.
  absl::InlinedVector<const Taint*, 32> taints_;
  Few<Port> ports_;
  Few<Dims> strides_;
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

}  // namespace

void Chain::Run(Core& core) const {
  const bool tainted =
      core.tracks_nans() ||
      std::ranges::any_of(inputs, [&](Slot slot) { return core.vector(slot).taints != nullptr; }) ||
      std::ranges::any_of(uniforms, [&](Uniform u) { return core.scalar(u.scalar).taint != 0; });
  std::optional<Elements> memory;
  if (sink && !tainted) {
    core.set_site(sink->site);
    memory = sink->store.TakeOver(core, shape, sink->spent);
  }

  Evaluation evaluation(core, *this, tainted);
  for (Slot slot : inputs) {
    VectorValue& input = core.vector(slot);
    if (!ReadsByRows(input)) input = input.Densified();
    evaluation.AddPort(input, input.type->element);
  }
  for (const Output& output : outputs) {
    const bool in_memory = memory && &output == &outputs.back();
    if (!in_memory) core.vector(output.slot).Allocate(*output.type, tainted);
    evaluation.AddPort(in_memory ? *memory : core.vector(output.slot), output.type->element);
  }
  evaluation.Run();
  if (core.halted() || core.stop_requested()) return;
  if (tainted) {
    for (const Output& output : outputs) core.vector(output.slot).DropTaintsIfDefined();
  }
  if (sink && !memory) {
    core.set_site(sink->site);
    sink->store.Run(core);
  }
}

}  // namespace smalti::interp::ops
