#include "interp/machine/values.h"

#include <algorithm>

#include "interp/memory/poison.h"
#include "interp/memory/strided.h"
#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"

namespace smalti::interp {

void VectorValue::Allocate(const ValueType& new_type, bool tainted) {
  type = &new_type;
  lender = nullptr;
  strides = new_type.dense;
  own_data = Storage(new_type.count * new_type.bytes());
  own_taints = tainted ? Storage(new_type.count * sizeof(Taint)) : Storage();
  data = own_data.data();
  taints = tainted ? own_taints.data<Taint>() : nullptr;
}

void VectorValue::Borrow(const ValueType& new_type, Buffer& buffer, std::byte* first,
                         const Dims& new_strides) {
  Release();
  type = &new_type;
  data = first;
  taints = nullptr;
  strides = new_strides;
  lender = &buffer;
  buffer.lent = true;
}

void VectorValue::Fill(const ValueType& new_type, uint32_t bits, Taint taint) {
  Allocate(ValueType(new_type.element, {}), taint != 0);
  type = &new_type;
  strides = Dims::Filled(new_type.shape.size(), 0);
  WriteWord(new_type.bytes(), data, 0, bits);
  if (taint != 0) *taints = taint;
}

void VectorValue::Release() {
  own_data = {};
  own_taints = {};
  lender = nullptr;
}

bool VectorValue::dense() const { return IsDense(type->shape, strides); }

VectorValue VectorValue::Densified() const {
  if (dense()) return *this;
  VectorValue copy;
  copy.Allocate(*type, taints != nullptr);
  CopyElements(type->bytes(), type->shape, copy, *this);
  return copy;
}

VectorValue VectorValue::Widened() const {
  VectorValue lanes = *this;
  lanes.taints = nullptr;
  lanes = lanes.Densified();
  if (type->bytes() == sizeof(Lane)) return lanes;
  const Storage wide(type->count * sizeof(Lane));
  WidenKernelFor(type->element)(wide.data<Lane>(), lanes.data, type->count);
  lanes.own_data = wide;
  lanes.data = wide.data();
  return lanes;
}

void VectorValue::Detach() {
  Dims distinct = type->shape;
  for (int axis = 0; axis < distinct.size(); ++axis) {
    if (strides[axis] == 0) distinct[axis] = 1;
  }
  own_data = Storage(Product(distinct) * type->bytes());
  const Elements copy{.data = own_data.data(), .strides = DenseStrides(distinct)};
  CopyElements(type->bytes(), distinct, copy, *this);
  data = copy.data;
  for (int axis = 0; axis < distinct.size(); ++axis) {
    if (strides[axis] != 0) strides[axis] = copy.strides[axis];
  }
  lender = nullptr;
}

void VectorValue::DropTaintsIfDefined() {
  if (taints == nullptr || AnyTaint(taints, type->count)) return;
  taints = nullptr;
  own_taints = {};
}

// Not by Widened, whose copies add a tenth to a loop of scans on 16 lanes.
Scalars ScalarsOf(const VectorValue& block) {
  if (!block.dense()) return ScalarsOf(block.Densified());
  const ValueType& type = *block.type;
  Scalars scalars(type.count);
  if (type.bytes() == sizeof(Lane)) {
    std::ranges::transform(std::span(reinterpret_cast<const Lane*>(block.data), type.count),
                           scalars.begin(), [](Lane bits) { return ScalarValue{.bits = bits}; });
  } else if (type.element == ElementType::kI1) {
    std::ranges::transform(std::span(block.data, type.count), scalars.begin(), [](std::byte bit) {
      return ScalarValue{.bits = WidenScalar(ElementType::kI1, static_cast<uint32_t>(bit))};
    });
  } else {
    for (int64_t i = 0; i < type.count; ++i)
      scalars[i].bits = WidenScalar(type.element, ReadWord(type.bytes(), block.data, i));
  }
  for (int64_t i = 0; block.taints != nullptr && i < type.count; ++i)
    scalars[i].taint = WidenedTaint(type.element, block.taints[i]);
  return scalars;
}

void Assemble(VectorValue& block, const ValueType& type, std::span<const ScalarValue> scalars) {
  block.Allocate(type, std::ranges::any_of(scalars, &ScalarValue::taint));
  if (type.bytes() == sizeof(Lane) && block.taints == nullptr) {
    std::ranges::transform(scalars, reinterpret_cast<Lane*>(block.data), &ScalarValue::bits);
    return;
  }
  for (int64_t i = 0; i < type.count; ++i) {
    WriteWord(type.bytes(), block.data, i, NarrowScalar(type.element, scalars[i].bits));
    if (block.taints != nullptr) block.taints[i] = NarrowedTaint(type.element, scalars[i].taint);
  }
  if (block.taints != nullptr) PoisonTainted(type.element, block.data, block.taints, type.count);
}

ScalarValue Sum(ElementType type, ScalarValue a, ScalarValue b) {
  const Lane sum = IsFloat(type) ? Scalar<LaneOp::kAddF>(a.bits, b.bits, 0) : a.bits + b.bits;
  return {.bits = WidenScalar(type, NarrowScalar(type, sum)),
          .taint = Smeared(Merged(a.taint, b.taint))};
}

void NarrowInto(VectorValue& block, const Lane* lanes) {
  NarrowKernelFor(block.type->element)(block.data, lanes, block.type->count);
}

}  // namespace smalti::interp
