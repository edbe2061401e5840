// Writes the ops of a verified kernel into one function of serialised Mosaic.
#ifndef SMALTI_LOWERING_OP_EXPORTER_H_
#define SMALTI_LOWERING_OP_EXPORTER_H_

#include "dialect/ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace smalti::mosaic {

class OpExporter {
 public:
  // `function` is the empty body to fill. Its block arguments correspond to `arguments`.
  OpExporter(mlir::Block& function, mlir::ValueRange arguments, mlir::Location location,
             int version, CoreType core);

  void exportOp(mlir::Operation* op);
  // Ends the function.
  void exportReturn(mlir::ValueRange results, mlir::Location location);
  void returnZeros(int64_t count);

 private:
  using Values = llvm::SmallVector<mlir::Value>;

  mlir::Value lookup(mlir::Value ours);
  Values lookupAll(mlir::ValueRange ours);
  Values indices(mlir::ValueRange ours);
  mlir::Value constant(mlir::TypedAttr value);
  mlir::Value splat(mlir::Type type, double value);

  mlir::Operation* emit(llvm::StringRef name, mlir::ValueRange operands, mlir::TypeRange types,
                        llvm::ArrayRef<mlir::NamedAttribute> attributes = {}, unsigned regions = 0);
  mlir::Value emitValue(llvm::StringRef name, mlir::ValueRange operands, mlir::Type type);
  mlir::Operation* emitSegmented(llvm::StringRef name, llvm::ArrayRef<Values> groups,
                                 mlir::TypeRange types, mlir::NamedAttrList attributes = {});
  // Each of `ours` is a group of one, or of none if it is null.
  llvm::SmallVector<Values> optionalGroups(llvm::ArrayRef<mlir::Value> ours);
  // Adds the groups for the op's device, core and subcore.
  template <typename Op>
  void addPeerOperands(Op op, llvm::SmallVector<Values>& groups);
  // With the operands, result types and regions of `op`.
  mlir::Operation* emitLike(mlir::Operation* op, llvm::StringRef name,
                            llvm::ArrayRef<mlir::NamedAttribute> attributes);

  void exportUnion(UnionOp op);

  // Each gives the Mosaic op whose results replace those of `op`.
  mlir::Operation* convertPlain(mlir::Operation* op);
  mlir::Operation* convertOldWait(DmaWaitOp op);
  template <typename Op>
  mlir::Operation* convertDma(Op op, llvm::StringRef name, mlir::NamedAttrList attributes);
  mlir::Operation* convert(mlir::arith::CmpFOp op);
  mlir::Operation* convert(mlir::math::IsFiniteOp op);
  mlir::Operation* convert(mlir::math::Log2Op op);
  mlir::Operation* convert(AllocOp op);
  mlir::Operation* convert(AnnotateOp op);
  mlir::Operation* convert(ReinterpretOp op);
  mlir::Operation* convert(LoadOp op);
  mlir::Operation* convert(StoreOp op);
  mlir::Operation* convert(DmaStartOp op);
  mlir::Operation* convert(DmaWaitOp op);
  mlir::Operation* convert(SemaphoreSignalOp op);
  mlir::Operation* convert(MatmulOp op);
  mlir::Operation* convert(ArgReduceOp op);
  mlir::Operation* convert(LogisticOp op);
  mlir::Operation* convert(PrintOp op);
  mlir::Operation* convert(PrintRefOp op);
  mlir::Operation* convert(BarrierSemaphoreOp op);

  mlir::Operation* convertSubcoreAccess(mlir::Operation* op, Values operands, mlir::ValueRange at,
                                        mlir::Value mask, mlir::VectorType type);
  mlir::Operation* convert(SubcoreBarrierOp op);
  mlir::Operation* convert(ScanOp op);
  mlir::Operation* convert(MaskReduceOp op);
  mlir::Operation* convert(PackLanesOp op);
  mlir::Operation* convert(UnpackLanesOp op);

  mlir::Block& function;
  mlir::OpBuilder builder;
  mlir::Location location;  // Of the current op.
  int version;
  CoreType core;
  llvm::DenseMap<mlir::Value, mlir::Value> values;
};

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_OP_EXPORTER_H_
