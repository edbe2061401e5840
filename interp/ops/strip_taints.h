// The taints of a chain's registers, for one strip. Undefined data mostly comes in whole rows or
// blocks, so a register whose lanes all have one taint keeps only that.
#ifndef SMALTI_INTERP_OPS_STRIP_TAINTS_H_
#define SMALTI_INTERP_OPS_STRIP_TAINTS_H_

#include <array>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "interp/memory/storage.h"
#include "interp/ops/chain.h"
#include "interp/ops/chain_port.h"
#include "interp/ops/lane_taint.h"

namespace smalti::interp::ops {

class StripTaints {
 public:
  using Operands = std::array<const Lane*, 3>;

  StripTaints(Core& core, Chain::Register registers);

  void SetShape(int64_t rows, int64_t columns) {
    rows_ = rows;
    columns_ = columns;
  }
  void SetUniform(Chain::Register reg, Taint taint) { registers_[reg] = {.uniform = taint}; }

  void Read(Chain::Register reg, const Port& input);
  // Whether the operands are all defined, which settles the step without their lanes.
  bool TryDefined(const Chain::Step& step);
  void Compute(const Chain::Step& step, const Operands& operands, const Lane* result);
  // `to` is dense.
  void Write(const Chain::Step& step, ElementType type, const Lane* lanes, Taint* to);
  // One for each row.
  void Reduce(Chain::Register reg, ElementType type, Taint* to);

 private:
  struct Register {
    const Taint* lanes = nullptr;
    Taint uniform = 0;  // If there are no `lanes`.

    bool defined() const { return lanes == nullptr && uniform == 0; }
  };

  int64_t count() const { return rows_ * columns_; }
  Taint* Home(Chain::Register reg) const { return homes_.data<Taint>() + reg * kStripLanes; }
  const Taint* LanesOf(Chain::Register reg);
  bool TryUniform(const Chain::Step& step, const Operands& operands);

  Core& core_;
  Storage homes_;
  absl::InlinedVector<Register, 32> registers_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_STRIP_TAINTS_H_
