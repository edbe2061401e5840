// Ops that Mosaic and the dialect both have, with the same operands, results and regions. One row
// of the table serves import and export.
#ifndef SMALTI_LOWERING_OP_MAPPINGS_H_
#define SMALTI_LOWERING_OP_MAPPINGS_H_

#include <array>
#include <cstdint>

#include "llvm/ADT/StringRef.h"
#include "mlir/IR/Operation.h"

namespace smalti::mosaic {

// How Mosaic holds an attribute.
enum class Encoding : uint8_t {
  kSame,
  kI32,          // The dialect has an i64.
  kSignedI32,    // Likewise.
  kOneAxis,      // An array of one i32, where the dialect has an i64.
  kFlag,         // A boolean, where the dialect has a unit attribute.
  kNegatedFlag,  // The same, but the unit attribute stands for false.
  kSpace,
};

struct AttrMapping {
  llvm::StringRef mosaicName{};
  llvm::StringRef name{};
  Encoding encoding = Encoding::kSame;
};

// An op's C++ class, as a value.
struct OpClass {
  llvm::StringRef name;
  bool (*matches)(mlir::Operation*);
};

struct OpMapping {
  llvm::StringRef mosaicName;  // Mosaic's ops are unregistered, and have only names.
  OpClass op;
  std::array<AttrMapping, 4> attributes{};  // The unused ones have empty names.
};

// Null if there is none.
const OpMapping* mappingOfMosaicOp(llvm::StringRef name);
const OpMapping* mappingOfDialectOp(mlir::Operation* op);

// Fails if the attribute is not so encoded. Null stands for a unit attribute that is absent.
llvm::FailureOr<mlir::Attribute> decode(mlir::Attribute theirs, Encoding encoding);
mlir::Attribute encode(mlir::Attribute ours, Encoding encoding);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_OP_MAPPINGS_H_
