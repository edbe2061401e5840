#include "interp/ops/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "interp/machine/core.h"
#include "interp/ops/non_finite.h"
#include "interp/ops/vector_taint.h"
#include "interp/simd/kernels.h"

namespace smalti::interp::ops {

namespace {

// A dense array seen as [outer, size, inner] around one axis.
struct Around {
  Around(const Dims& shape, int axis)
      : size(shape[axis]), inner(DenseStrides(shape)[axis]), outer(Product(shape) / size / inner) {}

  int64_t size;
  int64_t inner;
  int64_t outer;
};

void ReduceAxis(LaneOp op, const Around& at, Lane* out, const Lane* in) {
  if (at.inner == 1) return ReduceRows(op, out, in, at.size, at.outer, at.size);
  const LaneKernel combine = KernelFor(op);
  for (int64_t i = 0; i < at.outer; ++i, out += at.inner) {
    std::copy_n(in, at.inner, out);
    in += at.inner;
    for (int64_t j = 1; j < at.size; ++j, in += at.inner) combine(out, out, in, in, at.inner);
  }
}

// How many consecutive elements along an axis share a register.
int64_t RegisterExtent(const Chip& chip, const ValueType& type, int axis) {
  constexpr int64_t kRegisterLanes = 128;
  if (axis == type.shape.size() - 1) return kRegisterLanes;
  return axis == type.shape.size() - 2 ? chip.sublanes * 32 / BitsOf(type.element) : 1;
}

// Of equal extremes, the one furthest into its run of `extent` wins, and then the earliest run's.
int64_t IndexOfExtreme(bool greatest, const float* values, const Around& at, int64_t extent) {
  int64_t best = 0;
  float held = values[0];
  for (int64_t j = 1; j < at.size; ++j) {
    const float value = values[j * at.inner];
    if (greatest ? value < held : value > held) continue;
    const bool ties = value == held || (std::isnan(value) && std::isnan(held));
    if (ties ? j % extent <= best % extent : std::isnan(held)) continue;
    best = j;
    held = value;
  }
  return best;
}

// Adds to the taints of `result` those that reducing `source` along `axes` brings.
void ReduceTaints(const VectorValue& source, const Dims& axes, VectorValue& result) {
  if (source.taints == nullptr) return;
  const Dims& shape = source.type->shape;
  SpreadTaints(shape, result.taints, ReducedStrides(shape, axes), source.taints, source.strides);
}

}  // namespace

void Reduce::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  const VectorValue& start = core.vector(accumulator);
  const VectorValue wide = from.Widened();
  const auto* lanes = reinterpret_cast<const Lane*>(wide.data);
  Storage partial;
  Dims shape = from.type->shape;
  for (int i = axes.size() - 1; i >= 0; --i) {
    const Around at(shape, static_cast<int>(axes[i]));
    Storage reduced(at.outer * at.inner * sizeof(Lane));
    ReduceAxis(op, at, reduced.data<Lane>(), lanes);
    shape[static_cast<int>(axes[i])] = 1;
    partial = std::move(reduced);
    lanes = partial.data<Lane>();
  }
  const ValueType& type = *start.type;
  const Storage total(type.count * sizeof(Lane));
  KernelFor(op)(total.data<Lane>(), reinterpret_cast<const Lane*>(start.Widened().data), lanes,
                lanes, type.count);

  VectorValue& vec = core.vector(result);
  vec.Allocate(type, from.taints != nullptr || start.taints != nullptr);
  NarrowInto(vec, total.data<Lane>());
  if (vec.taints != nullptr) {
    std::fill_n(vec.taints, type.count, 0);
    ReduceTaints(from, axes, vec);
    ReduceTaints(start, {}, vec);
    vec.DropTaintsIfDefined();
  }
  if (!core.tracks_nans()) return;
  FollowNonFinite(core, vec,
                  std::array{Terms{from, ReducedStrides(from.type->shape, axes), type.dense},
                             Terms{start, type.dense, type.dense}});
}

void ArgReduce::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  const VectorValue wide = from.Widened();
  const Around at(from.type->shape, axis);
  const Storage winners(type->count * sizeof(Lane));
  const RunOptions& options = core.options();
  const int64_t extent =
      options.numerics == Numerics::kExact ? 1 : RegisterExtent(*options.chip, *from.type, axis);
  for (int64_t i = 0; i < type->count; ++i) {
    const float* values = reinterpret_cast<const float*>(wide.data) +
                          i / at.inner * at.size * at.inner + i % at.inner;
    winners.data<Lane>()[i] = static_cast<Lane>(IndexOfExtreme(greatest, values, at, extent));
  }
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, from.taints != nullptr);
  NarrowInto(vec, winners.data<Lane>());
  if (vec.taints == nullptr) return;
  std::fill_n(vec.taints, type->count, 0);
  ReduceTaints(from, {axis}, vec);
  vec.DropTaintsIfDefined();
}

}  // namespace smalti::interp::ops
