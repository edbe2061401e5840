#include "interp/ops/access.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "interp/machine/core.h"
#include "interp/memory/poison.h"
#include "interp/memory/strided.h"
#include "interp/simd/scalar.h"

namespace smalti::interp::ops {

namespace {

// To copy so few takes less time than for later stores to look for the values that point at them.
constexpr int64_t kMostElementsCopied = 16;
constexpr int64_t kMostElementsOnOneThread = 1 << 14;

// The same elements with axes of size 1 added or removed.
Elements As(const Elements& elements, const Dims& shape, const Dims& new_shape) {
  if (shape == new_shape) return elements;
  return {elements.data, elements.taints, *ReshapedStrides(shape, elements.strides, new_shape)};
}

Elements From(const Elements& elements, const Dims& index, int bytes) {
  return elements.At(OffsetOf(index, elements.strides), bytes);
}

// Reads into dense memory with room for taints, when some elements are undefined or out of reach.
void ReadUndefined(Core& core, const Target& target, const Elements& to, int64_t count) {
  const Place& place = target.place;
  const BufferSpec& buffer = *place.buffer->spec;
  Origins& origins = core.origins();
  const InterpretParamsCompat& compat = core.options().compat;
  const bool is_stray = target.overrun && !compat.stray_reads;
  if (!target.whole && !is_stray && compat.zeroed) {
    std::fill_n(to.data, count * StoredBytes(place.type), std::byte{0});
    std::fill_n(to.taints, count, 0);
  } else if (!target.whole) {
    std::fill_n(to.taints, count,
                is_stray ? origins.TaintForStray(buffer, core.now(), *target.overrun)
                         : origins.TaintFor(OriginKind::kPadding, buffer));
  }
  Read(place, From(to, target.skipped, StoredBytes(place.type)), core.threads());
  const Taint worst = PoisonTainted(place.type, to.data, to.taints, count);
  if (worst != 0) origins.NoteRead(worst, buffer, core.now());
}

// Nonzero if the elements are all wholly undefined in one way. Such memory is better left unread: a
// fresh page would fault twice, and the second time on every thread.
Taint TaintOfUnwritten(const Target& target) {
  if (!target.whole) return 0;
  const Region region = Footprint(target.place);
  const Taint taint =
      target.place.buffer->shadow.Uniform(region.offset, region.last() - region.offset + 1)
          .value_or(0);
  return taint == Smeared(taint) ? WithoutGuess(taint) : 0;
}

// Whether the store is to go ahead.
bool BeginStore(Core& core, const Target& target) {
  if (target.overrun && !core.halted()) {
    core.Raise(fault::OutOfBounds{*target.place.buffer, AccessKind::kStore, *target.overrun});
  }
  if (core.halted() || target.place.region.empty()) return false;
  core.Announce(target.place, AccessKind::kStore, true);
  core.PrepareWrite(target.place);
  return true;
}

void FinishStore(Core& core, const Place& place, const Elements& value) {
  Write(place, value, core.threads());
  if (value.taints != nullptr && !IsDefined(place)) place.buffer->last_undefined_write = core.now();
}

// The offset of elements that are adjacent and plainly in their buffer, where nothing watches.
std::optional<int64_t> PlainOffset(Core& core, const Address& address, bool writes) {
  const Ref& ref = core.ref(address.ref);
  if (!ref.is_plain() || !address.steps.empty()) return std::nullopt;
  int64_t offset = ref.offset;
  int64_t count = 1;
  for (int i = ref.rank - 1; i >= 0; --i) {
    const RefAxis& axis = ref.axes[i];
    const ScalarValue index = core.scalar(address.indices[i]);
    const int64_t size = address.shape[i];
    if (index.taint != 0 || !axis.Contains(index.AsInt(), size) ||
        (size != 1 && axis.stride != count))
      return std::nullopt;
    offset += index.AsInt() * axis.stride;
    count *= size;
  }
  if (count == 0 || ref.buffer->IsWatched({offset, offset + count - 1}, writes))
    return std::nullopt;
  return offset;
}

// Null unless the store is plain. Its elements are then marked as defined.
std::byte* BeginPlainStore(Core& core, const Address& address, int64_t count,
                           std::span<const Slot> spent) {
  const std::optional<int64_t> offset = PlainOffset(core, address, /*writes=*/true);
  if (!offset || core.halted()) return nullptr;
  const Ref& ref = core.ref(address.ref);
  Buffer& buffer = *ref.buffer;
  if (buffer.lent) core.PrepareWrite({&buffer, ref.type, {*offset, {count}, {1}}}, spent);
  buffer.shadow.Fill(*offset, count, 0);
  return buffer.data + *offset * StoredBytes(ref.type);
}

bool TryPlainLoad(Core& core, const Address& address, const ValueType& type, VectorValue& vec) {
  const std::optional<int64_t> offset = PlainOffset(core, address, /*writes=*/false);
  Buffer& buffer = *core.ref(address.ref).buffer;
  if (!offset || !buffer.shadow.Defined(*offset, type.count)) return false;
  std::byte* data = buffer.data + *offset * type.bytes();
  if (type.count <= kMostElementsCopied) {
    vec.Allocate(type, /*tainted=*/false);
    std::memcpy(vec.data, data, type.count * type.bytes());
  } else {
    vec.Borrow(type, buffer, data, type.dense);
  }
  return true;
}

// Some of an access's elements.
struct Box {
  Dims first;
  Dims shape;
};

Box WholeBox(const Address& address) {
  return {.first = Dims::Filled(address.shape.size(), 0), .shape = address.shape};
}

// Cuts the first axis that can be cut, so that the halves of a dense run are dense runs.
std::array<Box, 2> HalvesOf(const Box& box) {
  int axis = 0;
  while (box.shape[axis] == 1) ++axis;
  std::array<Box, 2> halves = {box, box};
  const int64_t half = box.shape[axis] / 2;
  halves[0].shape[axis] = half;
  halves[1].first[axis] += half;
  halves[1].shape[axis] -= half;
  return halves;
}

// `index` is that of the whole access.
Target LocateBox(Core& core, const Address& address, Dims index, const Box& box) {
  for (int axis = 0; axis < index.size(); ++axis) {
    index[axis] += box.first[axis] * (address.steps.empty() ? 1 : address.steps[axis]);
  }
  return core.ref(address.ref).Locate(index, box.shape, address.steps);
}

// Calls `visit(box, target)` for dense runs that make up `box`, none of which is ragged.
void ForEachPiece(Core& core, const Address& address, const Dims& index, const Box& box,
                  absl::FunctionRef<void(const Box&, const Target&)> visit) {
  const Target target = LocateBox(core, address, index, box);
  if (!target.ragged) return visit(box, target);
  for (const Box& half : HalvesOf(box)) ForEachPiece(core, address, index, half, visit);
}

void LoadRagged(Core& core, const Address& address, const ValueType& type, VectorValue& vec) {
  vec.Allocate(type, true);
  const Elements to{vec.data, vec.taints, DenseStrides(address.shape)};
  ForEachPiece(core, address, address.Resolve(core), WholeBox(address),
               [&](const Box& box, const Target& target) {
                 core.Announce(target.place, AccessKind::kLoad, false);
                 ReadUndefined(core, target, From(to, box.first, type.bytes()), Product(box.shape));
               });
  vec.DropTaintsIfDefined();
}

void StoreRagged(Core& core, const Address& address, const VectorValue& value) {
  const int bytes = value.type->bytes();
  ForEachPiece(core, address, address.Resolve(core), WholeBox(address),
               [&](const Box& box, const Target& target) {
                 if (!BeginStore(core, target)) return;
                 const Elements all = As(value, value.type->shape, address.shape);
                 FinishStore(core, target.place,
                             From(From(all, box.first, bytes), target.skipped, bytes));
               });
}

// The smallest box around the elements that a mask with dense rows may select.
std::optional<Box> SelectedBox(const Elements& mask, const Dims& shape) {
  Dims low = shape;
  Dims high = Dims::Filled(shape.size(), -1);
  Dims rows = shape;
  const int64_t columns = std::exchange(rows.back(), 1);
  Dims index = Dims::Filled(shape.size(), 0);
  const auto include = [&](int64_t column) {
    index.back() = column;
    for (int axis = 0; axis < shape.size(); ++axis) {
      low[axis] = std::min(low[axis], index[axis]);
      high[axis] = std::max(high[axis], index[axis]);
    }
    index.back() = 0;
  };
  do {
    const Elements row = From(mask, index, 1);
    const auto selects = [&](int64_t i) {
      return row.data[i] != std::byte{0} || (row.taints != nullptr && row.taints[i] != 0);
    };
    int64_t begin = 0;
    int64_t end = columns;
    while (begin < end && !selects(begin)) ++begin;
    while (begin < end && !selects(end - 1)) --end;
    if (begin == end) continue;
    include(begin);
    include(end - 1);
  } while (Advance(index, rows));
  if (high[0] < 0) return std::nullopt;
  for (int axis = 0; axis < shape.size(); ++axis) high[axis] += 1 - low[axis];
  return Box{.first = low, .shape = high};
}

// `mask` and `value` share their strides.
void Blend(const Dims& shape, int bytes, const Elements& to, const Elements& mask,
           const Elements& value) {
  WithWord(bytes, [&]<typename Word>(Word) {
    auto* __restrict kept = reinterpret_cast<Word*>(to.data);
    const auto* given = reinterpret_cast<const Word*>(value.data);
    const std::byte* selected = mask.data;
    ForEachElement(shape, to.strides, value.strides, [=](int64_t i, int64_t j) {
      const Word if_true = given[j];
      kept[i] = selected[j] != std::byte{0} ? if_true : kept[i];
    });
  });
  if (to.taints == nullptr) return;
  ForEachElement(shape, to.strides, value.strides, [&](int64_t i, int64_t j) {
    if (mask.data[j] != std::byte{0}) to.taints[i] = value.taints != nullptr ? value.taints[j] : 0;
    if (mask.taints != nullptr) to.taints[i] = Picked(mask.taints[j], to.taints[i]);
  });
}

VectorValue Owned(VectorValue vec) {
  if (vec.lender != nullptr) vec.Detach();
  return vec.Densified();
}

void StoreMasked(Core& core, const Address& address, const VectorValue& value,
                 const VectorValue& mask, const Box& within) {
  const Dims index = address.Resolve(core);
  const Dims strides = DenseStrides(address.shape);
  std::optional<Box> box =
      SelectedBox(From({mask.data, mask.taints, strides}, within.first, 1), within.shape);
  if (!box) return;
  for (int axis = 0; axis < index.size(); ++axis) box->first[axis] += within.first[axis];
  const Target target = LocateBox(core, address, index, *box);
  if (target.ragged) {
    // The first half may overwrite what these point to.
    const VectorValue own_value = Owned(value);
    const VectorValue own_mask = Owned(mask);
    for (const Box& half : HalvesOf(*box)) StoreMasked(core, address, own_value, own_mask, half);
    return;
  }
  if (!BeginStore(core, target)) return;

  const Place& place = target.place;
  const ValueType type(place.type, place.region.shape);
  VectorValue blend;
  blend.Allocate(type, value.taints != nullptr || mask.taints != nullptr || !IsDefined(place));
  Read(place, blend);
  const int64_t first = OffsetOf(box->first, strides) + OffsetOf(target.skipped, strides);
  Blend(type.shape, type.bytes(), blend, Elements{mask.data, mask.taints, strides}.At(first, 1),
        Elements{value.data, value.taints, strides}.At(first, type.bytes()));
  // What the mask leaves undefined was not made so by this line.
  value.taints != nullptr || mask.taints != nullptr ? FinishStore(core, place, blend)
                                                    : Write(place, blend);
}

// Room for one element in stored form.
class Cell {
 public:
  explicit Cell(ElementType type, ScalarValue value = {})
      : type_(type), taint_(NarrowedTaint(type, value.taint)) {
    WriteWord(StoredBytes(type), data_.data(), 0, NarrowScalar(type, value.bits));
  }

