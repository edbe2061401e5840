#include "interp/plan/cost/segments.h"

#include <algorithm>

#include "dialect/effects.h"
#include "interp/plan/cost/op_cost.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace smalti::interp {

namespace {

constexpr llvm::StringLiteral kSegmentAttrName = "smalti.segment";

struct Cut {
  std::vector<mlir::Operation*> ops;
  mlir::Block* block;
  mlir::Block::iterator end;
  int stretch;
  int64_t copies;
};

int64_t CopiesOf(mlir::Operation* op) {
  auto loop = mlir::dyn_cast<mlir::scf::ForOp>(op);
  const auto unroll = op->getAttrOfType<mlir::IntegerAttr>(kUnrollAttrName);
  if (!loop || !unroll) return 1;
  const std::optional<llvm::APInt> trips = loop.getStaticTripCount();
  return std::max<int64_t>(
      std::min(unroll.getInt(), trips ? trips->getSExtValue() : unroll.getInt()), 1);
}

class Cutter {
 public:
  explicit Cutter(KernelOp kernel) { Visit(*kernel.getBody(), 1); }

  std::vector<Cut> cuts;

 private:
  void Visit(mlir::Block& block, int64_t copies) {
    std::vector<mlir::Operation*> ops;
    const auto cut_before = [&](mlir::Block::iterator end) {
      cuts.push_back({std::exchange(ops, {}), &block, end, stretch_, copies});
    };
    for (mlir::Operation& op : block) {
      if (mlir::isa<DeclarationOpInterface>(op)) continue;
      ops.push_back(&op);
      if (op.hasTrait<mlir::OpTrait::IsTerminator>()) return cut_before(op.getIterator());
      // When a semaphore is signalled or awaited matters to DMAs and to other cores.
      if (op.getNumRegions() > 0 || effectsOf(&op).has(Effect::kSemaphore))
        cut_before(op.getIterator());
      const int branches = op.getNumRegions() > 0 && !mlir::isa<ScopeOp>(op) ? 1 : 0;
      for (mlir::Region& region : op.getRegions()) {
        stretch_ += branches;
        if (!region.empty()) Visit(region.front(), copies * CopiesOf(&op));
      }
      stretch_ += branches;
    }
    cut_before(block.end());
  }

  int stretch_ = 0;
};

Segment SegmentOf(const Cut& cut, WorkCounter& counter,
                  llvm::function_ref<SiteId(mlir::Location)> site_of) {
  Segment segment{.work = {}, .stretch = cut.stretch, .copies = cut.copies, .lines = {}};
  llvm::MapVector<SiteId, Work> by_site;
  for (mlir::Operation* op : cut.ops) {
    const Work work = counter.Count(op);
    segment.work.Add(work);
    by_site[site_of(op->getLoc())].Add(work);
  }
  // The iterations of an unrolled loop hide one another's latency, unless each needs the last one's
  // vectors.
  segment.work.latency /= static_cast<double>(cut.copies);
  if (llvm::none_of(cut.block->getArgumentTypes(), llvm::IsaPred<mlir::VectorType>))
    segment.work.path /= static_cast<double>(cut.copies);
  // A line's share of the time is weighted towards the segment's busiest units.
  double total = 0;
  for (const auto& [site, work] : by_site) {
    double weight = work.idle;
    const double most = std::max(std::ranges::max(segment.work.cycles), 1.0);
    for (size_t i = 0; i < work.cycles.size(); ++i)
      weight += work.cycles[i] * segment.work.cycles[i] / most;
    if (weight > 0) total += segment.lines.emplace_back(site, weight).second;
  }
  for (auto& [site, weight] : segment.lines) weight /= total;
  std::ranges::sort(segment.lines, {},
                    [](const auto& line) { return std::pair(-line.second, line.first); });
  return segment;
}

}  // namespace

std::vector<Segment> CutIntoSegments(KernelOp kernel, const Figures& figures,
                                     llvm::function_ref<SiteId(mlir::Location)> site_of) {
  std::vector<Segment> segments;
  WorkCounter counter(figures, kernel);
  mlir::OpBuilder marker(kernel.getContext());
  for (const Cut& cut : Cutter(kernel).cuts) {
    if (!segments.empty() && segments.back().stretch != cut.stretch) counter.BeginStretch();
    marker.setInsertionPoint(cut.block, cut.end);
    TraceStopOp::create(marker, marker.getUnknownLoc())
        ->setAttr(kSegmentAttrName, marker.getI64IntegerAttr(std::ssize(segments)));
    segments.push_back(SegmentOf(cut, counter, site_of));
  }
  return segments;
}

std::optional<int64_t> SegmentEndedBy(mlir::Operation* op) {
  if (!mlir::isa<TraceStopOp>(op)) return std::nullopt;
  const auto number = op->getAttrOfType<mlir::IntegerAttr>(kSegmentAttrName);
  return number ? std::optional(number.getInt()) : std::nullopt;
}

void LocateBySegment(KernelOp kernel) {
  mlir::MLIRContext* context = kernel.getContext();
  const mlir::Location nowhere = mlir::UnknownLoc::get(context);
  kernel->walk([&](mlir::Operation* op) { op->setLoc(nowhere); });
  const Cutter cutter(kernel);
  for (const auto [number, cut] : llvm::enumerate(cutter.cuts)) {
    const auto place = mlir::FileLineColLoc::get(context, "segment", number + 1, cut.stretch + 1);
    for (mlir::Operation* op : cut.ops) {
      if (!op->hasTrait<mlir::OpTrait::ConstantLike>()) op->setLoc(place);
    }
  }
}

}  // namespace smalti::interp
