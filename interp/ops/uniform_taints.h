// In most strips, each of a chain's outputs has one taint throughout. This finds those taints
// before any lane is computed.
#ifndef SMALTI_INTERP_OPS_UNIFORM_TAINTS_H_
#define SMALTI_INTERP_OPS_UNIFORM_TAINTS_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "interp/ops/chain.h"
#include "interp/ops/chain_port.h"

namespace smalti::interp::ops {

class UniformTaints {
 public:
  // The ports are the inputs, then the outputs.
  UniformTaints(Core& core, const Chain& chain, std::span<const Port> ports);

  // Writes the taints of the ports' current strip, unless an output's may differ within it. Even
  // undefined lanes must still be computed: a clamp makes them safe as indices.
  bool TryFollow(int64_t rows, int64_t columns);

 private:
  struct Register {
    std::optional<Taint> taint = std::nullopt;  // Absent if its lanes' may differ.
    std::optional<Lane> scalar = std::nullopt;
    const Port* input = nullptr;
  };

  std::optional<Lane> ValueOf(const Register& reg) const;
  std::optional<Taint> Compute(const Chain::Step& step) const;
  void Write() const;

  const Chain& chain_;
  std::span<const Port> ports_;
  absl::InlinedVector<Register, 16> registers_;
  absl::InlinedVector<Taint, 8> outputs_;  // In stored form.
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_UNIFORM_TAINTS_H_
