#include "interp/ops/scan.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/machine/core.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

using Scalars = std::vector<ScalarValue>;

Scalars MaskOf(Core& core, std::optional<Slot> mask, int64_t count) {
  return mask ? ScalarsOf(core.vector(*mask)) : Scalars(count, {.bits = scalar::kTrue});
}

// What an element adds to the doubt about those that depend on it.
Taint DoubtOf(ScalarValue value, ScalarValue counts) {
  return Smeared(counts.bits != 0 ? Merged(value.taint, counts.taint) : counts.taint);
}

Lane SortKey(ElementType type, Lane bits) {
  constexpr Lane kSign = Lane{1} << 31;
  if (!IsFloat(type)) return bits;
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

}  // namespace

void Scan::Run(Core& core) const {
  const ValueType& type = *core.vector(source).type;
  Scalars values = ScalarsOf(core.vector(source));
  const Scalars counts = MaskOf(core, mask, type.count);
  const bool sums = op == LaneOp::kAddF || op == LaneOp::kAddI;
  const LaneKernel combine = KernelFor(op);
  std::optional<Lane> running;
  Taint doubt = 0;
  for (int64_t i = 0; i < type.count; ++i) {
    if (i % type.shape.back() == 0) {
      running.reset();
      doubt = 0;
    }
    doubt = Merged(doubt, DoubtOf(values[i], counts[i]));
    if (counts[i].bits != 0) {
      Lane next = values[i].bits;
      if (running) combine(&next, &*running, &next, &next, 1);
      running = WidenScalar(type.element, NarrowScalar(type.element, next));
    }
    if (running || sums) values[i] = {.bits = running.value_or(0)};
    values[i].taint = Merged(values[i].taint, doubt);
  }
  Assemble(core.vector(result), type, values);
}

void ScanCount::Run(Core& core) const {
  const ValueType& type = *core.vector(source).type;
  const Scalars values = ScalarsOf(core.vector(source));
  const Scalars counted = ScalarsOf(core.vector(mask));
  Scalars so_far(type.count, {.bits = 1});
  Scalars last(type.count);
  for (int64_t begin = 0; begin < type.count; begin += type.shape.back()) {
    const int64_t end = begin + type.shape.back();
    absl::flat_hash_map<Lane, Lane> totals;
    Taint doubt = 0;
    for (int64_t i = begin; i < end; ++i) {
      doubt = Merged(doubt, DoubtOf(values[i], counted[i]));
      if (counted[i].bits != 0) so_far[i] = {.bits = ++totals[values[i].bits], .taint = doubt};
      so_far[i].taint = Merged(so_far[i].taint, Smeared(counted[i].taint));
    }
    for (int64_t i = begin; i < end; ++i) {
      if (counted[i].bits == 0 && counted[i].taint == 0) continue;
      if (counted[i].bits == 0 && IsGuess(counted[i].taint)) {
        last[i].taint = doubt;
        continue;
      }
      last[i] = {.bits = so_far[i].bits == totals[values[i].bits] ? scalar::kTrue : 0,
                 .taint = doubt};
    }
  }
  Assemble(core.vector(is_last), *core.vector(mask).type, last);
  Assemble(core.vector(counts), *count_type, so_far);
}

void Sort::Run(Core& core) const {
  const ValueType& type = *core.vector(keys).type;
  const Scalars key = ScalarsOf(core.vector(keys));
  const Scalars counts = MaskOf(core, mask, type.count);
  std::vector<int64_t> order(type.count);
  std::iota(order.begin(), order.end(), 0);
  std::vector<Taint> doubts;  // Of each row.
  for (auto row = order.begin(); row != order.end(); row += type.shape.back()) {
    const std::span lanes(row, type.shape.back());
    Taint& doubt = doubts.emplace_back();
    for (const int64_t i : lanes) doubt = Merged(doubt, DoubtOf(key[i], counts[i]));
    std::ranges::sort(lanes, {}, [&](int64_t i) {
      const Lane rank = SortKey(type.element, key[i].bits);
      return std::pair(
          counts[i].bits == 0 ? uint64_t{1} << 32 : uint64_t{descending ? ~rank : rank}, i);
    });
  }
  const auto arrange = [&](Slot result, const ValueType& result_type, const Scalars& scalars) {
    Scalars arranged(type.count);
    for (int64_t i = 0; i < type.count; ++i) {
      arranged[i] = scalars[order[i]];
      arranged[i].taint = Merged(arranged[i].taint, doubts[i / type.shape.back()]);
    }
    Assemble(core.vector(result), result_type, arranged);
  };
  arrange(counted, *mask_type, counts);
  arrange(sorted_keys, type, key);
  arrange(sorted_values, *core.vector(values).type, ScalarsOf(core.vector(values)));
}

}  // namespace smalti::interp::ops
