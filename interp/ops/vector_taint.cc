#include "interp/ops/vector_taint.h"

#include <algorithm>

#include "interp/memory/strided.h"

namespace smalti::interp::ops {

namespace {

void SpreadRow(const RowPair& row, Taint* __restrict out, const Taint* in) {
  if (row.a_step == 0 && row.b_step == 1) {
    *out = std::max(*out, Smeared(UniformTaint(in, row.count) ? *in : HighestTaint(in, row.count)));
  } else if (row.a_step == 1 && row.b_step == 1) {
    if (!AnyTaint(in, row.count)) return;
    for (int64_t i = 0; i < row.count; ++i) out[i] = std::max(out[i], Smeared(in[i]));
  } else if (row.a_step == 1 && row.b_step == 0) {
    const Taint taint = Smeared(*in);
    for (int64_t i = 0; i < row.count && taint != 0; ++i) out[i] = std::max(out[i], taint);
  } else {
    for (int64_t i = 0; i < row.count; ++i) {
      out[i * row.a_step] = std::max(out[i * row.a_step], Smeared(in[i * row.b_step]));
    }
  }
}

}  // namespace

Dims ReducedStrides(const Dims& shape, const Dims& axes) {
  Dims kept = shape;
  for (int64_t axis : axes) kept[static_cast<int>(axis)] = 1;
  Dims strides = DenseStrides(kept);
  for (int64_t axis : axes) strides[static_cast<int>(axis)] = 0;
  return strides;
}

void SpreadTaints(const Dims& shape, Taint* to, const Dims& to_strides, const Taint* from,
                  const Dims& from_strides) {
  // The order does not matter, so rows run as the source's memory does.
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) order.push_back(axis);
  if (const auto* dense = std::ranges::find(from_strides, 1);
      dense != from_strides.end() && from_strides.back() > 1)
    std::swap(order[static_cast<int>(dense - from_strides.begin())], order.back());
  ForEachRow(Pick(shape, order), Pick(to_strides, order), Pick(from_strides, order),
             [&](const RowPair& row) { SpreadRow(row, to + row.a, from + row.b); });
}

}  // namespace smalti::interp::ops
