// Ops that Mosaic and the dialect both have, with the same operands, results and regions. One row
// of the table serves import and export.
#ifndef SMALTI_LOWERING_TWINS_H_
#define SMALTI_LOWERING_TWINS_H_

#include <array>
#include <cstdint>

#include "llvm/ADT/StringRef.h"
#include "mlir/IR/Operation.h"

namespace smalti::mosaic {

// How Mosaic holds an attribute.
enum class Encoding : uint8_t {
  kSame,
  kI32,          // Ours is an i64.
  kSignedI32,    // Likewise.
  kOneAxis,      // An array of one i32, where ours is an i64.
  kFlag,         // A boolean, where ours is a unit attribute.
  kNegatedFlag,  // The same, but ours is there if it is false.
  kSpace,
};

struct TwinAttr {
  llvm::StringRef theirs{};
  llvm::StringRef ours{};
  Encoding encoding = Encoding::kSame;
};

struct Twin {
  llvm::StringRef theirs;
  llvm::StringRef ours;
  std::array<TwinAttr, 4> attributes{};  // The unused ones have empty names.
};

// Null if there is none.
const Twin* twinOfMosaicOp(llvm::StringRef name);
const Twin* twinOfDialectOp(mlir::Operation* op);

// Fails if the attribute is not so encoded. Null stands for a unit attribute that is absent.
llvm::FailureOr<mlir::Attribute> decode(mlir::Attribute theirs, Encoding encoding);
mlir::Attribute encode(mlir::Attribute ours, Encoding encoding);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_TWINS_H_
