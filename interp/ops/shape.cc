#include "interp/ops/shape.h"

#include <algorithm>

#include "interp/machine/core.h"
#include "interp/memory/repack.h"
#include "interp/memory/strided.h"
#include "interp/simd/scalar.h"
#include "interp/threads/thread_pool.h"

namespace smalti::interp::ops {

namespace {

// A vector that shares the elements of `source` from `offset` on. The caller sets its strides.
VectorValue& ViewOf(Core& core, const VectorValue& source, int64_t offset, const ValueType* type,
                    Slot result) {
  VectorValue& view = core.vector(result);
  view = source;
  view.type = type;
  view.data += offset * type->bytes();
  if (view.taints != nullptr) view.taints += offset;
  return view;
}

int64_t Modulo(int64_t value, int64_t size) { return (value % size + size) % size; }

bool IsInside(int32_t position, int64_t size) { return position >= 0 && position < size; }

// Zero if no index of a gather strays. An index that is itself undefined is to blame for its value.
Taint TaintOfStrays(Core& core, std::span<const int32_t> positions, const Taint* taints, int axis,
                    int64_t size) {
  if (core.options().gathers_wrap) return 0;
  for (size_t i = 0; i < positions.size(); ++i) {
    const int64_t at = positions[i];
    if (IsInside(positions[i], size) || (taints != nullptr && taints[i] != 0)) continue;
    return core.origins().TaintForStrayGather(
        core.now(), {.axis = axis, .begin = at, .end = at + 1, .limit = size});
  }
  return 0;
}

bool AreInside(std::span<const int32_t> positions, int64_t size) {
  uint32_t highest = 0;
  for (const int32_t position : positions)
    highest = std::max(highest, static_cast<uint32_t>(position));
  return highest < size;
}

}  // namespace

void Literal::Run(Core& core) const {
  VectorValue& vec = core.vector(result);
  vec.Release();
  vec.type = type;
  vec.data = const_cast<std::byte*>(data.data());  // Vectors are written only as they are made.
  vec.taints = nullptr;
  vec.strides = strides;
}

void Splat::Run(Core& core) const {
  const ScalarValue value = core.scalar(scalar);
  core.vector(result).Fill(*type, NarrowScalar(type->element, value.bits),
                           NarrowedTaint(type->element, value.taint));
}

void Restride::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  VectorValue& view = ViewOf(core, from, OffsetOf(start, from.strides), type, result);
  view.strides.clear();
  for (const Axis& axis : axes) view.strides.push_back(from.strides[axis.source_axis] * axis.step);
}

void Reshape::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  if (const auto strides = ReshapedStrides(from.type->shape, from.strides, type->shape)) {
    ViewOf(core, from, 0, type, result).strides = *strides;
  } else {
    ViewOf(core, from.Densified(), 0, type, result).strides = type->dense;
  }
}

void Extract::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  const ElementType element = from.type->element;
  const int64_t offset = OffsetOf(index, from.strides);
  if (type != nullptr) {
    ViewOf(core, from, offset, type, result).strides =
        Dims(std::span(from.strides.begin() + index.size(), from.strides.end()));
    return;
  }
  core.scalar(result) = {
      .bits = WidenScalar(element, ReadWord(StoredBytes(element), from.data, offset)),
      .taint = from.taints != nullptr ? WidenedTaint(element, from.taints[offset]) : Taint{0}};
}

void Concatenate::Run(Core& core) const {
  VectorValue& vec = core.vector(result);
  vec.Allocate(*type, std::ranges::any_of(
                          sources, [&](Slot slot) { return core.vector(slot).taints != nullptr; }));
  int64_t position = 0;
  for (Slot slot : sources) {
    const VectorValue& part = core.vector(slot);
    CopyElements(type->bytes(), part.type->shape,
                 vec.At(position * vec.strides[axis], type->bytes()), part, core.threads());
    position += part.type->shape[axis];
  }
}

