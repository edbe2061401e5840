#include "interp/ops/scan.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/machine/core.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

// What an element adds to the doubt about those that depend on it.
Taint DoubtOf(ScalarValue value, ScalarValue counts) {
  return Smeared(counts.bits != 0 ? Merged(value.taint, counts.taint) : counts.taint);
}

Lane SortKey(ElementType type, Lane bits) {
  constexpr Lane kSign = Lane{1} << 31;
  if (!IsFloat(type)) return bits;
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

template <LaneOp op>
void ScanRow(ElementType type, std::span<ScalarValue> values, const ScalarValue* counts) {
  constexpr bool kSums = op == LaneOp::kAddF || op == LaneOp::kAddI;
  std::optional<Lane> running;
  Taint doubt = 0;
  for (ScalarValue& value : values) {
    const ScalarValue count = counts != nullptr ? *counts++ : ScalarValue{.bits = scalar::kTrue};
    if ((value.taint | count.taint) != 0) doubt = Merged(doubt, DoubtOf(value, count));
    if (count.bits != 0) {
      running = running ? Scalar<op>(*running, value.bits, 0) : value.bits;
      if (BitsOf(type) < 32) running = WidenScalar(type, NarrowScalar(type, *running));
    }
    if (running || kSums) value = {.bits = running.value_or(0)};
    if (doubt != 0) value.taint = Merged(value.taint, doubt);
  }
}

template <LaneOp... ops>
void ScanRowWithOneOf(LaneOp op, ElementType type, std::span<ScalarValue> values,
                      const ScalarValue* counts) {
  ((op == ops ? ScanRow<ops>(type, values, counts) : void()), ...);
}

}  // namespace

void Scan::Run(Core& core) const {
  using enum LaneOp;
  const ValueType& type = *core.vector(source).type;
  Scalars values = ScalarsOf(core.vector(source));
  const Scalars counts = mask ? ScalarsOf(core.vector(*mask)) : Scalars();
  for (int64_t first = 0; first < type.count; first += type.shape.back()) {
    ScanRowWithOneOf<kAddF, kAddI, kMaximumF, kMinimumF, kMaxU, kMinU>(
        op, type.element, std::span(values).subspan(first, type.shape.back()),
        mask ? &counts[first] : nullptr);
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
  const Scalars counts =
      mask ? ScalarsOf(core.vector(*mask)) : Scalars(type.count, {.bits = scalar::kTrue});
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
