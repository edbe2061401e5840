// Elementwise ops of one shape, run together strip by strip, so that what passes between them never
// leaves the first-level cache.
#ifndef SMALTI_INTERP_OPS_CHAIN_H_
#define SMALTI_INTERP_OPS_CHAIN_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "interp/machine/program.h"
#include "interp/ops/access.h"
#include "interp/ops/reduce.h"
#include "interp/ops/shape.h"
#include "interp/simd/fused.h"
#include "interp/simd/kernels.h"

namespace smalti::interp::ops {

// 4 KiB for each register: those of most chains fit the first-level cache, and a call is well
// amortised.
inline constexpr int64_t kStripLanes = 1024;

struct Chain {
  // Numbers a strip of lanes.
  using Register = uint32_t;

  enum class Action : uint8_t { kRead, kCompute, kWrite };

  struct Step {
    Action action;
    Register reg;  // What is set or, for kWrite, written. Never one of the operands.
    int port = 0;  // The input to read or the output to write. For kCompute, the output that is
                   // written next and is exactly these lanes, or -1.
    LaneOp op = LaneOp::kCount;  // For kWrite, kRoundToBf16 if the lanes are not yet rounded.
    LaneKernel kernel = nullptr;
    LaneKernel exact_kernel = nullptr;  // For `exact` numerics.
    const RowKernels* row_kernels = nullptr;
    WidenKernel widen = nullptr;    // For kRead.
    NarrowKernel narrow = nullptr;  // For kWrite.
    NarrowKernel exact_narrow = nullptr;
    int arity = 0;
    std::array<Register, 3> operands{};
    SiteId site = kCallSite;
    // A select by a uniform. It only points `reg` at an operand, so both must outlive it.
    bool forwards = false;
  };

  // A register that holds one scalar in every lane throughout.
  struct Uniform {
    Register reg;
    Slot scalar;
  };

  // Where a fused step finds an operand, or stores the accumulator.
  struct Source {
    // kRows are those of a reduction. An operand that the step lacks counts as a spill.
    enum Kind : uint8_t { kSpill, kUniform, kPort, kRows } kind = kSpill;
    // A register, a scalar's slot, a place among the inputs and then the outputs, or a reduction.
    uint32_t index = 0;
  };

  struct FusedStep {
    using Opcodes = std::array<FusedOpcode, 4>;  // By a bit for each operand that is broadcast.
    Opcodes opcodes;
    Opcodes exact_opcodes;
    std::array<Source, 2> operands{};
  };

  struct Output {
    Slot slot;
    const ValueType* type;
  };

  // A store of the last output, which nothing else uses.
  struct Sink {
    Store store;
    SiteId site;
    std::vector<Slot> spent;  // Inputs that nothing reads afterwards.
  };

  // A reduction of an output that nothing else uses, along axes that include the last.
  // Each row fits in a strip, and is reduced there unless the check for NaNs is on.
  struct Reduction {
    Reduce reduce;
    const ValueType* rows_type;  // One lane for each row.
    SiteId site;
  };

  Dims shape;
  int64_t lanes = 0;
  std::vector<Slot> inputs;
  std::vector<Uniform> uniforms;
  std::vector<Step> steps;
  std::vector<FusedStep> fused;  // The same steps, if they can run in one pass.
  std::vector<Output> outputs;
  std::optional<Sink> sink;
  std::vector<Reduction> reductions;  // Of the last outputs, if there is no sink.
  // Inputs that are one vector several times side by side. A fused pass needs no copy of them.
  std::vector<Concatenate> repeats;
  Register registers = 0;
  bool tries_uniform_taints = false;

  // Negative for an output that is not reduced.
  int64_t ReductionOf(int output) const {
    return output + std::ssize(reductions) - std::ssize(outputs);
  }
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_CHAIN_H_
