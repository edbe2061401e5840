#include "interp/ops/independence.h"

#include <algorithm>

#include "interp/machine/core.h"

namespace smalti::interp::ops {

namespace {

using LoopAccess = TestIndependence::LoopAccess;

// The order of the accesses matters to a union, and to the check of an annotation.
bool AllowsAnyOrder(const Ref& ref) {
  return ref.taint == 0 && ref.buffer->overlaid.empty() && !ref.buffer->spec->annotated;
}

bool IsSafe(Core& core, const Address& address, bool by_columns) {
  const Ref& ref = core.ref(address.ref);
  if (!AllowsAnyOrder(ref) || !ref.is_box()) return false;
  for (int axis = 0; axis < ref.rank; ++axis) {
    const ScalarValue index = core.scalar(address.indices[axis]);
    if (index.taint != 0 || !ref.axes[axis].Contains(index.AsInt(), address.shape[axis]))
      return false;
  }
  // A bitcast view has its buffer's columns, but several of its rows may share a word.
  return ref.pitch == 0 ||
         (by_columns && ref.rank > 0 && ref.axes[ref.rank - 1].stride < ref.pitch);
}

Region FootprintOf(Core& core, const Address& address) {
  return Footprint(core.ref(address.ref).Locate(address.Resolve(core), address.shape, {}).place);
}

struct Footprints {
  std::vector<Region> regions;
};

bool HasConflict(Core& core, const TestIndependence& test) {
  if (test.may_conflict.empty()) return false;
  std::vector<Region>& regions = core.StateOf<Footprints>().regions;
  regions.clear();
  for (const LoopAccess& access : test.accesses)
    regions.push_back(FootprintOf(core, access.address));
  return std::ranges::any_of(test.may_conflict, [&](std::pair<size_t, size_t> pair) {
    const auto [a, b] = pair;
    const auto buffer_of = [&](size_t i) { return core.ref(test.accesses[i].address.ref).buffer; };
    if (buffer_of(a) != buffer_of(b)) return false;
    // Equal regions are cut among the iterations in the same way.
    const bool advance = test.accesses[a].advances && test.accesses[b].advances;
    return !(advance && regions[a] == regions[b]) && FindOverlap(regions[a], regions[b]);
  });
}

}  // namespace

void TestIndependence::Run(Core& core) const {
  // The check for NaNs would not see the partial sums.
  const bool passes =
      core.scalar(condition).bits != 0 && core.scalar(condition).taint == 0 &&
      !(reduces && core.tracks_nans()) &&
      std::ranges::all_of(indexed_refs, [&](Slot ref) { return AllowsAnyOrder(core.ref(ref)); }) &&
      std::ranges::all_of(
          accesses,
          [&](const LoopAccess& access) { return IsSafe(core, access.address, by_columns); }) &&
      !HasConflict(core, *this);
  core.scalar(result) = {.bits = passes ? ~Lane{0} : 0};
}

}  // namespace smalti::interp::ops
