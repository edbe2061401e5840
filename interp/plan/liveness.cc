// The compiler streams most ops a register at a time, so plain liveness would count far too much.
// Here the body is a series of passes over data. A matmul or a loop's body starts a new one, and a
// reduction's result is ready in the next. Any other op joins a pass: the earliest if that frees as
// much as it takes, and otherwise the first that needs it. Only what crosses from one pass to a
// later one is held. bench/fit_vmem.py compares this with the compiler's totals.
#include "interp/plan/liveness.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "dialect/dialect.h"
#include "dialect/rules/names.h"
#include "mlir/IR/TypeUtilities.h"
#include "target/figures.h"

namespace smalti::interp {

namespace {

constexpr int64_t kRegisterBytes = 4096;
constexpr int64_t kRegisterLanes = 128;

int64_t ElementsIn(mlir::Value value) {
  const auto type = mlir::dyn_cast<mlir::VectorType>(value.getType());
  return type ? type.getNumElements() : 1;
}

int64_t BytesInRegisters(mlir::Type any, int64_t least_bits = 1) {
  const auto type = mlir::dyn_cast<mlir::VectorType>(any);
  if (!type) return 0;
  const int64_t lanes = type.getShape().back();
  const int64_t rows = type.getRank() > 1 ? type.getDimSize(type.getRank() - 2) : 1;
  const int64_t bits = std::max<int64_t>(type.getElementTypeBitWidth(), least_bits);
  const auto plane = static_cast<int64_t>(
      llvm::alignTo(rows * llvm::alignTo(lanes, kRegisterLanes) * bits / 8, kRegisterBytes));
  return plane * (type.getNumElements() / (rows * lanes));
}

// Whether holding the op's operand is as good as holding its result.
bool IsCheapToRepeat(mlir::Operation* op) {
  return mlir::isa<mlir::vector::BroadcastOp, mlir::vector::ShapeCastOp, mlir::arith::ExtFOp,
                   mlir::arith::ExtSIOp, mlir::arith::ExtUIOp, mlir::arith::BitcastOp, BitcastOp>(
      op);
}

// The compiler may unroll any other loop, and then stream through it.
bool StaysALoop(mlir::scf::ForOp loop) {
  const std::optional<llvm::APInt> trips = loop.getStaticTripCount();
  return !loop->hasAttr(kUnrollAttrName) && (!trips || trips->ugt(1));
}

class Liveness {
 public:
  Liveness(Builder& builder, const Chip& chip) : builder_(builder), chip_(chip) {}

  LiveValues Of(KernelOp kernel) {
    for (mlir::Operation& op : *kernel.getBody()) Visit(&op);
    // Element i is what is held from pass i to the next.
    std::vector<int64_t> held(clock_ + 1);
    for (const Node& node : nodes_) {
      if (!node.is_held()) continue;
      held[node.made] += node.bytes;
      held[node.needed] -= node.bytes;
    }
    std::partial_sum(held.begin(), held.end(), held.begin());
    const auto peak = std::ranges::max_element(held);
    LiveValues live{.spilled_bytes = std::max<int64_t>(*peak - register_bytes(), 0),
                    .largest = {},
                    .unavoidable = {}};
    if (live.spilled_bytes == 0) return live;
    live.largest = LargestAfter(peak - held.begin());
    if (unavoidable_.value) live.unavoidable = Describe(unavoidable_);
    return live;
  }

 private:
  using NodeId = int32_t;
  using Inputs = llvm::SmallVector<NodeId, 2>;
  static constexpr NodeId kLoaded = 0;  // Stands for all that can be loaded again.
  static constexpr int kFewestRegisters = 32;

  // Constants, iotas and what comes from those alone have no node. Passes count from 1.
  struct Node {
    mlir::Value value{};
    int64_t bytes = 0;
    LiveValue::Reason reason = LiveValue::Reason::kUsedLater;
    int ready = 0;   // The earliest pass that can use it, or 0 if any can.
    int made = 0;    // 0 while it is put off.
    int needed = 0;  // The last pass that uses it.
    mlir::Operation* last_user = nullptr;
    int64_t uses_left = 0;
    size_t loop_depth = 0;
    Inputs inputs{};           // While it is put off.
    int64_t would_free = 0;    // Likewise.
    NodeId reduced = kLoaded;  // It depends on a reduction of this one.
    bool is_costly = false;    // It comes from a matmul or a transcendental, which is not repeated.

    bool is_held() const { return bytes > 0 && made > 0 && needed > made; }
  };

