// Between JAX's locations and the dialect's, which are plain chains of frames with columns from 1.
#ifndef SMALTI_LOWERING_LOCATIONS_H_
#define SMALTI_LOWERING_LOCATIONS_H_

#include <utility>

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "mlir/IR/Operation.h"

namespace smalti::mosaic {

// JAX writes "PRIMITIVE:"("PATH"(TRACEBACK)), where the path is named scopes and the primitive.
//
// It lowers each primitive once for each shape, and inlines that body wherever it is used again.
// Inlining appends the body's path and gives callsite(BODY at TRACEBACK). BODY is the location of
// the first use, which has nothing to do with this one and must go. A JAX that writes
// kVersionWithExactTracebacks gives such a body no location.
class LocationImporter {
 public:
  explicit LocationImporter(mlir::Operation* module);

  // Gives `fallback` if the location has no line.
  mlir::Location import(mlir::Location location, mlir::Location fallback);

 private:
  struct Parts;
  static Parts split(mlir::Location location);
  mlir::Location exactTraceback(const Parts& parts) const;

  bool hasExactTracebacks = false;
  // A function's name, and a traceback that is known to call it.
  llvm::DenseSet<std::pair<mlir::StringAttr, mlir::Location>> knownCalls;
  llvm::DenseMap<mlir::Location, mlir::LocationAttr> imported;
};

mlir::Location exportLocation(mlir::Location location);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_LOCATIONS_H_
