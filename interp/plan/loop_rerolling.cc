// Makes a loop again of loads and stores that Python, or `unroll`, has repeated with the next
// indices. The loop makes the same accesses in the same order, and can then be vectorized.
#include <algorithm>
#include <optional>
#include <vector>

#include "dialect/dialect.h"
#include "dialect/optimize.h"
#include "interp/plan/fusion.h"
#include "interp/plan/vectorization.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace smalti::interp {

namespace {

using Accesses = llvm::ArrayRef<mlir::Operation*>;

constexpr size_t kMostAccessesPerCopy = 256;
constexpr size_t kLeastCopies = 2;
constexpr int kDeepestExpression = 256;  // Matching is recursive.

// A 32-bit integer, as another value or none, plus a constant.
struct BasePlusOffset {
  explicit BasePlusOffset(mlir::Value value) : base(value) {
    while (auto sum = base.getDefiningOp<mlir::arith::AddIOp>()) {
      const auto left = mlir::getConstantIntValue(sum.getLhs());
      const auto right = mlir::getConstantIntValue(sum.getRhs());
      if (!left && !right) break;
      offset += left ? *left : *right;
      base = left ? sum.getRhs() : sum.getLhs();
    }
    if (const auto constant = mlir::getConstantIntValue(base)) {
      offset += *constant;
      base = nullptr;
    }
  }

  mlir::Value base;
  int64_t offset = 0;
};

// `to - from`, if that is a constant.
std::optional<int64_t> Distance(mlir::Value from, mlir::Value to) {
  if (from == to) return 0;
  if (!from.getType().isInteger(32) || !to.getType().isInteger(32)) return std::nullopt;
  const BasePlusOffset a(from);
  const BasePlusOffset b(to);
  return a.base == b.base ? std::optional(b.offset - a.offset) : std::nullopt;
}

// In all but their operands' values. Findings cite the location.
bool AreAlike(mlir::Operation* a, mlir::Operation* b) {
  return a->getName() == b->getName() && a->getLoc() == b->getLoc() &&
         llvm::equal(a->getResultTypes(), b->getResultTypes()) &&
         llvm::equal(a->getOperandTypes(), b->getOperandTypes()) &&
         a->getAttrDictionary() == b->getAttrDictionary();
}

bool IsComputation(mlir::Operation* op) {
  return op->getNumRegions() == 0 && mlir::isMemoryEffectFree(op);
}

bool IsShortAccess(mlir::Operation* op) {
  if (!mlir::isa<LoadOp, StoreOp>(op)) return false;
  const mlir::Value value = mlir::isa<LoadOp>(op) ? op->getResult(0) : op->getOperand(0);
  const auto vector = mlir::dyn_cast<mlir::VectorType>(value.getType());
  return !vector || vector.getNumElements() <= kMostElementsPerIteration;
}

// What consecutive copies of some accesses have in common. The first two define it.
class Pattern {
 public:
  Pattern(Accesses accesses, size_t period) : accesses_(accesses), period_(period) {
    if (!MayStoreSideBySide()) return;
    for (size_t i = 0; i < period; ++i) {
      if (!AddOp(accesses[i], accesses[period + i], 0)) return;
    }
    if (!StoresSideBySide()) return;
    for (copies_ = 2; (copies_ + 1) * period <= accesses.size() && Repeats(copies_);) ++copies_;
  }

  size_t covered() const { return copies_ * period_; }

  // Whether nothing else needs what the copies load.
  bool IsClosed() const {
    llvm::DenseSet<mlir::Operation*> members;
    llvm::DenseSet<mlir::Operation*> shared;
    for (const Node& node : nodes_) {
      members.insert_range(node.ops);
      if (node.ops.empty()) shared.insert(node.first.getDefiningOp());
    }
    llvm::SetVector<mlir::Operation*> reached(llvm::from_range, accesses_.take_front(covered()));
    for (size_t i = 0; i < reached.size(); ++i) {
      if (!members.contains(reached[i]) || shared.contains(reached[i])) return false;
      reached.insert_range(reached[i]->getUsers());
    }
    return true;
  }

