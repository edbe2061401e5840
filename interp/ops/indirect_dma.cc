#include "interp/ops/indirect_dma.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "interp/machine/core.h"
#include "interp/ops/sync.h"

namespace smalti::interp::ops {

namespace {

std::vector<ScalarValue> ScalarsAt(const Place& place) {
  const ValueType type(place.type, place.region.shape);
  VectorValue vec;
  vec.Allocate(type, !IsDefined(place));
  Read(place, vec);
  return ScalarsOf(vec);
}

void AddTo(const Place& to, const Place& from) {
  std::vector<ScalarValue> sums = ScalarsAt(to);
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

}  // namespace

void IndirectDma::Run(Core& core) const {
  const Ref& from = core.ref(source);
  const Ref& to = core.ref(target);
  const Ref& near = gathers ? to : from;
  core.RequireDefined(std::max({from.taint, to.taint, from.size_taint, to.size_taint}),
                      Decision::kAddress);
  if (skipped) core.RequireDefined(core.scalar(*skipped).taint, Decision::kAddress);
  const SemaphoreRef done = SemaphoreAt(core, semaphore);

  std::vector<ScalarValue> rows;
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

  absl::flat_hash_set<int32_t> written_rows;
  bool is_later_row = false;
  for (int64_t i = 0; i < std::ssize(rows) && !core.halted(); ++i) {
    const int32_t row = rows[i].AsInt();
    if (rows[i].taint != 0 && offsets_are_ref)
      core.origins().NoteRead(rows[i].taint, *list.buffer->spec, core.now());
    core.RequireDefined(rows[i].taint, Decision::kAddress);
    if (skipped && !to.buffer->spec->shape_only && row == core.scalar(*skipped).AsInt()) continue;
    const auto [read, written] =
        PairRows(core, RowOf(from, gathers ? row : i), RowOf(to, gathers ? i : row), adds);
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
    core.Notify(&Observer::OnDmaStart, dma);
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
