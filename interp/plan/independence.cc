// Plans the test that guards a vectorized loop.
#include "interp/ops/independence.h"

#include "dialect/effects.h"
#include "interp/plan/emit.h"
#include "interp/plan/vectorization.h"

namespace smalti::interp {

namespace {

using LoopAccess = ops::TestIndependence::LoopAccess;

// Whether they keep pace along the vectorized axes, so that they can meet only within an iteration.
bool AdvanceTogether(const LoopAccess& a, const LoopAccess& b, uint32_t axes) {
  if (!a.advances || !b.advances || a.address.ref != b.address.ref) return false;
  for (int axis = a.address.shape.size() - 1; axis >= 0; --axis, axes >>= 1) {
    if ((axes & 1) != 0 && (a.address.indices[axis] != b.address.indices[axis] ||
                            a.address.shape[axis] != b.address.shape[axis]))
      return false;
  }
  return true;
}

}  // namespace

bool MayShareBuffer(mlir::Value a, mlir::Value b) {
  const auto is_aliased = [](mlir::Value ref) {
    auto output = rootOf(ref).getDefiningOp<OutputOp>();
    return output && output.getAliases() && output.isArrayItself();
  };
  const auto is_input = [](mlir::Value ref) {
    const mlir::Value root = rootOf(ref);
    return root.getDefiningOp<WindowOpInterface>() && !root.getDefiningOp<OutputOp>();
  };
  return rootOf(a) == rootOf(b) || (is_aliased(a) && is_input(b)) || (is_aliased(b) && is_input(a));
}

std::optional<Slot> EmitIndependenceTest(Builder& builder, mlir::scf::IfOp branch) {
  const auto marked = branch->getAttrOfType<mlir::IntegerAttr>(kVectorizedAttrName);
  if (!marked) return std::nullopt;
  const auto axes = static_cast<uint32_t>(marked.getInt());
  ops::TestIndependence test{.condition = builder.Use(branch.getCondition()),
                             .by_columns = axes == 1,
                             .reduces = branch.getNumResults() > 0,
                             .result = builder.NewScalar()};
  std::vector<mlir::Value> refs;
  const auto add = [&](mlir::Operation* op, mlir::Value ref, ops::Address address, bool writes) {
    const LoopAccess added{std::move(address), writes, op->hasAttr(kAdvancesAttrName)};
    for (const auto [i, earlier] : llvm::enumerate(test.accesses)) {
      if ((earlier.writes || writes) && MayShareBuffer(refs[i], ref) &&
          !AdvanceTogether(earlier, added, axes))
        test.may_conflict.emplace_back(i, test.accesses.size());
    }
    refs.push_back(ref);
    test.accesses.push_back(added);
  };
  for (mlir::Operation& op : *branch.thenBlock()) {
    llvm::TypeSwitch<mlir::Operation*>(&op)
        .Case([&](LoadOp load) { add(load, load.getRef(), PlanLoad(builder, load), false); })
        .Case([&](StoreOp store) {
          add(store, store.getRef(), PlanStore(builder, store).address, true);
        })
        .Case<IndexedLoadOp, IndexedStoreOp>(
            [&](auto access) { test.indexed_refs.push_back(builder.Use(access.getRef())); });
  }
  builder.EmitOp(test);
  return test.result;
}

}  // namespace smalti::interp
