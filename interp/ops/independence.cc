#include "interp/ops/independence.h"

#include "interp/machine/core.h"

namespace smalti::interp::ops {

namespace {

struct Located {
  const TestIndependence::LoopAccess* access;
  const Buffer* buffer;
  int64_t last;
  Region region;
};

struct IndependenceState {
  std::vector<Located> located;
};

// Equal regions are cut among the iterations in the same way.
bool Conflict(const Located& a, const Located& b) {
  if (a.buffer != b.buffer || a.last < b.region.offset || b.last < a.region.offset) return false;
  if (!a.access->writes && !b.access->writes) return false;
  if (a.access->advances && b.access->advances && a.region == b.region) return false;
  return FindOverlap(a.region, b.region).has_value();
}

bool AreIndependent(Core& core, const TestIndependence& test) {
  std::vector<Located>& located = core.StateOf<IndependenceState>().located;
  located.clear();
  for (const TestIndependence::LoopAccess& access : test.accesses) {
    const Ref& ref = core.ref(access.address.ref);
    // The order of the accesses matters to a union, and to the check of an annotation.
    if (ref.taint != 0 || !ref.buffer->overlaid.empty() || ref.buffer->spec->annotated)
      return false;
    Dims index;
    for (const Slot slot : access.address.indices) {
      if (core.scalar(slot).taint != 0) return false;
      index.push_back(core.scalar(slot).AsInt());
    }
    const Target target = ref.Locate(index, access.address.shape, {});
    if (!target.whole) return false;
    // A bitcast view has its buffer's columns, but several of its rows may share a word.
    const Place& place = target.place;
    if (place.repacked() && (!test.by_columns || place.region.strides.empty() ||
                             place.region.strides.back() >= place.pitch))
      return false;
    const Region region = Footprint(place);
    const Located& added = located.emplace_back(&access, ref.buffer, region.last(), region);
    for (const Located* earlier = located.data(); earlier != &added; ++earlier) {
      if (Conflict(*earlier, added)) return false;
    }
  }
  return true;
}

}  // namespace

void TestIndependence::Run(Core& core) const {
  core.scalar(result) = {.bits = AreIndependent(core, *this) ? ~Lane{0} : 0};
}

}  // namespace smalti::interp::ops
