// The values that a core's slots hold, besides refs.
#ifndef SMALTI_INTERP_MACHINE_VALUES_H_
#define SMALTI_INTERP_MACHINE_VALUES_H_

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "interp/base/dims.h"
#include "interp/base/element_type.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/storage.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

// Scalars, vectors and refs each have their own numbering.
using Slot = uint32_t;

// Scalar slot 0 always holds a defined zero.
inline constexpr Slot kZeroSlot = 0;

// In lane form.
struct alignas(8) ScalarValue {
  Lane bits = 0;
  Taint taint = 0;
  // Without a gap, a value is stored at once, and so forwarded to the next load.
  uint16_t unused = 0;

  int32_t AsInt() const { return static_cast<int32_t>(bits); }
};

struct ValueType {
  ValueType(ElementType element, const Dims& shape)
      : element(element), shape(shape), dense(DenseStrides(shape)), count(Product(shape)) {}

  int bytes() const { return StoredBytes(element); }

  ElementType element;
  Dims shape;
  Dims dense;
  int64_t count;
};

// A vector value, in stored form. Broadcasts, slices and transposes only change strides, and a load
// points into its buffer until something is about to overwrite it. Copies share the elements.
struct VectorValue : Elements {
  const ValueType* type = nullptr;
  Storage own_data;
  Storage own_taints;
  Buffer* lender = nullptr;

  // Dense and uninitialised.
  void Allocate(const ValueType& new_type, bool tainted);
  // Defined elements that lie in the buffer.
  void Borrow(const ValueType& new_type, Buffer& buffer, std::byte* first, const Dims& new_strides);
  // One element, in stored form, repeated.
  void Fill(const ValueType& new_type, uint32_t bits, Taint taint);
  void Release();

  bool dense() const;
  VectorValue Densified() const;
  // Dense, with 32-bit elements in lane form, and without taints.
  VectorValue Widened() const;
  // Copies the elements out of the lender's memory.
  void Detach();
  // Keeps later ops on their fast paths.
  void DropTaintsIfDefined();
};

// For ops that go element by element: a vector in lane form and row-major order, and back.
using Scalars = absl::InlinedVector<ScalarValue, 16>;  // A SparseCore's lanes.
Scalars ScalarsOf(const VectorValue& block);
void Assemble(VectorValue& block, const ValueType& type, std::span<const ScalarValue> scalars);
// Rounded to `type`.
ScalarValue Sum(ElementType type, ScalarValue a, ScalarValue b);

// Fills `block`, which is dense, from as many lanes as it has elements.
void NarrowInto(VectorValue& block, const Lane* lanes);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_VALUES_H_
