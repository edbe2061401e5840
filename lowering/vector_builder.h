// Shorthands for the import rules that rearrange vectors. Each gives its operand if it has nothing
// to do.
#ifndef SMALTI_LOWERING_VECTOR_BUILDER_H_
#define SMALTI_LOWERING_VECTOR_BUILDER_H_

#include "lowering/op_importer.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace smalti::mosaic {

llvm::SmallVector<int64_t> shapeOf(mlir::Value vector);

inline mlir::VectorType flatten(mlir::VectorType type) {
  return mlir::VectorType::get(type.getNumElements(), type.getElementType());
}

class VectorBuilder : public mlir::ImplicitLocOpBuilder {
 public:
  explicit VectorBuilder(const OpImport& in);

  mlir::Value integer(int64_t value);
  mlir::Value broadcast(mlir::Value value, llvm::ArrayRef<int64_t> shape);
  mlir::Value reshape(mlir::Value source, llvm::ArrayRef<int64_t> shape);
  mlir::Value transpose(mlir::Value source, llvm::ArrayRef<int64_t> permutation);
  mlir::Value extract(mlir::Value source, int64_t index);
  mlir::Value concatenate(mlir::ValueRange sources, int64_t axis);
  // `count` elements along one axis, which may be `stride` apart.
  mlir::Value slice(mlir::Value source, int64_t axis, int64_t start, int64_t count,
                    int64_t stride = 1);
  // With zeros before, after and between the elements, as in StableHLO. The first two may be
  // negative.
  mlir::Value pad(mlir::Value source, int64_t axis, int64_t low, int64_t high,
                  int64_t interior = 0);
  // Between a matrix and the vector that has one element of each of its rows in turn.
  mlir::Value interleave(mlir::Value rows);
  mlir::Value deinterleave(mlir::Value flat, int64_t rows);
};

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_VECTOR_BUILDER_H_
