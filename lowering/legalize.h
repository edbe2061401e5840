// Rewrites or refuses what the dialect allows and a version of Mosaic does not.
#ifndef SMALTI_LOWERING_LEGALIZE_H_
#define SMALTI_LOWERING_LEGALIZE_H_

#include "dialect/ops.h"
#include "lowering/export.h"

namespace smalti::mosaic {

mlir::LogicalResult legalize(KernelOp kernel, const ExportOptions& options);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_LEGALIZE_H_
