// How a kernel uses each of its buffers.
#include "dialect/effects.h"
#include "interp/plan/emit.h"
#include "mlir/IR/Matchers.h"

namespace smalti::interp {

namespace {

constexpr llvm::StringLiteral kDynamicAttrName = "smalti.has_dynamic_access";
constexpr llvm::StringLiteral kForwardedAttrName = "smalti.is_forwarded";

bool AreConstants(mlir::ValueRange indices) {
  return llvm::all_of(
      indices, [](mlir::Value index) { return mlir::matchPattern(index, mlir::m_Constant()); });
}

// Whether a compiler can tell, without running the kernel, which elements the op accesses.
bool HasStaticAddress(mlir::Operation* op, mlir::Value root) {
  return llvm::TypeSwitch<mlir::Operation*, bool>(op)
      .Case<LoadOp, StoreOp>([&](auto access) {
        return op->getBlock() == root.getParentBlock() && AreConstants(access.getIndices());
      })
      .Case([](PrintRefOp) { return true; })
      .Default(false);
}

// The TPU compiler turns a copy within one memory into loads and stores.
bool NeedsDmaEngine(mlir::Operation* op) {
  auto dma = mlir::dyn_cast<DmaStartOp>(op);
  return !dma || dma.getSource().getType().getSpace() != dma.getTarget().getType().getSpace();
}

// Whether each load repeats the address of an earlier store in its block. Such is the accumulator
// of a matmul with one step along k, and tokamax has timed kernels that fit only without it.
bool IsForwarded(mlir::Value root) {
  using Address = std::tuple<mlir::Block*, mlir::Type, llvm::hash_code>;
  const auto address = [](auto access, mlir::Type type) {
    return Address(access->getBlock(), type, llvm::hash_combine_range(access.getIndices()));
  };
  const auto is_plain = [](auto access) {
    return !access.getMask() && !access.getStrides() && AreConstants(access.getIndices());
  };
  llvm::DenseMap<Address, mlir::Operation*> first_stores;
  for (mlir::Operation* user : root.getUsers()) {
    auto store = mlir::dyn_cast<StoreOp>(user);
    if (!store || !is_plain(store)) continue;
    mlir::Operation*& first = first_stores[address(store, store.getValue().getType())];
    if (first == nullptr || store->isBeforeInBlock(first)) first = store;
  }
  return llvm::all_of(root.getUsers(), [&](mlir::Operation* user) {
    auto load = mlir::dyn_cast<LoadOp>(user);
    if (!load) return mlir::isa<StoreOp>(user);
    mlir::Operation* store = first_stores.lookup(address(load, load.getType()));
    return is_plain(load) && store != nullptr && store->isBeforeInBlock(load);
  });
}

bool IsInIndependentLoop(mlir::Operation* op) {
  while (op != nullptr && !op->hasAttr(kIndependentAttrName)) op = op->getParentOp();
  return op != nullptr;
}

}  // namespace

void NotePromises(Builder& builder, KernelOp kernel) {
  const auto of = [&](mlir::Operation* op) -> AccessPromises& {
    return builder.program().promises[builder.SiteOf(op->getLoc())];
  };
  kernel.walk([&](mlir::Operation* op) {
    llvm::TypeSwitch<mlir::Operation*>(op)
        .Case<StoreOp, IndexedStoreOp>([&](auto store) {
          if (store.getAdd()) of(store).adds = true;
        })
        .Case([&](AnnotateOp view) {
          forEachUse(view, [&](mlir::OpOperand& use) {
            if (!effectsOn(use).hasAny({Effect::kRead, Effect::kWrite})) return;
            of(use.getOwner()).no_store |= view.getNoStore();
            of(use.getOwner()).no_dependences |= view.getNoHazardNoDeps();
          });
        });
  });
}

void NoteAddressing(KernelOp kernel) {
  kernel.walk([](mlir::Operation* op) {
    if (op->getNumResults() != 1) return;
    const mlir::Value root = op->getResult(0);
    if (!mlir::isa<RefType>(root.getType()) || viewSourceOf(root)) return;
    const auto yes = mlir::UnitAttr::get(op->getContext());
    forEachUse(root, [&](mlir::OpOperand& use) {
      mlir::Operation* user = use.getOwner();
      if (effectsOn(use).hasAny({Effect::kRead, Effect::kWrite}) &&
          !effectsOf(user).has(Effect::kStartDma) && !HasStaticAddress(user, root))
        op->setAttr(kDynamicAttrName, yes);
    });
    if (IsForwarded(root)) op->setAttr(kForwardedAttrName, yes);
  });
}

void AnalyzeUses(const Program& program, mlir::Value root, BufferSpec& spec) {
  Effects all;
  bool is_dma_target = false;
  forEachUse(root, [&](mlir::OpOperand& use) {
    mlir::Operation* user = use.getOwner();
    const Effects effects = effectsOn(use);
    all |= effects;
    spec.viewed |= !mlir::isa<LoadOp, StoreOp>(user);
    if (auto view = mlir::dyn_cast<AnnotateOp>(user))
      spec.annotated |= view.getNoStore() || view.getNoHazardNoDeps();
    if (!effects.hasAny({Effect::kRead, Effect::kWrite})) return;
    if (effectsOf(user).has(Effect::kStartDma)) {
      is_dma_target |= effects.has(Effect::kWrite);
      spec.kept |= NeedsDmaEngine(user);
    } else {
      spec.stored_in_independent_loop |= effects.has(Effect::kWrite) && IsInIndependentLoop(user);
    }
  });
  // The sender may run another kernel. Then only the wait shows which buffer it fills.
  const bool awaits_peer = all.has(Effect::kAwaitDma) && !is_dma_target && program.communicates;
  const bool is_semaphore = spec.space == Space::kSemaphore;
  const bool peer_writes = all.hasAny({Effect::kSend, Effect::kReceive}) || awaits_peer;
  spec.remotely_accessible =
      spec.space == Space::kVmemShared || (program.has_remote_ops && (peer_writes || is_semaphore));
  spec.viewed |= spec.stored_in_independent_loop;  // Its check needs the elements to be dense.
  spec.read = all.has(Effect::kRead);
  spec.written = all.has(Effect::kWrite) || (spec.remotely_accessible && !is_semaphore);
  spec.kept |= root.getDefiningOp()->hasAttr(kDynamicAttrName) && spec.read && spec.written;
  spec.forwarded = !spec.viewed && root.getDefiningOp()->hasAttr(kForwardedAttrName);
}

}  // namespace smalti::interp
