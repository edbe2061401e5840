#include "interp/ops/indirect_dma.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "interp/machine/core.h"
#include "interp/memory/strided.h"
#include "interp/ops/sync.h"

namespace smalti::interp::ops {

namespace {

Scalars ScalarsAt(const Place& place) {
  const ValueType type(place.type, place.region.shape);
  VectorValue vec;
  vec.Allocate(type, !IsDefined(place));
  Read(place, vec);
  return ScalarsOf(vec);
}

void AddTo(const Place& to, const Place& from) {
  Scalars sums = ScalarsAt(to);
  std::ranges::transform(sums, ScalarsAt(from), sums.begin(),
                         [&](ScalarValue a, ScalarValue b) { return Sum(to.type, a, b); });
  const ValueType type(to.type, to.region.shape);
  VectorValue vec;
  Assemble(vec, type, sums);
  Write(to, vec);
}

// An offset must stay within the view itself, and not only within its buffer.
Ref RowOf(const Ref& ref, int64_t row) {
  Ref view = ref;
  const RefAxis& rows = ref.axes[0];
  if ((row < 0 || row >= rows.size) && !view.dropped) {
    view.dropped = Overrun{rows.buffer_axis, row, row + 1, rows.size};
  }
  view.Slice(0, row, 1);
  return view;
}

// What to read and to write, which is less than the rows if either runs into its padding.
std::pair<Place, Place> PairRows(Core& core, const Ref& from, const Ref& to, bool adds) {
  const Dims shape = from.shape();
  if (shape != to.shape() && !core.halted()) core.Raise(fault::SizeMismatch{from, to});
  if (shape != to.shape()) return CommonPart(from, to, Dims::Filled(shape.size(), 0));
  const Place read = Reachable(core, from, shape, AccessKind::kDmaSource);
  const Place written = Reachable(core, to, shape, AccessKind::kDmaTarget);
  if (read.region.shape == shape && written.region.shape == shape) return {read, written};
  if (!adds && !written.region.empty()) {
    core.PrepareWrite(written);
    core.MakePadding(written);
  }
  return CommonPart(from, to, shape);
}

// The two sides, if they are wholly inside their buffers and have rows of one shape.
class WholeSides {
 public:
  WholeSides(const Ref& from, const Ref& to) : from_(from.LocateAll()), to_(to.LocateAll()) {}

  // Whether both have these rows.
  bool Have(int64_t read, int64_t written) const {
    const Dims& from = from_.place.region.shape;
    const Dims& to = to_.place.region.shape;
    return from_.whole && to_.whole && read >= 0 && read < from[0] && written >= 0 &&
           written < to[0] && std::equal(from.begin() + 1, from.end(), to.begin() + 1, to.end());
  }

  std::pair<Place, Place> Rows(int64_t read, int64_t written) const {
    return {Row(from_.place, read), Row(to_.place, written)};
  }
  const Place& source() const { return from_.place; }
  const Place& target() const { return to_.place; }

  static Place Row(Place place, int64_t row) {
    place.region.offset += row * place.region.strides[0];
    place.region.shape[0] = 1;
    return place;
  }

 private:
  Target from_;
  Target to_;
};

// Whether the rows all come from a table that no check follows, so that the checks need to hear
// only of the target as a whole. Timing and tracing need each row.
bool IsPlainGather(const Core& core, const WholeSides& sides, std::span<const ScalarValue> rows) {
  const Place& from = sides.source();
  const Place& to = sides.target();
  const BufferSpec& table = *from.buffer->spec;
  const int64_t last = std::ssize(rows) - 1;
  return core.options().timing == nullptr && core.options().tape == nullptr && !table.shape_only &&
         !to.buffer->spec->shape_only && !from.buffer->is_watched() && table.space == Space::kHbm &&
         !table.written && from.buffer->shadow.AllDefined() && !to.repacked() &&
         BitsOf(from.type) >= BitsOf(table.type) && sides.Have(0, last) &&
         !sides.Have(0, last + 1) && std::ranges::all_of(rows, [&](ScalarValue row) {
           return row.taint == 0 && row.AsInt() >= 0 && row.AsInt() < from.region.shape[0];
         });
}

void GatherAtOnce(Core& core, const WholeSides& sides, std::span<const ScalarValue> rows,
                  SemaphoreRef done, const Access* offsets) {
  const Place& from = sides.source();
  const Place& to = sides.target();
  if (!core.Claim(to)) return;
  const auto gathered = std::make_shared<GatheredRows>();
  gathered->row = Footprint(WholeSides::Row(from, 0));
  const int64_t first = std::exchange(gathered->row.offset, 0);
  const int64_t step = Footprint(WholeSides::Row(from, 1)).offset - first;
  gathered->offsets.resize(rows.size());
  std::ranges::transform(rows, gathered->offsets.begin(),
                         [&](ScalarValue row) { return first + row.AsInt() * step; });
  const auto [low, high] = std::ranges::minmax(gathered->offsets);
  const Region around{low, {high - low + gathered->row.last() + 1}, {1}};
  core.Notify(&AccessObserver::OnDmaStart,
              Dma{.source = {from.buffer, around, AccessKind::kDmaSource, false},
                  .target = {to.buffer, to.region, AccessKind::kDmaTarget, true},
                  .source_semaphore = {},
                  .target_semaphore = done,
                  .offsets = offsets,
                  .gathered = gathered});
  core.PrepareWrite(to);
  const Elements memory = Memory(to);
  const int bytes = StoredBytes(to.type);
  const Dims& shape = gathered->row.shape;
  const bool are_dense =
      !from.repacked() && gathered->row.contiguous() && IsDense(shape, memory.strides);
  const int64_t row_bytes = Product(shape) * bytes;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (are_dense) {
      std::memcpy(memory.data + i * memory.strides[0] * bytes,
                  from.buffer->data + gathered->offsets[i] * bytes, row_bytes);
    } else {
      Read(WholeSides::Row(from, rows[i].AsInt()), memory.At(i * memory.strides[0], bytes));
    }
  }
  SetTaint(to, 0);
}

}  // namespace

