// The dialect, with its types, enums, resources and interfaces.
#ifndef SMALTI_DIALECT_BASE_TD
#define SMALTI_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinTypeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Interfaces/ViewLikeInterface.td"

def Smalti_Dialect : Dialect {
  let name = "smalti";
  let cppNamespace = "::smalti";
  let summary = "Block kernels for TPUs";
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let extraClassDeclaration = "private: void registerTypes();";
}

class Smalti_Op<string mnemonic, list<Trait> traits = []> : Op<Smalti_Dialect, mnemonic, traits>;

// Enums

class Smalti_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::smalti";
}

def Smalti_MemorySpace : Smalti_Enum<"MemorySpace", "a memory space", [
  I32EnumAttrCase<"Hbm", 0, "hbm">,
  I32EnumAttrCase<"Any", 1, "any">,
  I32EnumAttrCase<"Host", 2, "host">,
  I32EnumAttrCase<"Vmem", 3, "vmem">,
  I32EnumAttrCase<"Smem", 4, "smem">,
  I32EnumAttrCase<"Cmem", 5, "cmem">,
  I32EnumAttrCase<"Semaphore", 6, "semaphore">,
  I32EnumAttrCase<"VmemShared", 7, "vmem_shared">]>;

def Smalti_CoreType : Smalti_Enum<"CoreType", "a kind of core", [
  I32EnumAttrCase<"TensorCore", 0, "tensor_core">,
  I32EnumAttrCase<"ScalarSubcore", 1, "scalar_subcore">,
  I32EnumAttrCase<"VectorSubcore", 2, "vector_subcore">]>;

// A string, because an enum would print as a number in an attribute dictionary.
def Smalti_Owner : StringBasedAttr<
    CPred<"::llvm::isa<::mlir::StringAttr>($_self) && "
          "::smalti::symbolizeCoreType(::llvm::cast<::mlir::StringAttr>($_self).getValue())">,
    "tensor_core, scalar_subcore or vector_subcore">;

def Smalti_AxisSemantics : Smalti_Enum<"AxisSemantics", "how a grid axis may run", [
  I32EnumAttrCase<"Arbitrary", 0, "arbitrary">,
  I32EnumAttrCase<"Parallel", 1, "parallel">,
  I32EnumAttrCase<"CoreParallel", 2, "core_parallel">,
  I32EnumAttrCase<"SubcoreParallel", 3, "subcore_parallel">]>;

def Smalti_DmaSide : Smalti_Enum<"DmaSide", "one end of a DMA", [
  I32EnumAttrCase<"Source", 0, "source">,
  I32EnumAttrCase<"Target", 1, "target">]>;

def Smalti_Precision : Smalti_Enum<"Precision", "a matmul's precision", [
  I32EnumAttrCase<"Default", 0, "default">,
  I32EnumAttrCase<"High", 1, "high">,
  I32EnumAttrCase<"Highest", 2, "highest">,
  I32EnumAttrCase<"Bf16x9", 3, "bf16x9">]>;

def Smalti_Extremum : Smalti_Enum<"Extremum", "max or min", [
  I32EnumAttrCase<"Max", 0, "max">,
  I32EnumAttrCase<"Min", 1, "min">]>;

def Smalti_ScanKind : Smalti_Enum<"ScanKind", "add, max or min", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">]>;

def Smalti_MaskReduction : Smalti_Enum<"MaskReduction", "count or first", [
  I32EnumAttrCase<"Count", 0, "count">,
  I32EnumAttrCase<"First", 1, "first">]>;

class Smalti_Natural<int width>
    : TypedSignlessIntegerAttrBase<I64, "int64_t", "an integer from 0 to 2^" # width # " - 1"> {
  let predicate = And<[
      I64Attr.predicate,
      CPred<"::llvm::cast<::mlir::IntegerAttr>($_self).getValue().isIntN(" # width # ")">]>;
  let convertFromStorage = "$_self.getInt()";
}
def Smalti_Count : Smalti_Natural<31>;
def Smalti_Size : Smalti_Natural<63>;

// Types

def Smalti_SemaphoreType : TypeDef<Smalti_Dialect, "Semaphore"> {
  let mnemonic = "semaphore";
  let summary = "a counter, as the element of a ref";
}

def Smalti_DmaSemaphoreType : TypeDef<Smalti_Dialect, "DmaSemaphore"> {
  let mnemonic = "dma_semaphore";
  let summary = "a counter of the data that DMAs have moved, as the element of a ref";
}

def Smalti_Ref : TypeDef<Smalti_Dialect, "Ref"> {
  let mnemonic = "ref";
  let summary = "a ref";
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType,
                        "::smalti::MemorySpace":$space);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return static_cast<int64_t>(getShape().size()); }
    // A size that is known only at run time is mlir::ShapedType::kDynamic.
    int64_t getNumDynamicDims() const;
    bool hasStaticShape() const { return getNumDynamicDims() == 0; }
    // The shape must be static.
    int64_t getNumElements() const;
    bool holdsSemaphores() const { return getSpace() == MemorySpace::Semaphore; }
  }];
}

