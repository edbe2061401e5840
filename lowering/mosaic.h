// Mosaic's spelling of versions, types and attributes, for both directions.
#ifndef SMALTI_LOWERING_MOSAIC_H_
#define SMALTI_LOWERING_MOSAIC_H_

#include <optional>

#include "dialect/ops.h"

namespace smalti::mosaic {

inline constexpr llvm::StringLiteral kOpPrefix = "stable_mosaic.";
inline constexpr llvm::StringLiteral kVersionAttr = "stable_mosaic.version";
inline constexpr llvm::StringLiteral kUnrollAttr = "tpu.late_unroll";
inline constexpr llvm::StringLiteral kSegmentsAttr = "operandSegmentSizes";

inline constexpr int kOldestImportVersion = 8;
// The versions that brought the changes which matter here.
inline constexpr int kVersionWithTransposeHint = 13;
inline constexpr int kVersionWithSubcores = 14;
inline constexpr int kVersionWithKeptArgAxis = 20;
// JAX used `wait_dma2`, and none of `logistic`, `log2` and `cmpf une`, while it wrote versions up
// to this one.
inline constexpr int kLastVersionOfOlderOps = 15;

// Lets the context hold serialised Mosaic: its ops unregistered, its attributes and types as text.
void prepareContext(mlir::MLIRContext* context);

// #tpu.NAME<BODY>
mlir::Attribute makeAttr(mlir::MLIRContext* context, llvm::StringRef name, const llvm::Twine& body);
// The BODY of such an attribute, which may be null or anything else.
std::optional<llvm::StringRef> bodyOf(mlir::Attribute attribute, llvm::StringRef name);

// The body "[1, 2], []" and back.
using IntegerLists = llvm::SmallVector<llvm::SmallVector<int64_t>>;
std::optional<IntegerLists> parseLists(std::optional<llvm::StringRef> body);
std::string printLists(const IntegerLists& lists);
// The body of a matmul's `dot_dimension_numbers`.
IntegerLists dotDimensionNumbers(const MatmulAxes& lhs, const MatmulAxes& rhs);

std::optional<MemorySpace> importSpace(mlir::Attribute space);
mlir::Attribute exportSpace(MemorySpace space, mlir::MLIRContext* context);

// Memrefs become refs, and `index` i32. Emits an error and gives null if that cannot be done.
mlir::Type importType(mlir::Type type, mlir::Location location);
mlir::Type exportType(mlir::Type type);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_MOSAIC_H_