void Repack::Run(Core& core) const {
  const VectorValue from = core.vector(source).Densified();
  VectorValue& to = core.vector(result);
  to.Allocate(*type, from.taints != nullptr);
  const bool packs = BitsOf(type->element) > BitsOf(from.type->element);
  const VectorValue& wide = packs ? to : from;
  const VectorValue& narrow = packs ? from : to;
  const int64_t columns = type->shape.back();
  const auto repack = [&](int64_t first_row, int64_t end_row) {
    RowPart row{.wide = wide.type->element,
                .narrow = narrow.type->element,
                .part = 0,
                .count = columns,
                .wide_step = 1,
                .narrow_step = 1};
    for (int64_t at = first_row * columns; at < end_row * columns; at += columns) {
      const Elements words = wide.At(at, wide.type->bytes());
      const Elements parts = narrow.At(at * row.parts(), narrow.type->bytes());
      packs ? InsertParts(row, words.data, parts.data, columns)
            : ExtractParts(row, words.data, parts.data, columns);
      for (row.part = 0; to.taints != nullptr && row.part < row.parts(); ++row.part) {
        row.is_fresh = row.part == 0;
        Taint* part = parts.taints + row.part * columns;
        packs ? InsertPart(row, words.taints, part) : ExtractPart(row, words.taints, part);
      }
    }
  };
  if (columns > 0)
    ShareRange(core.threads(), wide.type->count / columns,
               narrow.type->count * narrow.type->bytes(), repack);
}

void Rotate::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  const ValueType& type = *from.type;
  const ScalarValue by = core.scalar(amount);
  VectorValue& to = core.vector(result);
  to.Allocate(type, from.taints != nullptr || by.taint != 0);
  const int64_t size = type.shape[axis];
  const int across = stride_axis.value_or(axis);
  for (int64_t i = 0; i < (stride_axis ? type.shape[across] : 1); ++i) {
    const auto copy = [&](int64_t to_index, int64_t from_index, int64_t count) {
      Dims shape = type.shape;
      shape[across] = 1;
      shape[axis] = count;
      CopyElements(
          type.bytes(), shape,
          to.At(i * to.strides[across] + to_index * to.strides[axis], type.bytes()),
          from.At(i * from.strides[across] + from_index * from.strides[axis], type.bytes()));
    };
    const int64_t shift = Modulo(by.AsInt() + i * stride, size);
    copy(shift, 0, size - shift);
    copy(0, size - shift, shift);
  }
  if (by.taint == 0) return;
  for (Taint& taint : std::span(to.taints, type.count)) taint = Picked(by.taint, taint);
}

void Gather::Run(Core& core) const {
  const VectorValue& from = core.vector(source);
  const VectorValue picks = core.vector(indices).Densified();
  const VectorValue lanes = picks.Widened();
  const std::span positions(reinterpret_cast<const int32_t*>(lanes.data), type->count);
  const int64_t size = from.type->shape[axis];
  const bool all_inside = AreInside(positions, size);
  const Taint stray = all_inside ? 0 : TaintOfStrays(core, positions, picks.taints, axis, size);
  VectorValue& to = core.vector(result);
  to.Allocate(*type, from.taints != nullptr || picks.taints != nullptr || stray != 0);
  Dims strides = from.strides;
  const int64_t step = std::exchange(strides[axis], 0);
  const int bytes = type->bytes();
  if (all_inside && to.taints == nullptr) {
    return WithWord(bytes, [&]<typename Word>(Word) {
      auto* __restrict out = reinterpret_cast<Word*>(to.data);
      const auto* in = reinterpret_cast<const Word*>(from.data);
      ForEachElement(type->shape, type->dense, strides,
                     [=](int64_t i, int64_t base) { out[i] = in[base + positions[i] * step]; });
    });
  }
  ForEachElement(type->shape, type->dense, strides, [&](int64_t i, int64_t base) {
    const bool inside = IsInside(positions[i], size);
    const int64_t offset = base + (inside ? positions[i] : Modulo(positions[i], size)) * step;
    WriteWord(bytes, to.data, i, ReadWord(bytes, from.data, offset));
    if (to.taints == nullptr) return;
    const Taint choice = picks.taints != nullptr ? picks.taints[i] : 0;
    const Taint element = from.taints != nullptr ? from.taints[offset] : 0;
    to.taints[i] = Picked(choice, inside || stray == 0 || choice != 0 ? element : stray);
  });
  to.DropTaintsIfDefined();
}

}  // namespace smalti::interp::ops