class Smalti_RefWhere<string condition, string summary>
    : Type<And<[Smalti_Ref.predicate,
                CPred<"::llvm::cast<::smalti::RefType>($_self)." # condition>]>,
           summary, "::smalti::RefType">;
def Smalti_DataRef : Smalti_RefWhere<"holdsSemaphores() == false", "a ref of numbers">;
def Smalti_SemaphoreRef : Smalti_RefWhere<"holdsSemaphores()", "a ref of semaphores">;

def Smalti_Vector : VectorOfNonZeroRankOf<[AnySignlessInteger, AnyFloat]>;
def Smalti_FloatVector : VectorOfNonZeroRankOf<[AnyFloat]>;
def Smalti_IntegerVector : VectorOfNonZeroRankOf<[AnySignlessInteger]>;
def Smalti_Mask : VectorOfNonZeroRankOf<[I1]>;
def Smalti_Value : AnyTypeOf<[AnySignlessInteger, AnyFloat, Smalti_Vector], "a scalar or a vector">;

// Side-effect resources, which resources.h describes. A ref's numbers are the default resource.

class Smalti_Resource<string name> : Resource<"::smalti::resource::" # name>;
def Smalti_Assertions : Smalti_Resource<"Assertions">;
def Smalti_Console : Smalti_Resource<"Console">;
def Smalti_DeviceBarrier : Smalti_Resource<"DeviceBarrier">;
def Smalti_DmaEngine : Smalti_Resource<"DmaEngine">;
def Smalti_MatrixUnits : Smalti_Resource<"MatrixUnits">;
def Smalti_OtherCores : Smalti_Resource<"OtherCores">;
def Smalti_Placement : Smalti_Resource<"Placement">;
def Smalti_Profiler : Smalti_Resource<"Profiler">;
def Smalti_RandomGenerator : Smalti_Resource<"RandomGenerator">;
def Smalti_Semaphores : Smalti_Resource<"Semaphores">;

class Smalti_Writes<Resource resource> : MemoryEffects<[MemWrite<resource>]>;

// An operand whose count the op reads or changes. Even a read is declared as a write: DMAs and
// other cores change a semaphore at any time, so two reads must never be merged.
defvar Smalti_UsedSemaphore = Arg<Smalti_SemaphoreRef, "", [MemWrite<Smalti_Semaphores>]>;

// For an op whose effects depend on its attributes or optional operands. It defines `getEffects`.
defvar Smalti_ComputedEffects = DeclareOpInterfaceMethods<MemoryEffectsOpInterface>;

// Traits and interfaces

// Ops that matter only to a TPU's profiler or clock.
def Smalti_Hint : NativeOpTrait<"Hint"> { let cppNamespace = "::smalti"; }

def Smalti_OnVectorSubcore : NativeOpTrait<"OnVectorSubcore"> { let cppNamespace = "::smalti"; }

// An op that gives a view of its first operand. It is not speculatable, because its operands form
// an address, which must be defined.
class Smalti_ViewLikeOp<string mnemonic, list<Trait> traits = []> : Smalti_Op<mnemonic, traits # [
    NoMemoryEffect, DeclareOpInterfaceMethods<ViewLikeOpInterface>]> {
  let extraClassDefinition = [{
    ::mlir::Value $cppClass::getViewSource() { return (*this)->getOperand(0); }
  }];
}

class Smalti_MaskMatches<string value> : OptionalTypesMatchWith<
    "the mask has the value's shape", value, "mask", "::smalti::maskTypeOf($_self)">;

def Smalti_DeclarationOpInterface : OpInterface<"DeclarationOpInterface"> {
  let cppNamespace = "::smalti";
  let description = "A prefetch, input, output or scratch.";
  let methods = [
    InterfaceMethod<"The author's name for the ref; may be empty.", "::llvm::StringRef", "getName">,
    InterfaceMethod<"", "::mlir::TypedValue<::smalti::RefType>", "getRef">];
}

def Smalti_WindowOpInterface : OpInterface<"WindowOpInterface", [Smalti_DeclarationOpInterface]> {
  let cppNamespace = "::smalti";
  let description = "An input or an output.";
  let methods = [
    InterfaceMethod<"", "::mlir::RankedTensorType", "getArrayType">,
    InterfaceMethod<"Empty, or one block that ends in a yield.", "::mlir::Region&", "getIndexMap">,
    InterfaceMethod<"", "bool", "getResident">,
    InterfaceMethod<"", "std::optional<::smalti::MemorySpace>", "getPlacement">,
    InterfaceMethod<"", "bool", "getElementIndexed">,
    InterfaceMethod<"", "std::optional<::llvm::ArrayRef<int64_t>>", "getPadLow">,
    InterfaceMethod<"", "std::optional<::llvm::ArrayRef<int64_t>>", "getPadHigh">,
    InterfaceMethod<"", "std::optional<int64_t>", "getBuffers">,
    InterfaceMethod<"", "bool", "getRevisitAny">];
  let extraSharedClassDeclaration = [{
    // Whether the ref is the array itself, and not a buffer that the grid fills or writes back.
    bool isArrayItself() {
      const MemorySpace space = $_op.getRef().getType().getSpace();
      return $_op.getResident() || (space != MemorySpace::Vmem && space != MemorySpace::Smem &&
                                    space != MemorySpace::Cmem);
    }
  }];
}

#endif  // SMALTI_DIALECT_BASE_TD
