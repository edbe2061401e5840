// Rewrites or refuses what the dialect allows and a version of Mosaic does not.
#ifndef SMALTI_LOWERING_LEGALIZE_H_
#define SMALTI_LOWERING_LEGALIZE_H_

#include "dialect/ops.h"
#include "lowering/export.h"

namespace smalti::mosaic {

// An error if Smalti cannot write that version.
std::optional<SourceError> checkVersion(const ExportOptions& options);

// It must run before the optimiser. A second run changes nothing.
mlir::LogicalResult legalize(KernelOp kernel, const ExportOptions& options);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_LEGALIZE_H_