  Elements elements(int rank) { return {data_.data(), &taint_, Dims::Filled(rank, 1)}; }
  ScalarValue value() const {
    return {.bits = WidenScalar(type_, ReadWord(StoredBytes(type_), data_.data(), 0)),
            .taint = WidenedTaint(type_, taint_)};
  }

 private:
  ElementType type_;
  Taint taint_;
  alignas(Lane) std::array<std::byte, sizeof(Lane)> data_{};
};

}  // namespace

ScalarValue LoadOne(Core& core, const Target& target) {
  core.Announce(target.place, AccessKind::kLoad, false);
  Cell cell(target.place.type);
  ReadUndefined(core, target, cell.elements(target.skipped.size()), 1);
  return cell.value();
}

void StoreOne(Core& core, const Target& target, ScalarValue value) {
  if (!BeginStore(core, target)) return;
  WriteOne(target.place, value);
  if (value.taint != 0) target.place.buffer->last_undefined_write = core.now();
}

ScalarValue ReadOne(const Place& place) {
  Cell cell(place.type);
  Read(place, cell.elements(place.region.shape.size()));
  return cell.value();
}

void WriteOne(const Place& place, ScalarValue value) {
  Cell cell(place.type, value);
  Elements elements = cell.elements(place.region.shape.size());
  if (value.taint == 0) elements.taints = nullptr;
  Write(place, elements);
}

Dims Address::Resolve(Core& core) const {
  Dims index;
  Taint taint = core.ref(ref).taint;
  for (Slot slot : indices) {
    index.push_back(core.scalar(slot).AsInt());
    taint = std::max(taint, core.scalar(slot).taint);
  }
  core.RequireDefined(taint, Decision::kAddress);
  return index;
}

void ScalarLoad::Run(Core& core) const {
  const Ref& ref = core.ref(address.ref);
  const int bytes = StoredBytes(ref.type);
  if (const auto offset = PlainOffset(core, address, /*writes=*/false);
      offset && ref.buffer->shadow.At(*offset) == 0) {
    core.scalar(result) = {.bits =
                               WidenScalar(ref.type, ReadWord(bytes, ref.buffer->data, *offset))};
    return;
  }
  core.scalar(result) = LoadOne(core, ref.Locate(address.Resolve(core), address.shape, {}));
}

void ScalarStore::Run(Core& core) const {
  const Ref& ref = core.ref(address.ref);
  const int bytes = StoredBytes(ref.type);
  const uint32_t bits = NarrowScalar(ref.type, core.scalar(value).bits);
  const Taint taint = NarrowedTaint(ref.type, core.scalar(value).taint);
  if (std::byte* data = taint == 0 ? BeginPlainStore(core, address, 1, {}) : nullptr)
    return WriteWord(bytes, data, 0, bits);
  StoreOne(core, ref.Locate(address.Resolve(core), address.shape, {}), core.scalar(value));
}

void Load::Run(Core& core) const {
  VectorValue& vec = core.vector(result);
  if (TryPlainLoad(core, address, *type, vec)) return;
  const Target target =
      core.ref(address.ref).Locate(address.Resolve(core), address.shape, address.steps);
  const Place& place = target.place;
  if (target.ragged) return LoadRagged(core, address, *type, vec);
  core.Announce(place, AccessKind::kLoad, false);
  const bool defined = target.whole && IsDefined(place);
  if (defined && !place.repacked() && type->count > kMostElementsCopied) {
    const Elements memory = As(Memory(place), address.shape, type->shape);
    return vec.Borrow(*type, *place.buffer, memory.data, memory.strides);
  }
  if (const Taint taint = TaintOfUnwritten(target); taint != 0) {
    core.origins().NoteRead(taint, *place.buffer->spec, core.now());
    return vec.Fill(*type, PoisonBits(type->element), taint);
  }
  vec.Allocate(*type, !defined);
  const Elements to{vec.data, vec.taints, DenseStrides(address.shape)};
  if (defined) return Read(place, to, core.threads());
  ReadUndefined(core, target, to, type->count);
  vec.DropTaintsIfDefined();
}

void MaskLoaded::Run(Core& core) const {
  const VectorValue& loaded = core.vector(value);
  const VectorValue selected = core.vector(mask).Densified();
  const ValueType& type = *loaded.type;
  const Taint left_out =
      core.origins().TaintFor(OriginKind::kMaskedOff, *core.ref(ref).buffer->spec);
  VectorValue& vec = core.vector(result);
  vec.Allocate(type, true);
  CopyElements(type.bytes(), type.shape, vec, loaded);
  for (int64_t i = 0; i < type.count; ++i) {
    if (selected.data[i] == std::byte{0}) vec.taints[i] = left_out;
    if (selected.taints != nullptr) vec.taints[i] = Picked(selected.taints[i], vec.taints[i]);
  }
  PoisonTainted(type.element, vec.data, vec.taints, type.count);
  vec.DropTaintsIfDefined();
}

void Store::Run(Core& core) const {
  const VectorValue& vec = core.vector(value);
  if (mask)
    return StoreMasked(core, address, vec.Densified(), core.vector(*mask).Densified(),
                       WholeBox(address));
  const ValueType& type = *vec.type;
  if (vec.taints == nullptr && type.count <= kMostElementsOnOneThread && vec.dense()) {
    if (std::byte* data = BeginPlainStore(core, address, type.count, {}))
      return static_cast<void>(std::memmove(data, vec.data, type.count * type.bytes()));
  }
  const Target target =
      core.ref(address.ref).Locate(address.Resolve(core), address.shape, address.steps);
  if (target.ragged) return StoreRagged(core, address, vec);
  if (!BeginStore(core, target)) return;
  const Elements all = As(vec, vec.type->shape, address.shape);
  FinishStore(core, target.place, From(all, target.skipped, vec.type->bytes()));
}

std::optional<Elements> Store::TakeOver(Core& core, const ValueType& type,
                                        std::span<const Slot> spent) const {
  if (std::byte* data = BeginPlainStore(core, address, type.count, spent))
    return Elements{.data = data, .strides = type.dense};
  const Dims& shape = type.shape;
  const Target target =
      core.ref(address.ref).Locate(address.Resolve(core), address.shape, address.steps);
  const Place& place = target.place;
  if (!target.whole || place.repacked() || core.halted()) return std::nullopt;
  Elements memory = As(Memory(place), address.shape, shape);
  // Results are written a row at a time.
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    if (memory.strides[axis] != 1) return std::nullopt;
    break;
  }
  core.Announce(place, AccessKind::kStore, true);
  core.PrepareWrite(place, spent);
  SetTaint(place, 0);
  return memory;
}

}  // namespace smalti::interp::ops