  void Visit(mlir::Operation* op) {
    if (mlir::isa<mlir::scf::ForOp, mlir::scf::WhileOp>(op)) return VisitLoop(op);
    if (op->getNumRegions() > 0) return VisitInline(op);
    if (mlir::isa<LoadOp>(op) && IsVector(op->getResult(0))) {
      ids_[op->getResult(0)] = kLoaded;
      return;
    }
    const Inputs inputs = TakeInputs(op);
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) return VisitMatmul(matmul, inputs);
    if (inputs.empty()) return;
    if (op->getNumResults() == 0 || !mlir::isMemoryEffectFree(op))
      return Use(inputs, PassFor(inputs), op);
    if (mlir::isa<mlir::vector::MultiDimReductionOp, ArgReduceOp>(op))
      return VisitReduction(op, inputs);
    const bool is_part =
        mlir::isa<mlir::vector::ExtractOp, mlir::vector::ExtractStridedSliceOp>(op);
    if (IsCheapToRepeat(op) || (is_part && inputs[0] == kLoaded)) {
      ids_[op->getResult(0)] = inputs[0];
      nodes_[inputs[0]].uses_left += op->getResult(0).getNumUses();
      return;
    }
    for (const mlir::Value result : op->getResults()) VisitStreamed(op, result, inputs);
  }

  void VisitStreamed(mlir::Operation* op, mlir::Value result, const Inputs& inputs) {
    Node node{.value = result, .bytes = BytesInRegisters(result.getType()), .inputs = inputs};
    node.is_costly = mlir::isa<mlir::math::ExpOp, mlir::math::Exp2Op, mlir::math::LogOp,
                               mlir::math::TanhOp, LogisticOp>(op);
    for (const NodeId id : inputs) {
      const Node& input = nodes_[id];
      if (input.ready > node.ready) {
        node.ready = input.ready;
        node.reduced = input.reduced;
      }
      if (input.uses_left == 0 && input.loop_depth == loops_.size())
        node.would_free += input.made > 0 ? input.bytes : input.would_free;
      node.is_costly |= input.is_costly && ElementsIn(input.value) >= ElementsIn(result);
    }
    if (op->hasTrait<mlir::OpTrait::Elementwise>() && llvm::is_contained(inputs, node.reduced) &&
        nodes_[node.reduced].is_costly) {
      NoteUnavoidable(node.reduced, op, LiveValue::Reason::kUsedLater);
    }
    const bool is_early = node.would_free > 0 && node.would_free >= node.bytes;
    const NodeId id = Add(std::move(node));
    if (is_early) Use({id}, PassFor(inputs), op);
  }

  void VisitReduction(mlir::Operation* op, const Inputs& inputs) {
    const int pass = PassFor(inputs);
    Use(inputs, pass, op);
    clock_ = std::max(clock_, pass + 1);
    const NodeId result = Define(op->getResult(0), pass + 1);
    // A short one is no more than a few elementwise ops.
    if (ElementsIn(op->getOperand(0)) >= kRegisterLanes * ElementsIn(op->getResult(0)))
      nodes_[result].reduced = ids_.lookup(op->getOperand(0));
  }

  void VisitMatmul(MatmulOp op, const Inputs& inputs) {
    const int pass = ++clock_;
    const auto left = ids_.find(op.getLhs());
    if (left != ids_.end() && left->second == kLoaded) HoldLeftOperand(op, pass);
    Use(inputs, pass, op);
    nodes_[Define(op.getResult(), pass)].is_costly = true;
  }

  // Before v6e the totals show a copy of a loaded operand that several tiles of columns need, and
  // before v5 that copy is unpacked. Partial sums then fill the registers, and as much again
  // spills.
  void HoldLeftOperand(MatmulOp op, int pass) {
    const int64_t bytes = BytesInRegisters(op.getLhs().getType(), chip_.generation < 5 ? 32 : 1);
    if (chip_.generation >= 6 || op.getType().getShape().back() <= kRegisterLanes ||
        bytes <= register_bytes())
      return;
    nodes_.push_back({.value = op.getLhs(),
                      .bytes = bytes,
                      .reason = LiveValue::Reason::kLeftOperand,
                      .made = pass - 1,
                      .needed = pass,
                      .last_user = op});
    nodes_.push_back({.bytes = 2 * register_bytes(), .made = pass - 1, .needed = pass});
  }

  // A branch may be predicated, so it starts no pass.
  void VisitInline(mlir::Operation* op) {
    for (mlir::Region& region : op->getRegions()) {
      for (mlir::Block& block : region) {
        for (mlir::Operation& inner : block) Visit(&inner);
      }
    }
    for (const mlir::Value result : op->getResults()) {
      if (IsVector(result)) Define(result, clock_);
    }
  }

  void VisitLoop(mlir::Operation* op) {
    Use(TakeInputs(op), clock_, op);
    loops_.emplace_back();
    for (mlir::Region& region : op->getRegions()) {
      for (const mlir::Value carried : region.getArguments()) {
        if (IsVector(carried)) nodes_[Define(carried, clock_)].reason = LiveValue::Reason::kCarried;
      }
      floor_ = ++clock_;
      for (mlir::Operation& inner : region.front().without_terminator()) Visit(&inner);
      const Inputs yielded = TakeInputs(region.front().getTerminator());
      Use(yielded, clock_, op);
      floor_ = ++clock_;
      Use(yielded, clock_, op);
    }
    for (const NodeId outer : loops_.back()) nodes_[outer].needed = clock_;
    loops_.pop_back();
    for (const mlir::Value result : op->getResults()) {
      if (IsVector(result)) Define(result, clock_);
    }
    if (auto loop = mlir::dyn_cast<mlir::scf::ForOp>(op); loop && StaysALoop(loop))
      NoteCarried(loop);
  }

