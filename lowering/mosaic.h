// Mosaic's spelling of versions, types and attributes, for both directions.
#ifndef SMALTI_LOWERING_MOSAIC_H_
#define SMALTI_LOWERING_MOSAIC_H_

#include <optional>

#include "dialect/ops.h"

namespace smalti::mosaic {

inline constexpr llvm::StringLiteral kOpPrefix = "stable_mosaic.";
inline constexpr llvm::StringLiteral kVersionAttr = "stable_mosaic.version";
inline constexpr llvm::StringLiteral kUnrollAttr = "tpu.late_unroll";
inline constexpr llvm::StringLiteral kIndependentAttr = "sc.parallel_access";
inline constexpr llvm::StringLiteral kIndependentUnrollAttr = "sc.loop_unroll_factor";
inline constexpr llvm::StringLiteral kCoreTypeAttr = "tpu.core_type";
inline constexpr llvm::StringLiteral kSegmentsAttr = "operandSegmentSizes";

// In the order of Precision.
inline constexpr auto kPrecisions =
    std::to_array<llvm::StringRef>({"bf16", "bf16x3", "fp32", "bf16x9"});

inline constexpr int kOldestImportVersion = 8;
// The versions that brought the changes which matter here.
inline constexpr int kVersionWithTransposeHint = 13;
inline constexpr int kVersionWithSubcores = 14;
// Before that, a vector subcore's `core` counted this many for each SparseCore, plus its subcore.
inline constexpr int kSubcoresPerOldCore = 16;
inline constexpr int kVersionWithKeptArgAxis = 20;
inline constexpr int kVersionWithExactTracebacks = 21;
// It also added `bf16x9`, a `reduce_index` of masks, and kernels for both kinds of core.
inline constexpr int kVersionWithUnions = 22;
inline constexpr int kVersionWithSublaneMaskOperand = 23;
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

// Whether the vector, which may be null, has one row for each part of a 32-bit word.
bool hasPackedRows(mlir::VectorType type);
// The `pack_format` that a narrow vector's rank implies.
mlir::Attribute packFormatOf(mlir::VectorType narrow);

std::optional<CoreType> importCoreType(mlir::Attribute type);
mlir::Attribute exportCoreType(CoreType type, mlir::MLIRContext* context);

// Mosaic's space may name an owner, which in the dialect is not a part of a ref's type.
std::optional<MemorySpace> importSpace(mlir::Attribute space);
std::optional<CoreType> importOwner(mlir::Type memref);
mlir::Attribute exportSpace(MemorySpace space, mlir::MLIRContext* context,
                            std::optional<CoreType> owner = std::nullopt);

// The strides of a memref whose layout says that it has no tiles.
std::optional<llvm::SmallVector<int64_t>> untiledStrides(mlir::Type memref);

// Memrefs become refs, and `index` i32. Emits an error and gives null if that cannot be done.
mlir::Type importType(mlir::Type type, mlir::Location location);
// The value's type in a function that `user` runs.
mlir::Type exportType(mlir::Value value, CoreType user);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_MOSAIC_H_
