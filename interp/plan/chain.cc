// Turns a group of elementwise ops into a chain: first lane ops in SSA form, then their registers.
#include "interp/ops/chain.h"

#include <algorithm>

#include "interp/ops/fused_chain.h"
#include "interp/plan/elementwise.h"
#include "interp/plan/emit.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace smalti::interp {

namespace {

using ops::Chain;

class ChainWriter : public LaneWriter {
 public:
  explicit ChainWriter(Builder& builder) : builder_(builder) {}

  Id Constant(Lane bits) override { return Uniform(builder_.Constant(bits)); }

  Id Apply(LaneOp op, llvm::ArrayRef<Id> operands) override {
    return Add({.kind = Node::kComputed,
                .op = op,
                .operands = llvm::SmallVector<Id, 3>(operands),
                .site = builder_.site()});
  }

  void Write(mlir::Operation* op) {
    builder_.At(op);
    llvm::SmallVector<Id, 3> operands;
    for (const mlir::Value operand : op->getOperands()) operands.push_back(IdOf(operand));
    for (const auto [result, id] :
         llvm::zip(op->getResults(), WriteElementwise(op, operands, *this))) {
      ids_[result] = id;
    }
  }

  // Stored or reduced outputs are the last, and are written after every other step.
  enum class Use : uint8_t { kKept, kStored, kReduced };

  void AddOutput(mlir::Value value, Slot slot, Use use) {
    const ValueType* type = builder_.TypeOf(value.getType());
    const int index = static_cast<int>(chain_.outputs.size());
    const Id given = ids_.lookup(value);
    const Id id = use == Use::kReduced ? given : WithoutNarrowing(given, type->element);
    chain_.outputs.push_back({.slot = slot, .type = type});
    output_roundings_.push_back(id != given ? std::optional(nodes_[given].site) : std::nullopt);
    nodes_[id].is_output = true;
    if (use != Use::kKept) {
      last_outputs_.emplace_back(id, index);
    } else {
      nodes_[id].outputs.push_back(index);
    }
  }

  std::optional<Slot> InputSlot(mlir::Value value) const {
    const auto id = ids_.find(value);
    if (id == ids_.end() || nodes_[id->second].kind != Node::kInput) return std::nullopt;
    const Slot slot = chain_.inputs[nodes_[id->second].input];
    return input_values_[nodes_[id->second].input] == value ? std::optional(slot) : std::nullopt;
  }

  Chain Finish(const Dims& shape, std::vector<Chain::Reduction> reductions) {
    chain_.reductions = std::move(reductions);
    chain_.shape = shape;
    chain_.lanes = Product(shape);
    MarkUses();
    for (Id id = 0; id < nodes_.size(); ++id) {
      if (nodes_[id].kept()) AddSteps(id);
    }
    for (const auto& [id, output] : last_outputs_) AddWrite(id, output);
    builder_.AddWork(chain_.lanes * std::ssize(chain_.steps));
    if (builder_.fuses()) {
      chain_.tries_uniform_taints = true;
      chain_.fused = ops::Fuse(chain_, llvm::map_to_vector(input_values_, [](mlir::Value value) {
                                 return ElementTypeOf(value.getType());
                               }));
    }
    return std::move(chain_);
  }

 private:
  struct Node {
    enum Kind : uint8_t { kInput, kUniform, kComputed } kind;
    int input = 0;
    Chain::Register reg = 0;
    LaneOp op = LaneOp::kCount;
    llvm::SmallVector<Id, 3> operands{};
    SiteId site = kCallSite;
    llvm::SmallVector<int, 1> outputs{};
    bool is_output = false;
    int uses = 0;

    bool kept() const { return is_output || uses > 0; }
  };

