// Loads and stores.
#ifndef SMALTI_INTERP_OPS_ACCESS_H_
#define SMALTI_INTERP_OPS_ACCESS_H_

#include <optional>
#include <span>
#include <vector>

#include "interp/base/dims.h"
#include "interp/machine/program.h"
#include "interp/memory/place.h"
#include "interp/memory/ref.h"

namespace smalti::interp::ops {

struct Address {
  Slot ref;
  std::vector<Slot> indices;
  Dims shape;  // Has the ref's rank.
  Dims steps;  // Positive, or empty if all are 1.

  // Also tells the observers if the address is undefined.
  Dims Resolve(Core& core) const;
};

// One element, with every check. `target` has one element, if any.
ScalarValue LoadOne(Core& core, const Target& target);
void StoreOne(Core& core, const Target& target, ScalarValue value);
// These two tell the observers nothing. The place has one element.
ScalarValue ReadOne(const Place& place);
void WriteOne(const Place& place, ScalarValue value);

struct ScalarLoad {
  Address address;
  Slot result;
  void Run(Core& core) const;
};

struct ScalarStore {
  Address address;
  Slot value;
  void Run(Core& core) const;
};

struct Load {
  Address address;
  const ValueType* type;  // The address's shape, give or take axes of size 1.
  Slot result;
  void Run(Core& core) const;
};

// Makes the elements that a load's mask leaves out undefined.
struct MaskLoaded {
  Slot ref;
  Slot value;
  Slot mask;
  Slot result;
  void Run(Core& core) const;
};

struct Store {
  Address address;
  Slot value;  // Has the address's shape, give or take axes of size 1.
  std::optional<Slot> mask;
  void Run(Core& core) const;

  // Lets the op that computes a wholly defined value of `type` write it straight to memory, in
  // place of this store. It may overwrite the vectors in `spent` element by element. Gives nothing
  // if the store is not that simple.
  std::optional<Elements> TakeOver(Core& core, const ValueType& type,
                                   std::span<const Slot> spent) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_ACCESS_H_
