#include "dialect/rules/tiling.h"

#include <algorithm>
#include <bit>

#include "dialect/effects.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace smalti::rules {
namespace {

constexpr int64_t kWordRows = 8;

// For a view whose rows cannot be traced: any row that starts a word will do.
Tiling smallestTiling(RefType type) {
  const int64_t packing = packingOf(type);
  return {.isKnown = true,
          .packing = packing,
          .leastRows = packing,
          .likelyRows = packing,
          .rows = 1,
          .width = type.getShape().back()};
}

Tiling tilingOfRoot(Value root, const Chip& chip) {
  const auto type = cast<RefType>(root.getType());
  const MemorySpace space = type.getSpace();
  if (type.getRank() == 0 ||
      (space != MemorySpace::Vmem && space != MemorySpace::Hbm && space != MemorySpace::Any))
    return {};
  Tiling tiling = smallestTiling(type);
  if (type.getRank() == 1) return tiling;
  tiling.rows = type.getShape()[type.getRank() - 2];
  if (tiling.packing == 1 && tiling.width <= kLanes) return tiling;

  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(tiling.rows));
  tiling.leastRows = tiling.likelyRows = std::max(std::min(padded, kWordRows), tiling.packing);
  // Some builds give bf16 tiles of 4 rows.
  if (tiling.packing == 2) tiling.leastRows = std::min<int64_t>(tiling.leastRows, 4);
  const int64_t deep = kWordRows * tiling.packing;
  const bool mayBeDeep =
      tiling.packing > 2 || chip.generation >= (root.getDefiningOp<AllocOp>() ? 6 : 7);
  if (mayBeDeep && tiling.rows % deep == 0) tiling.likelyRows = deep;
  return tiling;
}

Tiling throughSlice(Tiling tiling, RefType result) {
  const int64_t rows = result.getRank() > 1 ? result.getShape()[result.getRank() - 2] : 1;
  // The compiler gives a slice that is smaller than a tile a smaller tile.
  if (ShapedType::isStatic(rows) && rows < tiling.rows && rows < tiling.likelyRows)
    tiling.leastRows = tiling.likelyRows = tiling.packing;
  return tiling;
}

Tiling throughSqueeze(Tiling tiling, SqueezeOp op) {
  const SmallVector<int64_t> kept = op.getKeptAxes();
  const int64_t rank = op.getSource().getType().getRank();
  if (kept.empty() || kept.back() != rank - 1) return {};
  if (!llvm::is_contained(kept, rank - 2)) tiling.leastRows = tiling.likelyRows = tiling.packing;
  return tiling;
}

Tiling throughBitcast(Tiling tiling, RefType result) {
  const int64_t packing = packingOf(result);
  for (int64_t* rows : {&tiling.leastRows, &tiling.likelyRows, &tiling.rows})
    *rows = std::max(*rows * packing / tiling.packing, packing);
  tiling.packing = packing;
  if (packing == 1 && tiling.width <= kLanes) tiling.leastRows = tiling.likelyRows = 1;
  return tiling;
}

}  // namespace

int64_t packingOf(Type type) {
  auto ref = dyn_cast<RefType>(type);
  return 32 / (ref ? ref.getElementType() : getElementTypeOrSelf(type)).getIntOrFloatBitWidth();
}

Tiling tilingOf(Value ref, const Chip& chip) {
  SmallVector<Operation*> views;
  while (const Value source = viewSourceOf(ref))
    views.push_back(std::exchange(ref, source).getDefiningOp());
  Tiling tiling = tilingOfRoot(ref, chip);
  for (Operation* view : llvm::reverse(views)) {
    const auto type = cast<RefType>(view->getResult(0).getType());
    if (!tiling.isKnown || type.getRank() == 0) return {};
    tiling = TypeSwitch<Operation*, Tiling>(view)
                 .Case([&](SliceOp) { return throughSlice(tiling, type); })
                 .Case([&](SqueezeOp op) { return throughSqueeze(tiling, op); })
                 .Case([&](RefBitcastOp) { return throughBitcast(tiling, type); })
                 .Case([&](ReshapeOp) { return smallestTiling(type); })
                 .Case([&](PadOp) {
                   tiling.width = std::max(tiling.width, type.getShape().back());
                   return tiling;
                 })
                 .Case<SpaceCastOp, AnnotateOp>([&](auto) { return tiling; })
                 .Default(Tiling());
  }
  return tiling;
}

}  // namespace smalti::rules
