// Orders the ops of one MLIR block into units, each of which becomes one instruction or one piece
// of control flow. Elementwise ops wait until something needs them, so that they form long chains.
#ifndef SMALTI_INTERP_PLAN_SCHEDULE_H_
#define SMALTI_INTERP_PLAN_SCHEDULE_H_

#include <vector>

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/Block.h"

namespace smalti::interp {

struct Unit {
  std::vector<mlir::Operation*> chain;  // Elementwise ops of one shape.
  // Without a chain, the op. With one, null or the store of one of its results.
  mlir::Operation* op = nullptr;
  llvm::SmallVector<mlir::Value, 2> last_used;  // Values of this block that are dead afterwards.
};

class Schedule {
 public:
  explicit Schedule(mlir::Block& block);

  const std::vector<Unit>& units() const { return units_; }
  // Whether a unit other than its own uses the value.
  bool Escapes(mlir::Value value) const;

 private:
  void Add(mlir::Operation* op);
  void Append(Unit unit);
  // Appends the waiting chain that `value` is a result of, if there is one.
  void Flush(mlir::Value value, mlir::Operation* store = nullptr);
  void FlushAll();
  bool Waits(mlir::Value value) const;
  int LastUse(mlir::Value value) const;

  mlir::Block& block_;
  std::vector<Unit> units_;
  std::vector<std::vector<mlir::Operation*>> waiting_;
  llvm::DenseMap<mlir::Operation*, int> positions_;
};

// An op that its one user takes care of: a slice that is squeezed, or a change of unit axes before
// a store.
bool IsAbsorbed(mlir::Operation* op);
// The operand of the absorbed op that gives `value`; or else `value`.
mlir::Value ThroughAbsorbed(mlir::Value value);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_SCHEDULE_H_
