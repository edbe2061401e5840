#include "interp/ops/indexed.h"

#include <algorithm>
#include <span>

#include "interp/machine/core.h"
#include "interp/memory/poison.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

// Calls `visit(element, target, choice)` for each element that the mask may select, with the mask's
// element.
template <typename Visit>
void ForEachSelected(Core& core, const Addresses& addresses, int64_t count, Visit visit) {
  const Ref& ref = core.ref(addresses.ref);
  std::vector<Scalars> indices;
  indices.reserve(addresses.indices.size());
  for (const Slot slot : addresses.indices) indices.push_back(ScalarsOf(core.vector(slot)));
  const Scalars mask =
      addresses.mask ? ScalarsOf(core.vector(*addresses.mask)) : Scalars(count, {.bits = 1});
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

// The offsets of 32-bit elements that are all plainly in their buffer, where nothing watches.
class PlainOffsets {
 public:
  static constexpr int64_t kMaskedOff = -1;

  PlainOffsets(Core& core, const Addresses& addresses, int64_t count, bool writes)
      : storage_(count * sizeof(int64_t)), offsets_(storage_.data<int64_t>(), count) {
    const Ref& ref = core.ref(addresses.ref);
    const auto is_defined = [&](Slot slot) { return core.vector(slot).taints == nullptr; };
    if (!ref.is_plain() || BitsOf(ref.type) != 32 ||
        !std::ranges::all_of(addresses.indices, is_defined) ||
        (addresses.mask && !is_defined(*addresses.mask)))
      return;
    const VectorValue mask =
        addresses.mask ? core.vector(*addresses.mask).Densified() : VectorValue();
    for (int64_t i = 0; i < count; ++i)
      offsets_[i] = addresses.mask && mask.data[i] == std::byte{0} ? kMaskedOff : 0;
    for (int axis = 0; axis < ref.rank; ++axis) {
      if (!AddAxis(ref.axes[axis], core.vector(addresses.indices[axis]).Densified())) return;
    }
    // Each axis has added its place from the buffer's edge, so that no sum was negative.
    int64_t origin = ref.offset;
    for (int axis = 0; axis < ref.rank; ++axis)
      origin -= ref.axes[axis].start * ref.axes[axis].stride;
    for (int64_t& offset : offsets_) {
      if (offset == kMaskedOff) continue;
      offset += origin;
      hull_.Include({offset, offset});
    }
    are_plain_ = !ref.buffer->IsWatched(hull_, writes);
  }

  explicit operator bool() const { return are_plain_; }
  std::span<const int64_t> offsets() const { return offsets_; }

  bool AreDefined(const Shadow& shadow) const {
    return shadow.AllDefined() || std::ranges::all_of(offsets_, [&](int64_t offset) {
             return offset == kMaskedOff || shadow.At(offset) == 0;
           });
  }

 private:
  bool AddAxis(const RefAxis axis, const VectorValue& indices) {
    const auto* index = reinterpret_cast<const int32_t*>(indices.data);
    for (size_t i = 0; i < offsets_.size(); ++i) {
      if (offsets_[i] == kMaskedOff) continue;
      if (!axis.Contains(index[i], 1)) return false;
      offsets_[i] += (axis.start + index[i]) * axis.stride;
    }
    return true;
  }

  Storage storage_;
  std::span<int64_t> offsets_;
  Hull hull_;
  bool are_plain_ = false;
};

bool TryPlainLoad(Core& core, const IndexedLoad& load, Taint left_out) {
  const ValueType& type = *load.type;
  const Buffer& buffer = *core.ref(load.addresses.ref).buffer;
  const PlainOffsets plain(core, load.addresses, type.count, /*writes=*/false);
  if (!plain || !plain.AreDefined(buffer.shadow)) return false;
  const std::span<const int64_t> offsets = plain.offsets();
  VectorValue& vec = core.vector(load.result);
  vec.Allocate(type, left_out != 0 && std::ranges::count(offsets, PlainOffsets::kMaskedOff) > 0);
  const auto* words = reinterpret_cast<const Lane*>(buffer.data);
  const Lane poison = PoisonBits(type.element);
  std::ranges::transform(offsets, reinterpret_cast<Lane*>(vec.data), [=](int64_t offset) {
    return offset == PlainOffsets::kMaskedOff ? poison : words[offset];
  });
  for (int64_t i = 0; vec.taints != nullptr && i < type.count; ++i)
    vec.taints[i] = offsets[i] == PlainOffsets::kMaskedOff ? left_out : 0;
  return true;
}

bool TryPlainStore(Core& core, const IndexedStore& store) {
  const ValueType& type = *core.vector(store.value).type;
  Buffer& buffer = *core.ref(store.addresses.ref).buffer;
  if (core.vector(store.value).taints != nullptr) return false;
  const PlainOffsets plain(core, store.addresses, type.count, /*writes=*/true);
  if (!plain || (store.adds && !plain.AreDefined(buffer.shadow))) return false;
  if (buffer.lent) core.PrepareWrite(WholePlace(buffer));
  const VectorValue value = core.vector(store.value).Densified();
  const auto* given = reinterpret_cast<const Lane*>(value.data);
  auto* words = reinterpret_cast<Lane*>(buffer.data);
  const bool is_float = IsFloat(type.element);
  for (const int64_t offset : plain.offsets()) {
    const Lane lane = *given++;
    if (offset == PlainOffsets::kMaskedOff) continue;
    Lane& word = words[offset];
    if (store.adds) {
      word = is_float ? Scalar<LaneOp::kAddF>(word, lane, 0) : word + lane;
    } else {
      word = lane;
      if (buffer.shadow.At(offset) != 0) buffer.shadow.Fill(offset, 1, 0);
    }
  }
  return true;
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
  if (TryPlainLoad(core, *this, left_out)) return;
  Scalars loaded(type->count, {.taint = left_out});
  ForEachSelected(core, addresses, type->count,
                  [&](int64_t i, const Target& target, ScalarValue choice) {
                    if (choice.bits != 0 && WithoutGuess(choice.taint) == 0)
                      loaded[i] = LoadOne(core, target);
                    loaded[i].taint = Picked(choice.taint, loaded[i].taint);
                  });
  Assemble(core.vector(result), *type, loaded);
}

void IndexedStore::Run(Core& core) const {
  if (TryPlainStore(core, *this)) return;
  Scalars values = ScalarsOf(core.vector(value));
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
  if (place.buffer->is_watched()) {
    core.Notify(&AccessObserver::OnAccess,
                Access{place.buffer, Footprint(place), AccessKind::kStore, true, WriteKind::kAdds});
  }
  const ScalarValue before = ReadOne(place);
  if (before.taint != 0) core.origins().NoteRead(before.taint, *place.buffer->spec, core.now());
  core.PrepareWrite(place);
  WriteOne(place, Sum(place.type, before, core.scalar(amount)));
  core.scalar(result) = before;
}

}  // namespace smalti::interp::ops
