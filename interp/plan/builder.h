// Assembles a program: slots for MLIR's values, sites for its locations, and instructions.
#ifndef SMALTI_INTERP_PLAN_BUILDER_H_
#define SMALTI_INTERP_PLAN_BUILDER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "dialect/source_error.h"
#include "interp/diagnostics/finding.h"
#include "interp/machine/core.h"
#include "interp/machine/program.h"
#include "interp/plan/plan.h"
#include "llvm/ADT/DenseMap.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Operation.h"
#include "mlir/IR/Value.h"

namespace smalti::interp {

ElementType ElementTypeOf(mlir::Type type);  // Of a scalar, vector, tensor or ref.
Dims DimsOf(llvm::ArrayRef<int64_t> values);
bool IsVector(mlir::Value value);

// Constants and splats get no slot of their own, and are made again at each use.
bool IsRematerialized(mlir::Operation* op);

class Builder {
 public:
  Builder(Program& program, const PlanOptions& options)
      : program_(program),
        plain_(options.plain),
        instrumentation_(options.instrumentation),
        code_(&program.body) {}

  Program& program() { return program_; }
  bool plain() const { return plain_; }  // See PlanOptions.
  bool fuses() const { return !plain_ && instrumentation_ == Instrumentation::kNone; }
  // Index maps have neither.
  bool debugging() const { return Has(Instrumentation::kDebugging); }
  bool tracing() const { return Has(Instrumentation::kTracing); }

  SiteId SiteOf(mlir::Location location);
  // Instructions from here on have this op's site.
  void At(mlir::Operation* op) { site_ = SiteOf(op->getLoc()); }
  void At(SiteId site) { site_ = site; }
  SiteId site() const { return site_; }
  // Only the first failure is kept.
  void Fail(FindingKind kind, std::string message);
  const std::optional<Finding>& failure() const { return failure_; }

  const ValueType* TypeOf(mlir::Type type);  // A scalar has rank 0.
  const ValueType* TypeOf(ElementType element, const Dims& shape);

  Slot Constant(Lane bits);
  Slot NewScalar();
  Slot NewVector() { return vectors_.Take(program_.vector_slots); }
  // For a ref that is set once, before the grid starts.
  Slot NewPersistentRef() { return program_.ref_slots++; }
  // A vector that is released after the current op.
  Slot NewTemporary() { return temporaries_.emplace_back(NewVector()); }
  std::vector<Slot> TakeTemporaries() { return std::exchange(temporaries_, {}); }

  Slot Define(mlir::Value value);
  void Bind(mlir::Value value, Slot slot) { slots_[value] = slot; }
  Slot Use(mlir::Value value);
  std::vector<Slot> Use(mlir::ValueRange values);
  std::optional<Slot> UseIfAny(mlir::Value value);
  // The slot of a scalar, or of a splat's one element.
  std::optional<Slot> UniformOf(mlir::Value value);
  Slot Splat(Slot scalar, const ValueType* type);
  // For a traced program: the vector or scalar in `to` has the data of the one in `from`, or none.
  void Forward(std::optional<Slot> from, bool from_vector, Slot to, bool to_vector);
  // Replaces a vector, which may be a view, with a dense copy.
  void MaterializeIfPlain(Slot slot, const ValueType* type);
  // After a value's last use. Its slot may be given out again.
  void Release(mlir::Value value);
  void ReleaseVector(Slot slot);

  void WriteTo(std::vector<Instruction>& code) { code_ = &code; }
  int32_t here() const { return static_cast<int32_t>(code_->size()); }
  // Returns the instruction's position.
  int32_t Emit(Instruction instruction);
  void SetJump(int32_t from, int32_t to) { (*code_)[from].jump = to - from; }
  template <typename Op>
  void EmitOp(Op op) {
    auto owned = std::make_shared<const Op>(std::move(op));
    Emit({.run = &RunOp<Op>, .op = owned.get()});
    program_.ops.push_back(std::move(owned));
  }

  // Counts toward the estimate of a step's cost, as often as the enclosing loops run.
  void AddWork(int64_t elements);
  double repeats = 1;
  // The locals that the enclosing blocks have allocated so far.
  std::vector<int> scoped;
  std::vector<Slot> pipeline_point;  // Of the innermost pipeline around the current op.
  int32_t last_debug_value = -1;     // The latest that is in scope.

 private:
  bool Has(Instrumentation wanted) const {
    return instrumentation_ == wanted && code_ == &program_.body;
  }

  class FreeSlots {
   public:
    Slot Take(int& count);
    void Give(Slot slot) { free_.push_back(slot); }

   private:
    std::vector<Slot> free_;
  };

  Program& program_;
  bool plain_;
  Instrumentation instrumentation_;
  std::vector<Instruction>* code_;
  SiteId site_ = kCallSite;
  std::optional<Finding> failure_;
  llvm::DenseMap<mlir::Value, Slot> slots_;
  llvm::DenseMap<mlir::Location, SiteId> sites_;
  llvm::DenseMap<mlir::Type, const ValueType*> types_;
  llvm::DenseMap<uint64_t, Slot> constants_;
  FreeSlots vectors_;
  FreeSlots refs_;
  std::vector<Slot> temporaries_;
  int64_t vector_bytes_ = 0;
};

SourceLocation ToSourceLocation(const SourceFrame& frame);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_BUILDER_H_