  // The loop takes the last store's place, where all that the copies share is defined.
  void Reroll() const {
    mlir::ImplicitLocOpBuilder b(accesses_[0]->getLoc(), accesses_[covered() - 1]);
    const auto constant = [&](int64_t value) -> mlir::Value {
      return mlir::arith::ConstantOp::create(b, b.getI32IntegerAttr(static_cast<int32_t>(value)));
    };
    const std::array bounds = {constant(0), constant(static_cast<int64_t>(copies_)), constant(1)};
    auto loop = mlir::scf::ForOp::create(b, bounds[0], bounds[1], bounds[2]);
    b.setInsertionPointToStart(loop.getBody());
    std::vector<mlir::Value> values;
    for (const Node& node : nodes_) {
      mlir::Value& value = values.emplace_back(node.first);
      if (node.stride != 0) {
        value = mlir::arith::AddIOp::create(
            b, value,
            mlir::arith::MulIOp::create(b, loop.getInductionVar(), constant(node.stride)));
      }
      if (node.ops.empty()) continue;
      mlir::Operation* op = b.clone(*node.ops[0]);
      for (const auto [i, operand] : llvm::enumerate(node.operands))
        op->setOperand(i, values[operand]);
      if (op->getNumResults() == 1) value = op->getResult(0);
    }
    for (mlir::Operation* access : accesses_.take_front(covered())) {
      if (mlir::isa<StoreOp>(access)) access->erase();
    }
  }

 private:
  // An op of each copy; or else a value, which grows by `stride` from one copy to the next.
  struct Node {
    std::vector<mlir::Operation*> ops{};
    llvm::SmallVector<size_t, 3> operands{};
    mlir::Value first{};
    int64_t stride = 0;
  };

