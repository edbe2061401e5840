// Loads and stores in which each element has an address of its own, and adds to another subcore.
#ifndef SMALTI_INTERP_OPS_INDEXED_H_
#define SMALTI_INTERP_OPS_INDEXED_H_

#include <optional>
#include <vector>

#include "interp/machine/program.h"
#include "interp/ops/access.h"

namespace smalti::interp::ops {

struct Addresses {
  Slot ref;
  std::vector<Slot> indices;  // A vector for each axis.
  std::optional<Slot> mask;
};

struct IndexedLoad {
  Addresses addresses;
  const ValueType* type;
  Slot result;
  void Run(Core& core) const;
};

struct IndexedStore {
  Addresses addresses;
  Slot value;
  bool adds;
  void Run(Core& core) const;
};

struct FetchAndAdd {
  Address address;
  Slot amount;
  Slot subcore;
  Slot result;
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_INDEXED_H_
