#include "interp/ops/indexed.h"

#include <algorithm>

#include "interp/machine/core.h"

namespace smalti::interp::ops {

namespace {

// Calls `visit(element, target, choice)` for each element that the mask may select, with the mask's
// element.
template <typename Visit>
void ForEachSelected(Core& core, const Addresses& addresses, int64_t count, Visit visit) {
  const Ref& ref = core.ref(addresses.ref);
  std::vector<std::vector<ScalarValue>> indices;
  indices.reserve(addresses.indices.size());
  for (const Slot slot : addresses.indices) indices.push_back(ScalarsOf(core.vector(slot)));
  const std::vector<ScalarValue> mask = addresses.mask
                                            ? ScalarsOf(core.vector(*addresses.mask))
                                            : std::vector<ScalarValue>(count, {.bits = 1});
  const Dims one = Dims::Filled(ref.rank, 1);
  for (int64_t i = 0; i < count && !core.halted(); ++i) {
    if (mask[i].bits == 0 && mask[i].taint == 0) continue;
    Dims index;
    Taint taint = ref.taint;
    for (const auto& along_axis : indices) {
      index.push_back(along_axis[i].AsInt());
      taint = std::max(taint, along_axis[i].taint);
    }
    core.RequireDefined(taint, Decision::kAddress);
    visit(i, ref.Locate(index, one, {}), mask[i]);
  }
}

// For an element that is left as it is by a mask that may be undefined.
void Doubt(Core& core, const Place& place, Taint guess) {
  if (!IsDefined(place)) return;
  SetTaint(place, Smeared(guess));
  place.buffer->last_undefined_write = core.now();
}

}  // namespace

void IndexedLoad::Run(Core& core) const {
  const BufferSpec& buffer = *core.ref(addresses.ref).buffer->spec;
  const Taint left_out =
      addresses.mask ? core.origins().TaintFor(OriginKind::kMaskedOff, buffer) : 0;
  std::vector<ScalarValue> loaded(type->count, {.taint = left_out});
  ForEachSelected(core, addresses, type->count,
                  [&](int64_t i, const Target& target, ScalarValue choice) {
                    if (choice.bits != 0 && WithoutGuess(choice.taint) == 0)
                      loaded[i] = LoadOne(core, target);
                    loaded[i].taint = Picked(choice.taint, loaded[i].taint);
                  });
  Assemble(core.vector(result), *type, loaded);
}

void IndexedStore::Run(Core& core) const {
  std::vector<ScalarValue> values = ScalarsOf(core.vector(value));
  ForEachSelected(core, addresses, std::ssize(values),
                  [&](int64_t i, const Target& target, ScalarValue choice) {
                    if (choice.bits == 0 && IsGuess(choice.taint)) {
                      if (target.whole) Doubt(core, target.place, choice.taint);
                      return;
                    }
                    if (adds) values[i] = Sum(target.place.type, LoadOne(core, target), values[i]);
                    values[i].taint = Picked(choice.taint, values[i].taint);
                    StoreOne(core, target, values[i]);
                  });
}

void FetchAndAdd::Run(Core& core) const {
  const ScalarValue chosen = core.scalar(subcore);
  core.RequireDefined(chosen.taint, Decision::kAddress);
  core.scalar(result) = {};
  CoreName name = core.name();
  name.subcore = chosen.AsInt();
  const int32_t subcores = core.device_state().cores.back()->name().subcore + 1;
  if (core.halted()) return;
  if (name.subcore < 0 || name.subcore >= subcores) {
    return core.Raise(fault::NoSuchPeer{"subcore", name.subcore, subcores});
  }
  Target target = core.ref(address.ref).Locate(address.Resolve(core), address.shape, {});
  Place& place = target.place;
  if (target.overrun && !core.halted()) {
    core.Raise(fault::OutOfBounds{*place.buffer, AccessKind::kStore, *target.overrun});
  }
  if (core.halted() || place.region.empty()) return;
  place.buffer =
      core.device_state().Find(name.number())->RemoteBufferAt(core.AddressOf(*place.buffer));
  if (place.buffer->watchers > 0) {
    core.Notify(&Observer::OnAccess,
                Access{place.buffer, Footprint(place), AccessKind::kStore, true, WriteKind::kAdds});
  }
  const ScalarValue before = ReadOne(place);
  if (before.taint != 0) core.origins().NoteRead(before.taint, *place.buffer->spec, core.now());
  core.PrepareWrite(place);
  WriteOne(place, Sum(place.type, before, core.scalar(amount)));
  core.scalar(result) = before;
}

}  // namespace smalti::interp::ops
