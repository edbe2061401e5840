#include "interp/plan/coverage.h"

#include "llvm/ADT/SetVector.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace smalti::interp {

namespace {

constexpr llvm::StringLiteral kCountedAttrName = "smalti.counted";

// Constants are shared, and so stand at the line of their first use.
bool HasOwnLine(mlir::Operation* op) {
  return !op->hasTrait<mlir::OpTrait::IsTerminator>() &&
         !op->hasTrait<mlir::OpTrait::ConstantLike>() && !op->hasTrait<Hint>() &&
         !mlir::isa<DeclarationOpInterface, SubcoresOp>(op);
}

void MarkBlock(Builder& builder, mlir::Block& block, int32_t parent, SiteId branch) {
  std::vector<CountedBlock>& blocks = builder.program().counted_blocks;
  const auto number = static_cast<int32_t>(blocks.size());
  blocks.push_back({.parent = parent, .branch = branch, .sites = {}});
  llvm::SetVector<SiteId> sites;
  const auto note = [&](mlir::Operation* op) {
    if (HasOwnLine(op)) sites.insert(builder.SiteOf(op->getLoc()));
  };
  for (mlir::Operation& op : block) {
    // An index map runs once for each step, as the body does.
    if (mlir::isa<DeclarationOpInterface>(op)) {
      op.walk(note);
      continue;
    }
    note(&op);
    for (mlir::Region& region : op.getRegions()) {
      const bool is_then = mlir::isa<mlir::scf::IfOp>(op) && region.getRegionNumber() == 0;
      if (!region.empty())
        MarkBlock(builder, region.front(), number,
                  is_then ? builder.SiteOf(op.getLoc()) : kCallSite);
    }
  }
  sites.remove(kCallSite);
  blocks[number].sites.assign(sites.begin(), sites.end());
  auto marker = mlir::OpBuilder::atBlockBegin(&block);
  // Declarations must stay first.
  for (DeclarationOpInterface declaration : block.getOps<DeclarationOpInterface>())
    marker.setInsertionPointAfter(declaration);
  TraceStopOp::create(marker, block.getParentOp()->getLoc())
      ->setAttr(kCountedAttrName, marker.getI64IntegerAttr(number));
}

}  // namespace

void MarkBlocks(Builder& builder, KernelOp kernel) {
  MarkBlock(builder, *kernel.getBody(), /*parent=*/-1, kCallSite);
}

std::optional<int64_t> BlockCountedBy(mlir::Operation* op) {
  if (!mlir::isa<TraceStopOp>(op)) return std::nullopt;
  const auto number = op->getAttrOfType<mlir::IntegerAttr>(kCountedAttrName);
  return number ? std::optional(number.getInt()) : std::nullopt;
}

}  // namespace smalti::interp