void IndirectDma::Run(Core& core) const {
  const Ref& from = core.ref(source);
  const Ref& to = core.ref(target);
  const Ref& near = gathers ? to : from;
  core.RequireDefined(std::max({from.taint, to.taint, from.size_taint, to.size_taint}),
                      Decision::kAddress);
  if (skipped) core.RequireDefined(core.scalar(*skipped).taint, Decision::kAddress);
  const SemaphoreRef done = SemaphoreAt(core, semaphore);

  Scalars rows;
  Access list;
  if (to.buffer->spec->shape_only) {
    rows.resize(near.axes[0].size);  // One row takes as long as any other.
  } else if (offsets_are_ref) {
    const Ref& ref = core.ref(offsets);
    core.RequireDefined(std::max(ref.taint, ref.size_taint), Decision::kAddress);
    if (ref.axes[0].size != near.axes[0].size && !core.halted())
      core.Raise(fault::SizeMismatch{ref, near});
    const Place place = Reachable(core, ref, ref.shape(), AccessKind::kDmaSource);
    list = {ref.buffer, Footprint(place), AccessKind::kDmaSource, false};
    if (!place.region.empty()) rows = ScalarsAt(place);
  } else {
    rows = ScalarsOf(core.vector(offsets));
  }

  const WholeSides sides(from, to);
  if (gathers && !adds && !skipped && !core.halted() && IsPlainGather(core, sides, rows)) {
    GatherAtOnce(core, sides, rows, done, offsets_are_ref ? &list : nullptr);
    if (!core.halted()) CountMoved(core, done, near);
    return;
  }
  absl::flat_hash_set<int32_t> written_rows;
  if (!gathers && !adds) written_rows.reserve(rows.size());
  bool is_later_row = false;
  for (int64_t i = 0; i < std::ssize(rows) && !core.halted(); ++i) {
    const int32_t row = rows[i].AsInt();
    if (rows[i].taint != 0 && offsets_are_ref)
      core.origins().NoteRead(rows[i].taint, *list.buffer->spec, core.now());
    core.RequireDefined(rows[i].taint, Decision::kAddress);
    if (skipped && !to.buffer->spec->shape_only && row == core.scalar(*skipped).AsInt()) continue;
    const int64_t source_row = gathers ? row : i;
    const int64_t target_row = gathers ? i : row;
    const auto [read, written] =
        sides.Have(source_row, target_row)
            ? sides.Rows(source_row, target_row)
            : PairRows(core, RowOf(from, source_row), RowOf(to, target_row), adds);
    if (core.halted() || written.region.empty() || !core.Claim(written)) continue;

    const bool is_repeated = !gathers && !adds && !written_rows.insert(row).second;
    Dma dma{.source = {from.buffer, Footprint(read), AccessKind::kDmaSource, false},
            .target = {to.buffer, Footprint(written), AccessKind::kDmaTarget, true,
                       adds ? WriteKind::kAdds : WriteKindOfCopy(core, written, read)},
            .source_semaphore = {},
            .target_semaphore = done,
            .is_later_row = std::exchange(is_later_row, true),
            .repeats_target = is_repeated};
    if (offsets_are_ref && !dma.is_later_row) dma.offsets = &list;
    core.Notify(&AccessObserver::OnDmaStart, dma);
    if (to.buffer->spec->shape_only) continue;
    core.PrepareWrite(written);
    if (adds) {
      AddTo(written, read);
    } else if (is_repeated) {
      if (!HoldSame(written, read))
        SetTaint(written, core.origins().TaintFor(OriginKind::kRepeatedRow, *to.buffer->spec));
    } else if (!Copy(written, read)) {
      core.origins().NoteRead(FirstTaint(read), *from.buffer->spec, core.now());
    }
    if (!IsDefined(written)) to.buffer->last_undefined_write = core.now();
  }
  if (!core.halted()) CountMoved(core, done, near);
}

}  // namespace smalti::interp::ops
