// The dialect's own ops and types. dialect.h adds the upstream ops that a kernel may hold.
#ifndef SMALTI_DIALECT_OPS_H_
#define SMALTI_DIALECT_OPS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dialect/resources.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

namespace smalti {

// The newest format that this build reads, and the attribute of a module that gives its format.
inline constexpr int64_t kFormatVersion = 1;
inline constexpr llvm::StringLiteral kVersionAttrName = "smalti.version";
// On an scf.for: how many iterations the TPU compiler should unroll.
inline constexpr llvm::StringLiteral kUnrollAttrName = "smalti.unroll";

// On an scf.for: a promise that its iterations do not depend on one another.
inline constexpr llvm::StringLiteral kIndependentAttrName = "smalti.independent";

// Limits on every ref, array and vector. No axis is longer than 2^31 - 1.
inline constexpr int64_t kMaxRank = 12;
inline constexpr int64_t kMaxRefElements = int64_t{1} << 40;
inline constexpr int64_t kMaxVectorElements = int64_t{1} << 28;

// The trait of ops that the interpreter may skip.
template <typename Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): MLIR's traits are public bases.
class Hint : public mlir::OpTrait::TraitBase<Op, Hint> {};

enum class CoreType : uint32_t;  // NOLINT(performance-enum-size): as TableGen defines it.

// The kind of core that runs an op in a kernel's body.
CoreType coreTypeOf(mlir::Operation* op);
// `what` starts the error's text, as in "can stand".
mlir::LogicalResult verifyIsOnVectorSubcore(mlir::Operation* op, llvm::StringRef what);

template <typename Op>
// NOLINTNEXTLINE(bugprone-crtp-constructor-accessibility): as above.
struct OnVectorSubcore : mlir::OpTrait::TraitBase<Op, OnVectorSubcore> {
  static mlir::LogicalResult verifyTrait(mlir::Operation* op) {
    return verifyIsOnVectorSubcore(op, "can stand");
  }
};

// Whether the ref is the result of a smalti.reinterpret, or a view of one.
bool isUntiled(mlir::Value ref);
// The kind of core in whose memory a ref is, if its declaration or allocation says.
std::optional<CoreType> ownerOf(mlir::Value ref);

// The roles of one operand's axes in a matmul.
struct MatmulAxes {
  llvm::SmallVector<int64_t> batch;
  llvm::SmallVector<int64_t> contracting;
  llvm::SmallVector<int64_t> free;
};

// texts[0], value 0, texts[1], ... There is one more text than there are placeholders.
struct PrintFormat {
  llvm::SmallVector<std::string> texts;
  llvm::SmallVector<bool> isUnsigned;  // For each placeholder.
};

// Names `result` in printed text after the author's name for it, so "refs[0]" gives %refs_0.
void nameResult(mlir::Value result, llvm::StringRef name, mlir::OpAsmSetValueNameFn setName);

// i1, or a vector of i1 with the shape of `type`.
mlir::Type maskTypeOf(mlir::Type type);

}  // namespace smalti

// clang-format off
#include "dialect/dialect.h.inc"
#include "dialect/enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/types.h.inc"
#include "dialect/interfaces.h.inc"
#define GET_OP_CLASSES
#include "dialect/ops.h.inc"
// clang-format on

#endif  // SMALTI_DIALECT_OPS_H_