  std::optional<size_t> AddOp(mlir::Operation* first, mlir::Operation* second, int depth) {
    if (depth > kDeepestExpression || !AreAlike(first, second)) return std::nullopt;
    Node node{.ops = {first, second}};
    for (const auto [a, b] : llvm::zip(first->getOperands(), second->getOperands())) {
      const std::optional<size_t> operand = AddValue(a, b, depth + 1);
      if (!operand) return std::nullopt;
      node.operands.push_back(*operand);
    }
    if (first->getNumResults() == 1)
      known_[{first->getResult(0), second->getResult(0)}] = nodes_.size();
    if (depth == 0) access_nodes_.push_back(nodes_.size());
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  std::optional<size_t> AddValue(mlir::Value first, mlir::Value second, int depth) {
    if (const auto known = known_.find({first, second}); known != known_.end())
      return known->second;
    if (const std::optional<int64_t> stride = Distance(first, second)) {
      nodes_.push_back({.first = first, .stride = *stride});
      return known_[{first, second}] = nodes_.size() - 1;
    }
    mlir::Operation* a = first.getDefiningOp();
    mlir::Operation* b = second.getDefiningOp();
    if (a == nullptr || b == nullptr || a->getNumResults() != 1 || !IsComputation(a) ||
        mlir::isa<RefType>(first.getType()))
      return std::nullopt;
    return AddOp(a, b, depth);
  }

  // Turns most periods down before anything is matched.
  bool MayStoreSideBySide() const {
    auto first = mlir::dyn_cast<StoreOp>(accesses_[period_ - 1]);
    auto second = mlir::dyn_cast<StoreOp>(accesses_[2 * period_ - 1]);
    return first && second && first.getRef() == second.getRef() && AreAlike(first, second);
  }

  // No other loop would be vectorized.
  bool StoresSideBySide() const {
    const auto stride_of = [&](size_t node) {
      while (!nodes_[node].ops.empty() && mlir::isa<AssumeMultipleOp>(nodes_[node].ops[0]))
        node = nodes_[node].operands[0];
      return nodes_[node].stride;
    };
    const auto adjoins = [&](size_t node) {
      auto store = mlir::dyn_cast<StoreOp>(nodes_[node].ops[0]);
      if (!store) return true;
      if (!IsVector(store.getValue()) || store.getMask()) return false;
      const auto shape = mlir::cast<mlir::VectorType>(store.getValue().getType()).getShape();
      int advancing = 0;
      for (const auto [inner, index] : llvm::enumerate(llvm::reverse(store.getIndicesMutable()))) {
        const int64_t stride = stride_of(nodes_[node].operands[index.getOperandNumber()]);
        if (stride == 0) continue;
        if (stride != (inner < shape.size() ? shape[shape.size() - 1 - inner] : 1)) return false;
        ++advancing;
      }
      return advancing == 1;
    };
    return llvm::all_of(access_nodes_, adjoins);
  }

  // Adds a later copy's ops to the nodes, if it fits them all.
  bool Repeats(size_t copy) {
    std::vector<mlir::Operation*> ops(nodes_.size());
    for (size_t i = 0; i < period_; ++i) ops[access_nodes_[i]] = accesses_[copy * period_ + i];
    // Users come after their operands, so each node has its op by the time that it is reached.
    for (size_t i = nodes_.size(); i-- > 0;) {
      if (nodes_[i].ops.empty()) continue;
      if (ops[i] == nullptr || !AreAlike(nodes_[i].ops[0], ops[i])) return false;
      for (const auto [operand, value] : llvm::zip(nodes_[i].operands, ops[i]->getOperands())) {
        const Node& node = nodes_[operand];
        if (!node.ops.empty() && ops[operand] == nullptr) ops[operand] = value.getDefiningOp();
        const bool fits = node.ops.empty() ? Distance(node.first, value) ==
                                                 node.stride * static_cast<int64_t>(copy)
                                           : ops[operand] == value.getDefiningOp();
        if (!fits) return false;
      }
    }
    for (auto [node, op] : llvm::zip(nodes_, ops)) {
      if (op != nullptr) node.ops.push_back(op);
    }
    return true;
  }

  Accesses accesses_;
  size_t period_;
  size_t copies_ = 0;
  std::vector<Node> nodes_;  // Each comes after its operands.
  std::vector<size_t> access_nodes_;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, size_t> known_;
};

// Rerolls the longest run that starts with the first access. Returns how many it has dealt with.
size_t RerollFirst(Accesses accesses) {
  std::optional<Pattern> best;
  for (size_t period = 1; period <= std::min(accesses.size() / kLeastCopies, kMostAccessesPerCopy);
       ++period) {
    // The best one's multiples cover no more.
    if (accesses[period]->getLoc() != accesses[0]->getLoc() || (best && period < best->covered()))
      continue;
    Pattern pattern(accesses, period);
    if (pattern.covered() > (best ? best->covered() : 0)) best = std::move(pattern);
  }
  if (!best) return 1;
  if (best->IsClosed()) best->Reroll();
  return best->covered();
}

}  // namespace

void RerollLoops(KernelOp kernel) {
  // Nothing else with an effect lies among the accesses of one run.
  std::vector<std::vector<mlir::Operation*>> runs(1);
  kernel.walk([&](mlir::Block* block) {
    for (mlir::Operation& op : *block) {
      if (IsShortAccess(&op)) {
        runs.back().push_back(&op);
      } else if (!runs.back().empty() && !IsComputation(&op) && !IsIgnoredHint(&op)) {
        runs.emplace_back();
      }
    }
    if (!runs.back().empty()) runs.emplace_back();
  });
  bool changed = false;
  for (Accesses rest : runs) {
    while (!rest.empty()) {
      const size_t done = RerollFirst(rest);
      changed |= done > 1;
      rest = rest.drop_front(done);
    }
  }
  if (changed) tidy(kernel);
}

}  // namespace smalti::interp
