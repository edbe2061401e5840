// Imports the ops in a Mosaic function. Nothing about them has been verified, so every rule checks
// what it reads, and leaves the rest to the dialect's verifiers.
#ifndef SMALTI_LOWERING_OP_IMPORTER_H_
#define SMALTI_LOWERING_OP_IMPORTER_H_

#include "dialect/ops.h"
#include "lowering/locations.h"
#include "lowering/op_mappings.h"

namespace smalti::mosaic {

// The properties of a Mosaic function on which the meaning of its ops depends.
struct FunctionContext {
  int64_t version = 0;
  CoreType core = CoreType::TensorCore;
};

// The import of one Mosaic op. A rule takes the attributes that it knows; any that is left is an
// error.
class OpImport {
 public:
  OpImport(mlir::Operation* op, mlir::Location location, mlir::OpBuilder& builder);

  // Null, with the attribute left where it is, unless it is a T.
  template <typename T = mlir::Attribute>
  T take(llvm::StringRef key) {
    const auto value = llvm::dyn_cast_or_null<T>(attributes.get(key));
    if (value) attributes.erase(key);
    return value;
  }
  // Takes an attribute only if it has the one value that Smalti supports.
  void takeIf(llvm::StringRef key, mlir::Attribute value);
  void takeIfFalse(llvm::StringRef key) { takeIf(key, builder.getBoolAttr(false)); }
  // Of a matmul or a convolution.
  std::optional<Precision> takePrecision();
  // Takes an attribute and adds it to `into`.
  void translate(const AttrMapping& attribute, mlir::NamedAttrList& into);
  // The operands in `count` groups, by the op's segment sizes, which may leave out the last groups.
  mlir::FailureOr<llvm::SmallVector<mlir::ValueRange>> takeSegments(size_t count);

  // Builds an op. The results of the last one built replace those of the Mosaic op.
  template <typename Op>
  mlir::LogicalResult build(mlir::ValueRange newOperands, mlir::TypeRange types,
                            mlir::NamedAttrList newAttributes = {}) {
    return build(Op::getOperationName(), newOperands, types, std::move(newAttributes));
  }
  mlir::LogicalResult build(llvm::StringRef opName, mlir::ValueRange newOperands,
                            mlir::TypeRange types, mlir::NamedAttrList newAttributes = {});
  // The same for an op with operand segments, and the Mosaic op's result types.
  template <typename Op>
  mlir::LogicalResult buildSegmented(llvm::ArrayRef<mlir::ValueRange> groups,
                                     mlir::NamedAttrList newAttributes = {}) {
    return buildSegmented(Op::getOperationName(), groups, std::move(newAttributes));
  }
  mlir::LogicalResult buildSegmented(llvm::StringRef opName,
                                     llvm::ArrayRef<mlir::ValueRange> groups,
                                     mlir::NamedAttrList newAttributes);
  mlir::LogicalResult malformed() const;
  bool hasArity(size_t operandCount, size_t resultCount) const {
    return operands.size() == operandCount && resultTypes.size() == resultCount;
  }

  mlir::Operation* op;
  llvm::StringRef name;  // Without the prefix.
  mlir::Location location;
  mlir::OpBuilder& builder;
  mlir::NamedAttrList attributes;
  llvm::SmallVector<mlir::Value> operands;  // Already imported, as are the types.
  llvm::SmallVector<mlir::Type> resultTypes;
  llvm::SmallVector<mlir::Value> results;
  mlir::Operation* built = nullptr;
  FunctionContext context;
};

using ImportRule = mlir::LogicalResult (*)(OpImport&);
// Null if Smalti does not know the op.
ImportRule findImportRule(llvm::StringRef name);
ImportRule findSparseImportRule(llvm::StringRef name);
ImportRule findDecomposingRule(llvm::StringRef name);

class OpImporter {
 public:
  explicit OpImporter(LocationImporter& locations) : locations(locations) {}

  // Imports a function's ops at the builder's position, and gives the values that it returns. An op
  // with no line of its own gets its parent's, or `fallback`.
  mlir::FailureOr<llvm::SmallVector<mlir::Value>> importFunction(mlir::Block& body,
                                                                 mlir::ValueRange arguments,
                                                                 mlir::OpBuilder& builder,
                                                                 mlir::Location fallback);

  FunctionContext context;  // Of the current function.

 private:
  mlir::LogicalResult importOperandsAndTypes(OpImport& in);
  mlir::LogicalResult importOp(mlir::Operation* op, mlir::OpBuilder& builder,
                               mlir::Location fallback);
  mlir::LogicalResult importRegion(mlir::Region& from, mlir::Region& to, const OpImport& parent);

  LocationImporter& locations;
  llvm::DenseMap<mlir::Value, mlir::Value> values;
  llvm::DenseMap<mlir::Type, mlir::Type> types;
  llvm::DenseMap<mlir::OperationName, ImportRule> rules;
};

// Fails, naming the first of `attributes`, if there is one.
mlir::LogicalResult refuseAttributes(llvm::ArrayRef<mlir::NamedAttribute> attributes,
                                     llvm::StringRef owner, mlir::Location location);

}  // namespace smalti::mosaic

#endif  // SMALTI_LOWERING_OP_IMPORTER_H_
