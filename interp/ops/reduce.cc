#include "interp/ops/reduce.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/non_finite.h"
#include "interp/ops/vector_taint.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"
#include "interp/threads/thread_pool.h"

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

void ReduceAxis(LaneOp op, const Around& at, Lane* out, const Lane* in, int threads) {
  const int64_t bytes = at.outer * at.size * at.inner * int64_t{sizeof(Lane)};
  if (at.inner == 1) {
    return ShareRange(threads, at.outer, bytes, [&](int64_t first, int64_t end) {
      ReduceRows(op, out + first, in + first * at.size, at.size, end - first, at.size);
    });
  }
  // A piece of the result stays in the first-level cache until it is complete.
  constexpr int64_t kPieceLanes = 2048;
  const int64_t pieces = CeilDiv(at.inner, kPieceLanes);
  const LaneKernel combine = KernelFor(op);
  ShareRange(threads, at.outer * pieces, bytes, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      const int64_t column = i % pieces * kPieceLanes;
      const int64_t count = std::min(kPieceLanes, at.inner - column);
      const Lane* terms = in + i / pieces * at.size * at.inner + column;
      Lane* total = out + i / pieces * at.inner + column;
      if (at.size == 1) std::copy_n(terms, count, total);
      for (int64_t j = 1; j < at.size; ++j)
        combine(total, j == 1 ? terms : total, terms + j * at.inner, terms, count);
    }
  });
}

void CombineWithStart(LaneOp op, const VectorValue& start, Lane* out, const Lane* totals) {
  const ValueType& type = *start.type;
  const RowKernel from_one = RowKernelsFor(op)[1];
  if (from_one != nullptr && Reach(type.shape, start.strides) == 0) {
    const Lane first = WidenScalar(type.element, ReadWord(type.bytes(), start.data, 0));
    return from_one(out, 0, {.lanes = {&first, totals, totals}}, 1, type.count);
  }
  KernelFor(op)(out, reinterpret_cast<const Lane*>(start.Widened().data), totals, totals,
                type.count);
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
    ReduceAxis(op, at, reduced.data<Lane>(), lanes, core.threads());
    shape[static_cast<int>(axes[i])] = 1;
    partial = std::move(reduced);
    lanes = partial.data<Lane>();
  }
  const ValueType& type = *start.type;
  VectorValue& vec = core.vector(result);
  vec.Allocate(type, from.taints != nullptr || start.taints != nullptr);
  const Storage total =
      type.bytes() == sizeof(Lane) ? vec.own_data : Storage(type.count * sizeof(Lane));
  CombineWithStart(op, start, total.data<Lane>(), lanes);
  if (total.data() != vec.data) NarrowInto(vec, total.data<Lane>());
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
