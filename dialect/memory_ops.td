// Allocation, views, loads and stores.
include "dialect/base.td"

def Smalti_AllocOp : Smalti_Op<"alloc", [
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "Memory that lasts to the end of its block";
  let description = [{
    Numbers start undefined, and semaphores at zero. The ref is named and owned as scratch is.

    The other attributes serve findings, and are not exported. `pipeline_input` and
    `pipeline_output` mark the window of a pipeline within the kernel, and the semaphores of the DMAs
    that move its blocks. With `slots`, the first axis counts the window's copies.

    - (C1) The shape is static.

    ```mlir
    %stage = smalti.alloc : !smalti.ref<8x128xf32, vmem>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Smalti_Owner>:$owner, UnitAttr:$pipeline_input,
                       UnitAttr:$pipeline_output, UnitAttr:$slots);
  let results = (outs Res<Smalti_Ref, "", [MemAlloc]>:$ref);
  let assemblyFormat = "`` custom<Name>($name) attr-dict `:` qualified(type($ref))";
  let hasVerifier = 1;
}

def Smalti_UnionOp : Smalti_Op<"union", [Smalti_Writes<Smalti_Placement>]> {
  let summary = "Lets groups of allocations share one piece of memory";
  let description = [{
    `groups` says how many of the refs each group has. Their places in the memory are unspecified,
    so a write to a ref also writes undefined data to every ref of the other groups.

    - (C1) The groups are not empty, and together have every ref.
    - (C2) The refs are distinct allocations of this block, all in `vmem` or all in `smem`.
    - (C3) No op uses one of them before this, and no other union does.

    ```mlir
    %keys = smalti.alloc : !smalti.ref<8x128xf32, vmem>
    %sums = smalti.alloc : !smalti.ref<16x128xi32, vmem>
    smalti.union %keys, %sums groups [1, 1]
        : !smalti.ref<8x128xf32, vmem>, !smalti.ref<16x128xi32, vmem>
    ```
  }];
  let arguments = (ins Variadic<Smalti_DataRef>:$refs, DenseI64ArrayAttr:$groups);
  let assemblyFormat = "$refs `groups` $groups attr-dict `:` qualified(type($refs))";
  let hasVerifier = 1;
}

class Smalti_ViewOp<string mnemonic, Type ref = Smalti_Ref, list<Trait> traits = []>
    : Smalti_ViewLikeOp<mnemonic, traits> {
  let arguments = (ins ref:$source);
  let results = (outs ref:$result);
  let assemblyFormat = [{
    $source attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Smalti_SliceOp : Smalti_ViewOp<"slice", Smalti_Ref, [AttrSizedOperandSegments]> {
  let summary = "A view of a box of a ref";
  let description = [{
    The box starts at the offsets and has the result's shape. Bounds matter only when the view is
    accessed.

    - (C1) There is one offset for each axis.
    - (C2) The result has the source's rank, element type and space.
    - (C3) There is one size for each `?` of the result.

    ```mlir
    %rows = smalti.slice %hbm[%i, %c0] sizes [%i]
        : !smalti.ref<8x128xf32, hbm> -> !smalti.ref<?x128xf32, hbm>
    ```
  }];
  let arguments = (ins Smalti_Ref:$source, Variadic<I32>:$offsets, Variadic<I32>:$dynamic_sizes);
  let assemblyFormat = [{
    $source `[` $offsets `]` (`sizes` ` ` `[` $dynamic_sizes^ `]`)? attr-dict
    `:` qualified(type($source)) `->` qualified(type($result))
  }];
}

def Smalti_SqueezeOp : Smalti_ViewOp<"squeeze"> {
  let summary = "A view without some axes of size 1";
  let description = [{
    - (C1) The result has the source's element type and space.
    - (C2) Its shape is the source's, less axes of size 1.

    ```mlir
    %slot = smalti.alloc : !smalti.ref<1x8x128xf32, vmem>
    %tile = smalti.squeeze %slot : !smalti.ref<1x8x128xf32, vmem> -> !smalti.ref<8x128xf32, vmem>
    ```
  }];
  let extraClassDeclaration = [{
    // For each axis of the result, the source's axis.
    ::llvm::SmallVector<int64_t> getKeptAxes();
  }];
}

def Smalti_ReshapeOp : Smalti_ViewOp<"reshape"> {
  let summary = "A view of the same elements, in row-major order, with another shape";
  let description = [{
    - (C1) The result has the source's element type and space.
    - (C2) Both shapes are static, with the same number of elements.

    ```mlir
    %halves = smalti.reshape %vmem : !smalti.ref<8x128xf32, vmem> -> !smalti.ref<2x4x128xf32, vmem>
    ```
  }];
}

def Smalti_ReinterpretOp : Smalti_ViewOp<"reinterpret", Smalti_DataRef> {
  let summary = "A view of the same elements in the order in which a TPU stores them";
  let description = [{
    The result has no tiles, so its row-major order is that of the memory. An array in HBM lies in
    tiles of 8 x 128, in which the rows of a narrow type alternate within each 32-bit word.

    The interpreter runs this on a view that has no tiles already, and on a ref of 32-bit elements
    with one axis. It also does on an allocation, or an unaliased HBM array of whole tiles, that the
    kernel uses in no other way.

    - (C1) and (C2) are those of `smalti.reshape`.

    ```mlir
    %stage = smalti.alloc : !smalti.ref<16x256xbf16, vmem>
    %row_pairs = smalti.reinterpret %stage
        : !smalti.ref<16x256xbf16, vmem> -> !smalti.ref<16x256xbf16, vmem>
    ```
  }];
}

def Smalti_RefBitcastOp : Smalti_ViewOp<"ref_bitcast", Smalti_DataRef> {
  let summary = "A view of the same bits as another element type";
  let description = [{
    Narrow types pack along rows, as for `smalti.bitcast`.

    - (C1) The result has the source's space.
    - (C2) Types of one width have one shape. Otherwise only the second-to-last axis differs; it is
      static, and holds the same number of bits.

    ```mlir
    %bytes = smalti.ref_bitcast %vmem : !smalti.ref<8x128xf32, vmem> -> !smalti.ref<32x128xi8, vmem>
    ```
  }];
}

def Smalti_PadOp : Smalti_ViewOp<"pad", Smalti_DataRef> {
  let summary = "A view that takes in the padding of a ref's last tiles";
  let description = [{
    The added elements are undefined. The TPU compiler refuses more padding than its tiles have.

    - (C1) The result has the source's element type and space.
    - (C2) The ranks are equal, and no axis shrinks or changes between static and `?`.

    ```mlir
    %narrow = smalti.alloc : !smalti.ref<8x100xf32, vmem>
    %full = smalti.pad %narrow : !smalti.ref<8x100xf32, vmem> -> !smalti.ref<8x128xf32, vmem>
    ```
  }];
}

def Smalti_SpaceCastOp : Smalti_ViewOp<"space_cast", Smalti_DataRef> {
  let summary = "A view that states or forgets which memory a ref is in";
  let description = [{
    No data moves.

    - (C1) The result has the source's shape and element type.
    - (C2) The spaces are equal, or one is `any`.

    ```mlir
    %somewhere = smalti.space_cast %hbm : !smalti.ref<8x128xf32, hbm> -> !smalti.ref<8x128xf32, any>
    ```
  }];
}

def Smalti_AnnotateOp : Smalti_ViewLikeOp<"annotate", [SameOperandsAndResultType]> {
  let summary = "The same ref, with promises that let the TPU compiler reorder its accesses";
  let description = [{
    The promises are `no_store`, `no_bank_conflict`, `no_hazard` and `no_hazard_no_deps`. They do
    not change what a kernel computes.

    ```mlir
    %constant = smalti.annotate %vmem {no_store} : !smalti.ref<8x128xf32, vmem>
    ```
  }];
  let arguments = (ins Smalti_Ref:$source, UnitAttr:$no_store, UnitAttr:$no_bank_conflict,
                       UnitAttr:$no_hazard, UnitAttr:$no_hazard_no_deps);
  let results = (outs Smalti_Ref:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($result))";
}

def Smalti_InSpaceOp : Smalti_Op<"in_space", [Pure]> {
  let summary = "Whether a ref's memory is in a given space";
  let description = [{
    For a ref in `any`, the answer depends on where the caller keeps the array.

    ```mlir
    %near = smalti.in_space vmem %hbm : !smalti.ref<8x128xf32, hbm>
    ```
  }];
  let arguments = (ins Smalti_Ref:$ref, Smalti_MemorySpace:$space);
  let results = (outs I1:$result);
  let assemblyFormat = "$space $ref attr-dict `:` qualified(type($ref))";
}

def Smalti_LoadOp : Smalti_Op<"load", [AttrSizedOperandSegments, Smalti_MaskMatches<"result">]> {
  let summary = "Reads a scalar or a vector";
  let description = [{
    Element `p` of a vector comes from `indices + p * strides`. Where the mask is false, nothing is
    read and the result is undefined. With `compressed`, the elements that the mask selects in each
    row come from one run in memory, with no gaps.

    - (C1) There is one index for each axis.
    - (C2) The value has the ref's element type.
    - (C3) A scalar is in `smem`, and has no strides or mask.
    - (C4) A vector is in `vmem` or `cmem`, and has the ref's rank. On a vector subcore, one without
      strides may lack the ref's first axes.
    - (C5) There is one stride for each axis, from 0 to 2^31 - 1.
    - (C6) It is `compressed` exactly if it has a mask on a vector subcore, and then has no strides.

    ```mlir
    %n = smalti.load %smem[%i] : !smalti.ref<4xi32, smem> -> i32
    %even = smalti.load %vmem[%c0, %c0] strides [2, 1]
        : !smalti.ref<8x128xf32, vmem> -> vector<4x128xf32>
    ```
  }];
  let arguments = (ins Arg<Smalti_DataRef, "", [MemRead]>:$ref, Variadic<I32>:$indices,
                       OptionalAttr<DenseI64ArrayAttr>:$strides, Optional<Smalti_Mask>:$mask,
                       UnitAttr:$compressed);
  let results = (outs Smalti_Value:$result);
  let assemblyFormat = [{
    $ref `[` $indices `]` (`strides` $strides^)? (`mask` $mask^)? attr-dict
    `:` qualified(type($ref)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Smalti_StoreOp : Smalti_Op<"store", [
    AttrSizedOperandSegments, Smalti_ComputedEffects, Smalti_MaskMatches<"value">]> {
  let summary = "Writes a scalar or a vector";
  let description = [{
    Element `p` of a vector goes to `indices + p * strides`. Where the mask is false, memory keeps
    what it had. With `add`, the elements are added to memory's. `compressed` is as for a load.

    - (C1) to (C6) are those of `smalti.load`.
    - (C7) No stride is 0 along an axis with several elements.
    - (C8) `add` needs a vector subcore and a vector, and no strides.

    ```mlir
    %positive = arith.cmpf ogt, %x, %zeros : vector<8x128xf32>
    smalti.store %x, %vmem[%c0, %c0] mask %positive
        : vector<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
    ```
  }];
  let arguments = (ins Smalti_Value:$value, Smalti_DataRef:$ref,
                       Variadic<I32>:$indices, OptionalAttr<DenseI64ArrayAttr>:$strides,
                       Optional<Smalti_Mask>:$mask, UnitAttr:$compressed, UnitAttr:$add);
  let assemblyFormat = [{
    $value `,` $ref `[` $indices `]` (`strides` $strides^)? (`mask` $mask^)? attr-dict
    `:` type($value) `->` qualified(type($ref))
  }];
  let hasVerifier = 1;
}