  void NoteCarried(mlir::scf::ForOp loop) {
    for (const auto [before, after, result] :
         llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues(), loop.getResults())) {
      const NodeId id = ids_.lookup(after);
      if (nodes_[id].is_costly && !before.use_empty() && !result.use_empty())
        NoteUnavoidable(id, loop, LiveValue::Reason::kCarried);
    }
  }

  // Without padding, which a better layout might save.
  void NoteUnavoidable(NodeId id, mlir::Operation* user, LiveValue::Reason reason) {
    const mlir::Value value = nodes_[id].value;
    const int64_t bytes =
        ElementsIn(value) * mlir::getElementTypeOrSelf(value).getIntOrFloatBitWidth() / 8;
    if (bytes > unavoidable_.bytes)
      unavoidable_ = {.value = value, .bytes = bytes, .reason = reason, .last_user = user};
  }

  int64_t register_bytes() const {
    return kRegisterBytes *
           (chip_.figures != nullptr ? chip_.figures->registers : kFewestRegisters);
  }

  // The distinct nodes of the op's operands, each of which then has fewer uses left.
  Inputs TakeInputs(mlir::Operation* op) {
    Inputs inputs;
    for (const mlir::Value operand : op->getOperands()) {
      if (const auto found = ids_.find(operand); found != ids_.end()) {
        --nodes_[found->second].uses_left;
        inputs.push_back(found->second);
      }
    }
    llvm::sort(inputs);
    inputs.erase(llvm::unique(inputs), inputs.end());
    return inputs;
  }

  // What waits for nothing goes in the latest pass, so that independent work does not pile up.
  int PassFor(const Inputs& inputs) const {
    int ready = 0;
    for (const NodeId id : inputs) ready = std::max(ready, nodes_[id].ready);
    return ready == 0 ? clock_ : std::max(ready, floor_);
  }

  NodeId Add(Node node) {
    node.uses_left = node.value.getNumUses();
    node.loop_depth = loops_.size();
    const auto id = static_cast<NodeId>(nodes_.size());
    ids_[node.value] = id;
    nodes_.push_back(std::move(node));
    return id;
  }

  NodeId Define(mlir::Value value, int pass) {
    return Add(
        {.value = value, .bytes = BytesInRegisters(value.getType()), .ready = pass, .made = pass});
  }

  // Also makes what has been put off.
  void Use(const Inputs& inputs, int pass, mlir::Operation* user) {
    for (const NodeId id : inputs) pending_.emplace_back(id, user);
    while (!pending_.empty()) {
      const auto [id, by] = pending_.pop_back_val();
      if (id == kLoaded) continue;
      Node& node = nodes_[id];
      if (node.made == 0) {
        node.made = node.ready = pass;
        node.loop_depth = loops_.size();
        for (const NodeId input : node.inputs)
          pending_.emplace_back(input, node.value.getDefiningOp());
      }
      if (node.loop_depth < loops_.size()) loops_[node.loop_depth].push_back(id);
      if (pass <= node.needed) continue;
      node.needed = pass;
      node.last_user = by;
    }
  }

  std::vector<LiveValue> LargestAfter(int64_t pass) {
    constexpr size_t kMostListed = 4;
    std::vector<const Node*> held;
    for (const Node& node : nodes_) {
      if (node.value && node.is_held() && node.made <= pass && pass < node.needed)
        held.push_back(&node);
    }
    std::ranges::sort(held, {}, [](const Node* node) { return std::pair(-node->bytes, node); });
    std::vector<LiveValue> largest;
    for (const Node* node : llvm::ArrayRef(held).take_front(kMostListed))
      largest.push_back(Describe(*node));
    return largest;
  }

  LiveValue Describe(const Node& node) {
    const bool is_operand = node.reason == LiveValue::Reason::kLeftOperand;
    mlir::Value value = node.value;
    const mlir::Location made = is_operand              ? node.last_user->getLoc()
                                : value.getDefiningOp() ? value.getLoc()
                                                        : value.getParentRegion()->getLoc();
    return {.type = rules::spell(value.getType()),
            .bytes = node.bytes,
            .reason = node.reason,
            .made_at = builder_.SiteOf(made),
            .needed_at = builder_.SiteOf(node.last_user->getLoc())};
  }

  Builder& builder_;
  const Chip& chip_;
  std::vector<Node> nodes_ = {Node()};
  llvm::DenseMap<mlir::Value, NodeId> ids_;
  // For each enclosing loop, the nodes from outside it that it uses.
  std::vector<std::vector<NodeId>> loops_;
  llvm::SmallVector<std::pair<NodeId, mlir::Operation*>> pending_;
  Node unavoidable_;
  int clock_ = 1;  // The latest pass so far.
  int floor_ = 1;  // No op moves to before this one, since a loop begins or ends there.
};

}  // namespace

LiveValues FindLiveValues(Builder& builder, KernelOp kernel, const Chip& chip) {
  // A SparseCore's vectors are single registers.
  return kernel.runsOnSparseCore() ? LiveValues() : Liveness(builder, chip).Of(kernel);
}

}  // namespace smalti::interp