  Id Add(Node node) {
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  Id Uniform(Slot scalar) {
    const auto [known, added] = uniforms_.try_emplace(scalar);
    if (added) {
      known->second = Add({.kind = Node::kUniform, .reg = chain_.registers++});
      chain_.uniforms.push_back({.reg = nodes_.back().reg, .scalar = scalar});
    }
    return known->second;
  }

  Id IdOf(mlir::Value value) {
    if (const auto known = ids_.find(value); known != ids_.end()) return known->second;
    if (const std::optional<Slot> scalar = builder_.UniformOf(value)) return Uniform(*scalar);
    if (const mlir::Value repeated = SkipFusedOp(value); repeated != value) {
      const ValueType* type = builder_.TypeOf(value.getType());
      chain_.repeats.push_back(
          {.sources = std::vector(value.getDefiningOp()->getNumOperands(), builder_.Use(repeated)),
           .axis = type->shape.size() - 1,
           .type = type,
           .result = builder_.NewTemporary()});
      chain_.inputs.push_back(chain_.repeats.back().result);
    } else {
      chain_.inputs.push_back(builder_.Use(value));
    }
    input_values_.push_back(value);
    return ids_[value] =
               Add({.kind = Node::kInput, .input = static_cast<int>(chain_.inputs.size()) - 1});
  }

  // Writing an output narrows it anyway.
  Id WithoutNarrowing(Id id, ElementType type) const {
    const Node& node = nodes_[id];
    if (node.op == LaneOp::kRoundToBf16 && type == ElementType::kBf16) return node.operands[0];
    return id;
  }

  void MarkUses() {
    for (const auto& [id, output] : last_outputs_) ++nodes_[id].uses;
    for (const Node& node : llvm::reverse(nodes_)) {
      if (!node.kept()) continue;
      for (const Id operand : node.operands) ++nodes_[operand].uses;
    }
  }

  void AddSteps(Id id) {
    Node& node = nodes_[id];
    if (node.kind != Node::kUniform)
      node.reg = free_.empty() ? chain_.registers++ : free_.pop_back_val();
    if (node.kind == Node::kInput) {
      chain_.steps.push_back(
          {.action = Chain::Action::kRead,
           .reg = node.reg,
           .port = node.input,
           .widen = WidenKernelFor(ElementTypeOf(input_values_[node.input].getType()))});
    } else if (node.kind == Node::kComputed) {
      Chain::Step step{.action = Chain::Action::kCompute,
                       .reg = node.reg,
                       .port = -1,
                       .op = node.op,
                       .kernel = KernelFor(OnTpu(node.op)),
                       .exact_kernel = KernelFor(node.op),
                       .row_kernels = &RowKernelsFor(node.op),
                       .arity = static_cast<int>(node.operands.size()),
                       .site = node.site,
                       .forwards = Forwards(node)};
      for (const auto [i, operand] : llvm::enumerate(node.operands))
        step.operands[i] = nodes_[operand].reg;
      chain_.steps.push_back(step);
      if (!step.forwards) ReleaseOperands(node);
    }
    for (const int output : node.outputs) AddWrite(id, output);
    if (node.uses == 0) Free(node);
  }

  void AddWrite(Id id, int output) {
    const Chain::Register reg = nodes_[id].reg;
    if (!chain_.steps.empty() && chain_.outputs[output].type->bytes() == sizeof(Lane)) {
      Chain::Step& previous = chain_.steps.back();
      if (previous.action == Chain::Action::kCompute && previous.reg == reg) previous.port = output;
    }
    const ElementType type = chain_.outputs[output].type->element;
    const bool is_rounded = type == ElementType::kBf16 && !output_roundings_[output];
    const NarrowKernel narrow = is_rounded ? HighHalvesKernel() : NarrowKernelFor(type);
    chain_.steps.push_back({.action = Chain::Action::kWrite,
                            .reg = reg,
                            .port = output,
                            .op = output_roundings_[output] ? LaneOp::kRoundToBf16 : LaneOp::kCount,
                            .narrow = output_roundings_[output] ? TpuBf16Kernel() : narrow,
                            .exact_narrow = narrow,
                            .site = output_roundings_[output].value_or(kCallSite)});
  }

  // An input may lie where the chain stores, so an output must not stand for one.
  bool Forwards(const Node& node) const {
    return node.op == LaneOp::kSelect && nodes_[node.operands[0]].kind == Node::kUniform &&
           !node.is_output;
  }

  void ReleaseOperands(const Node& node) {
    for (const Id operand : node.operands) {
      if (--nodes_[operand].uses == 0) Free(nodes_[operand]);
    }
  }

  void Free(const Node& node) {
    if (node.kind != Node::kUniform) free_.push_back(node.reg);
    if (Forwards(node)) ReleaseOperands(node);
  }

  Builder& builder_;
  Chain chain_;
  std::vector<Node> nodes_;
  std::vector<mlir::Value> input_values_;
  std::vector<std::optional<SiteId>> output_roundings_;  // Those that writing does.
  llvm::DenseMap<mlir::Value, Id> ids_;
  llvm::DenseMap<Slot, Id> uniforms_;
  llvm::SmallVector<Chain::Register> free_;
  llvm::SmallVector<std::pair<Id, int>, 1> last_outputs_;
};

}  // namespace

void EmitChain(Builder& builder, const FusedBlock& fused, const FusionGroup& group) {
  ChainWriter writer(builder);
  for (mlir::Operation* op : group.chain) writer.Write(op);
  for (mlir::Operation* op : group.chain) {
    for (const mlir::Value result : op->getResults()) {
      if (fused.Escapes(result) || builder.debugging() || builder.tracing())
        writer.AddOutput(result, builder.Define(result), ChainWriter::Use::kKept);
    }
  }
  std::optional<Chain::Sink> sink;
  if (auto store = mlir::dyn_cast_if_present<StoreOp>(group.op)) {
    sink = {
        .store = PlanStore(builder, store), .site = builder.SiteOf(store.getLoc()), .spent = {}};
    sink->store.value = builder.NewTemporary();
    writer.AddOutput(SkipFusedOp(store.getValue()), sink->store.value, ChainWriter::Use::kStored);
    for (const mlir::Value value : group.last_used) {
      if (const std::optional<Slot> slot = writer.InputSlot(value)) sink->spent.push_back(*slot);
    }
  }
  const Dims& shape = builder.TypeOf(group.chain[0]->getResult(0).getType())->shape;
  std::vector<Chain::Reduction> reductions;
  for (mlir::Operation* op : group.reductions) {
    const mlir::Value source = op->getOperand(0);
    const bool is_float = IsFloat(ElementTypeOf(source.getType()));
    Dims rows = shape;
    rows.back() = 1;
    ops::Reduce reduce = PlanReduce(builder, op);
    reduce.source = builder.NewTemporary();
    writer.AddOutput(source, reduce.source, ChainWriter::Use::kReduced);
    reductions.push_back(
        {.reduce = reduce,
         .rows_type = builder.TypeOf(is_float ? ElementType::kF32 : ElementType::kI32, rows),
         .site = builder.SiteOf(op->getLoc())});
  }
  Chain chain = writer.Finish(shape, std::move(reductions));
  chain.sink = std::move(sink);
  builder.EmitOp(std::move(chain));
}

}  // namespace smalti::interp
