// The tiles in which a TPU keeps a ref's elements. They are chosen inside XLA and the closed part
// of Mosaic, and have changed between builds, so there is a least and a likely size.
#ifndef SMALTI_DIALECT_RULES_TILING_H_
#define SMALTI_DIALECT_RULES_TILING_H_

#include <cstdint>

#include "dialect/ops.h"
#include "target/chips.h"

namespace smalti::rules {

inline constexpr int64_t kLanes = 128;

struct Tiling {
  // Whether the last axis is known to lie along the lanes. If not, nothing else here is.
  bool isKnown = false;
  int64_t packing = 1;  // How many rows share each word.
  int64_t leastRows = 1;
  int64_t likelyRows = 1;
  // Of the memory under the view, which slices do not change.
  int64_t rows = 1;
  int64_t width = 0;
};

// How many elements of a scalar, vector or ref's type share a 32-bit word.
int64_t packingOf(mlir::Type type);

Tiling tilingOf(mlir::Value ref, const Chip& chip);

}  // namespace smalti::rules

#endif  // SMALTI_DIALECT_RULES_TILING_H_
