#include "lowering/locations.h"

#include "dialect/source.h"
#include "lowering/mosaic.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

Location withColumnsMoved(Location location, int by) {
  std::vector<SourceFrame> frames = framesOf(location);
  auto move = [&](int column) { return std::clamp(column, 0, 1 << 30) + by; };
  for (SourceFrame& frame : frames) {
    frame.column = move(frame.column);
    if (frame.endColumn > 0) frame.endColumn = move(frame.endColumn);
  }
  return locationOf(frames, location.getContext());
}

bool isCall(StringRef primitive) {
  return llvm::is_contained<StringRef>({"jit", "pjit", "closed_call", "checkpoint", "remat2"},
                                       primitive);
}

bool takesRef(StringRef primitive) {
  return llvm::is_contained<StringRef>({"get", "swap", "masked_load", "masked_swap"}, primitive) ||
         primitive.starts_with("dma_") || primitive.starts_with("semaphore_");
}

}  // namespace

struct LocationImporter::Parts {
  Location traceback;
  // From the primitive on; so it has several names only if the op was inlined.
  SmallVector<StringRef> path{};
};

LocationImporter::Parts LocationImporter::split(Location location) {
  auto outer = dyn_cast<NameLoc>(location);
  auto inner = outer ? dyn_cast<NameLoc>(outer.getChildLoc()) : nullptr;
  StringRef primitive = outer ? outer.getName().getValue() : "";
  if (!inner || !primitive.consume_back(":")) return {location};
  Parts parts{inner.getChildLoc()};
  inner.getName().getValue().split(parts.path, '/');
  parts.path.erase(parts.path.begin(), llvm::find(parts.path, primitive));
  return parts;
}

LocationImporter::LocationImporter(Operation* module) {
  const auto version = module->getAttrOfType<IntegerAttr>(kVersionAttr);
  hasExactTracebacks = version && version.getValue().sge(kVersionWithExactTracebacks);
  if (hasExactTracebacks) return;
  llvm::DenseSet<Location> seen;
  module->walk([&](Operation* op) {
    if (!seen.insert(op->getLoc()).second) return;
    const Parts parts = split(op->getLoc());
    auto call = dyn_cast<CallSiteLoc>(parts.traceback);
    if (call && parts.path.size() > 1) call = dyn_cast<CallSiteLoc>(call.getCaller());
    for (; call; call = dyn_cast<CallSiteLoc>(call.getCaller())) {
      auto frame = dyn_cast<NameLoc>(call.getCallee());
      if (!frame || !knownCalls.insert({frame.getName(), call.getCaller()}).second) break;
    }
  });
}

Location LocationImporter::exactTraceback(const Parts& parts) const {
  auto call = dyn_cast<CallSiteLoc>(parts.traceback);
  if (hasExactTracebacks || !call || parts.path.size() <= 1) return parts.traceback;
  // A body that was first lowered inside jax.numpy has no location, so inlining added no frame.
  // That is the case if other ops show the innermost frame to be a real call.
  if (auto frame = dyn_cast<NameLoc>(call.getCallee());
      frame && knownCalls.contains({frame.getName(), call.getCaller()})) {
    return parts.traceback;
  }
  // The lines inside a jitted function are right if the author wrote it, and wrong if it is one of
  // jax.numpy's. The only way to tell is that jax.numpy's take no refs.
  Location traceback = call.getCaller();
  if (!isCall(parts.path.front()) || !takesRef(parts.path.back())) return traceback;
  for (auto calls = llvm::count_if(parts.path, isCall); calls > 0; --calls) {
    if (!(call = dyn_cast<CallSiteLoc>(call.getCallee()))) break;
    traceback = CallSiteLoc::get(call.getCaller(), traceback);
  }
  return traceback;
}

Location LocationImporter::import(Location location, Location fallback) {
  LocationAttr& result = imported[location];
  if (!result) result = withColumnsMoved(exactTraceback(split(location)), 1);
  return isa<UnknownLoc>(result) ? fallback : Location(result);
}

Location exportLocation(Location location) { return withColumnsMoved(location, -1); }

}  // namespace smalti::mosaic
