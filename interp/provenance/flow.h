// The instructions that a traced program has beside its ops, to say where their data comes from.
#ifndef SMALTI_INTERP_PROVENANCE_FLOW_H_
#define SMALTI_INTERP_PROVENANCE_FLOW_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "interp/machine/values.h"
#include "interp/ops/access.h"
#include "interp/ops/indexed.h"

namespace smalti::interp {

struct FlowValue {
  Slot slot = 0;
  bool is_vector = false;
  const ValueType* type = nullptr;
  bool is_uniform = false;  // A scalar, or a splat of one.
};

// It runs after its op, except that a DMA's runs before.
struct Flow {
  enum class Kind : uint8_t { kCompute, kLoad, kStore, kDma };

  Kind kind = Kind::kCompute;
  std::string op;
  SiteId site = kCallSite;
  std::vector<FlowValue> operands{};  // A store's are its value, and then any mask.
  std::vector<FlowValue> results{};
  std::vector<std::vector<int64_t>> attributes{};  // Such as axes; their meaning is the op's.
  bool has_hidden_operands = false;                // It reads state that is not traced.

  // Where an access's address, a store's mask or an op's operands are computed, the nearest first.
  std::vector<SiteId> address_sites{};
  std::vector<std::vector<SiteId>> operand_sites{};
  std::vector<SiteId> guard_sites{};  // Of the branches and loops around it, and their conditions.

  std::string buffer{};  // The name of a store's.
  std::optional<ops::Address> address{};
  std::optional<ops::Addresses> addresses{};
  bool adds = false;

  void Run(Core& core) const;
};

// A move or a splat. Without a source, the target is computed from no data.
struct Forward {
  std::optional<FlowValue> source;
  FlowValue target;
  void Run(Core& core) const;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PROVENANCE_FLOW_H_
