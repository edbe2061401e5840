// The SparseCore: its subcores, and the ops that only they have.
include "dialect/base.td"

def Smalti_SubcoresOp : Smalti_Op<"subcores", [
    SingleBlock, NoTerminator, NoRegionArguments, HasParent<"KernelOp">]> {
  let summary = "The code that one kind of a SparseCore's subcores runs";
  let description = [{
    A kernel with this op runs on SparseCores, one for each point of its `core_parallel` axis. Each
    has one scalar subcore, and a vector subcore for each point of the `subcore_parallel` axis. They
    all run side by side. Each has its own `vmem`, `smem` and semaphores, and those of one
    SparseCore share its `vmem_shared`. With the kind `tensor_core`, one TensorCore runs beside them.

    The other ops of this section stand only in the code of vector subcores.

    - (C1) A kernel has each kind at most once, and `tensor_core` only beside another.
    - (C2) Apart from these, the kernel's body has only declarations and constants.
    - (C3) A scalar subcore does not use the position on the `subcore_parallel` axis.
    - (C4) Beside a TensorCore, every axis is one of those two, and the TensorCore uses no position.

    ```mlir
    smalti.kernel @both(%core: core_parallel 2, %subcore: subcore_parallel 16) {
      %go = smalti.scratch {owner = "scalar_subcore"} : !smalti.ref<semaphore>
      smalti.subcores vector_subcore {
        %one = arith.constant 1 : i32
        smalti.semaphore_signal %go, %one core %core : !smalti.ref<semaphore>
      }
      smalti.subcores scalar_subcore {
        %all = arith.constant 16 : i32
        smalti.semaphore_wait %go, %all : !smalti.ref<semaphore>
      }
    }
    ```
  }];
  let arguments = (ins Smalti_CoreType:$kind);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$kind $region attr-dict";
  let hasVerifier = 1;
}

class Smalti_SubcoreOp<string mnemonic, list<Trait> traits = []>
    : Smalti_Op<mnemonic, traits # [Smalti_OnVectorSubcore]> {
  let hasVerifier = 1;
}

def Smalti_SubcoreBarrierOp : Smalti_SubcoreOp<"subcore_barrier", [
    MemoryEffects<[MemWrite<Smalti_Semaphores>, MemWrite<Smalti_OtherCores>]>]> {
  let summary = "Waits until every vector subcore of this SparseCore has come to a barrier";
  let description = [{
    ```mlir
    smalti.subcore_barrier
    ```
  }];
  let assemblyFormat = "attr-dict";
  let hasVerifier = 0;
}

def Smalti_OwnPartOp : Smalti_ViewLikeOp<"own_part", [Smalti_OnVectorSubcore]> {
  let summary = "A view of this subcore's part of a shared ref, as its own `vmem`";
  let description = [{
    The last axis is cut into equal runs, one for each subcore that the chip has.

    - (C1) The source is static and in `vmem_shared`, and the result is in `vmem`.
    - (C2) They differ otherwise only in the last axis, where the result's size divides the
      source's.

    ```mlir
    %all = smalti.alloc : !smalti.ref<128xf32, vmem_shared>
    %mine = smalti.own_part %all : !smalti.ref<128xf32, vmem_shared> -> !smalti.ref<8xf32, vmem>
    ```
  }];
  let arguments = (ins Smalti_DataRef:$source);
  let results = (outs Smalti_DataRef:$result);
  let assemblyFormat = [{
    $source attr-dict `:` qualified(type($source)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Smalti_FetchAndAddOp : Smalti_SubcoreOp<"fetch_and_add"> {
  let summary = "Adds to a scalar in a subcore's `smem` in one step, and gives what it was";
  let description = [{
    - (C1) The ref holds `i32` in `smem`, and there is one index for each axis.

    ```mlir
    %tickets = smalti.alloc : !smalti.ref<1xi32, smem>
    %mine = smalti.fetch_and_add %tickets[%c0], %i subcore %c0 : !smalti.ref<1xi32, smem>
    ```
  }];
  let arguments = (ins
      Arg<Smalti_DataRef, "", [MemRead, MemWrite, MemWrite<Smalti_OtherCores>]>:$ref,
      Variadic<I32>:$indices, I32:$amount, I32:$subcore);
  let results = (outs I32:$result);
  let assemblyFormat = [{
    $ref `[` $indices `]` `,` $amount `subcore` $subcore attr-dict `:` qualified(type($ref))
  }];
}

def Smalti_IndirectDmaStartOp : Smalti_SubcoreOp<"indirect_dma_start", [Smalti_ComputedEffects]> {
  let summary = "Starts a gather of rows into `vmem`, or a scatter of rows from it";
  let description = [{
    Row `i` of the side in `vmem` pairs with row `offsets[i]` of the other. Offsets equal to the
    value after `skip` move nothing. With `add`, rows are added to the target's, each element in one
    step. A row that a scatter without `add` gives different values is undefined. The DMA reads
    offsets that are in a ref at any time until it is waited for.

    - (C1) One side is in `vmem`, and the other in `hbm`, `any` or `vmem_shared`.
    - (C2) The sides have one element type, and differ in shape only along the first axis.
    - (C3) The semaphore is one `dma_semaphore`, with rank 0.
    - (C4) The offsets are a vector or a `vmem` ref of `i32`, with one for each row in `vmem`.

    ```mlir
    smalti.indirect_dma_start %hbm, %vmem, %done at %lanes
        : !smalti.ref<8x128xf32, hbm>, !smalti.ref<8x128xf32, vmem>, !smalti.ref<dma_semaphore>,
          vector<8xi32>
    ```
  }];
  let arguments = (ins
      Smalti_DataRef:$source, Smalti_DataRef:$target,
      AnyTypeOf<[Smalti_DataRef, Smalti_IntegerVector]>:$offsets, Smalti_SemaphoreRef:$semaphore,
      Optional<I32>:$skipped, UnitAttr:$add);
  let assemblyFormat = [{
    $source `,` $target `,` $semaphore `at` $offsets (`skip` $skipped^)? attr-dict
    `:` qualified(type($source)) `,` qualified(type($target)) `,` qualified(type($semaphore))
    `,` type($offsets)
  }];
  let extraClassDeclaration = [{
    bool isGather() { return getTarget().getType().getSpace() == MemorySpace::Vmem; }
  }];
}

def Smalti_IndirectDmaWaitOp : Smalti_SubcoreOp<"indirect_dma_wait", [
    MemoryEffects<[MemRead<Smalti_DmaEngine>]>]> {
  let summary = "Waits for as much data as the side in `vmem` holds";
  let description = [{
    - (C1) to (C3) are those of `smalti.indirect_dma_start`.

    ```mlir
    smalti.indirect_dma_wait %hbm, %vmem, %done
        : !smalti.ref<8x128xf32, hbm>, !smalti.ref<8x128xf32, vmem>, !smalti.ref<dma_semaphore>
    ```
  }];
  let arguments = (ins Smalti_UsedSemaphore:$semaphore, Smalti_DataRef:$source,
                       Smalti_DataRef:$target);
  let assemblyFormat = [{
    $source `,` $target `,` $semaphore attr-dict
    `:` qualified(type($source)) `,` qualified(type($target)) `,` qualified(type($semaphore))
  }];
  let extraClassDeclaration = [{
    bool isGather() { return getTarget().getType().getSpace() == MemorySpace::Vmem; }
  }];
}

def Smalti_IndexedLoadOp : Smalti_SubcoreOp<"indexed_load", [
    AttrSizedOperandSegments, Smalti_MaskMatches<"result">]> {
  let summary = "Reads each element of a vector from a place of its own";
  let description = [{
    Where the mask is false, nothing is read and the result is undefined.

    - (C1) The ref is in `vmem`, and has the value's element type.
    - (C2) There is one vector of indices for each axis, with the value's shape.

    ```mlir
    %diagonal = smalti.indexed_load %vmem[%lanes, %lanes]
        : !smalti.ref<8x128xf32, vmem>[vector<8xi32>, vector<8xi32>] -> vector<8xf32>
    ```
  }];
  let arguments = (ins Arg<Smalti_DataRef, "", [MemRead]>:$ref,
                       Variadic<VectorOfNonZeroRankOf<[I32]>>:$indices,
                       Optional<Smalti_Mask>:$mask);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = [{
    $ref `[` $indices `]` (`mask` $mask^)? attr-dict
    `:` qualified(type($ref)) `[` type($indices) `]` `->` type($result)
  }];
}

def Smalti_IndexedStoreOp : Smalti_SubcoreOp<"indexed_store", [
    AttrSizedOperandSegments, Smalti_ComputedEffects, Smalti_MaskMatches<"value">]> {
  let summary = "Writes each element of a vector to a place of its own";
  let description = [{
    The elements go in order, so of several for one place the last stays. With `add`, each is added
    to what is there.

    - (C1) and (C2) are those of `smalti.indexed_load`.

    ```mlir
    smalti.indexed_store %row, %vmem[%lanes, %lanes] {add}
        : vector<8xf32> -> !smalti.ref<8x128xf32, vmem>[vector<8xi32>, vector<8xi32>]
    ```
  }];
  let arguments = (ins Smalti_Vector:$value, Smalti_DataRef:$ref,
                       Variadic<VectorOfNonZeroRankOf<[I32]>>:$indices,
                       Optional<Smalti_Mask>:$mask, UnitAttr:$add);
  let assemblyFormat = [{
    $value `,` $ref `[` $indices `]` (`mask` $mask^)? attr-dict
    `:` type($value) `->` qualified(type($ref)) `[` type($indices) `]`
  }];
}

def Smalti_ScanOp : Smalti_SubcoreOp<"scan", [
    Pure, AllTypesMatch<["source", "result"]>, Smalti_MaskMatches<"source">]> {
  let summary = "The running sum, maximum or minimum along the last axis";
  let description = [{
    Integers compare as unsigned. Only elements whose mask is true count. Before the first of those,
    a sum is 0, and a maximum or minimum is the element itself.

    - (C1) The source is not a mask.

    ```mlir
    %totals = smalti.scan add %row : vector<8xf32>
    ```
  }];
  let arguments = (ins Smalti_ScanKind:$kind, Smalti_Vector:$source, Optional<Smalti_Mask>:$mask);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = "$kind $source (`mask` $mask^)? attr-dict `:` type($source)";
}

def Smalti_ScanCountOp : Smalti_SubcoreOp<"scan_count", [
    Pure, AllShapesMatch<["source", "counts"]>,
    TypesMatchWith<"the mask has the source's shape", "source", "mask",
                   "::smalti::maskTypeOf($_self)">,
    TypesMatchWith<"the first result is a mask", "source", "is_last",
                   "::smalti::maskTypeOf($_self)">]> {
  let summary = "How often each element's value has come so far along the last axis";
  let description = [{
    Gives a mask of each value's last element, and the counts, from 1. An element whose mask is
    false is not counted, is never the last, and has the count 1.

    ```mlir
    %all = arith.constant dense<true> : vector<8xi1>
    %is_last, %counts = smalti.scan_count %lanes mask %all : vector<8xi32> -> vector<8xi32>
    ```
  }];
  let arguments = (ins Smalti_Mask:$mask, Smalti_Vector:$source);
  let results = (outs Smalti_Mask:$is_last, VectorOfNonZeroRankOf<[I32]>:$counts);
  let assemblyFormat = "$source `mask` $mask attr-dict `:` type($source) `->` type($counts)";
  let hasVerifier = 0;
}

def Smalti_SortOp : Smalti_SubcoreOp<"sort", [
    Pure, Smalti_MaskMatches<"keys">, AllShapesMatch<["keys", "values"]>,
    TypesMatchWith<"the first result is a mask", "keys", "counted", "::smalti::maskTypeOf($_self)">,
    AllTypesMatch<["keys", "sorted_keys"]>, AllTypesMatch<["values", "sorted_values"]>]> {
  let summary = "Sorts keys along the last axis, and moves values with them";
  let description = [{
    The sort is stable, and `descending` reverses its order. Integer keys are unsigned; floats go
    from -NaN through -0 and +0 to NaN. Elements whose mask is false come last. The results are the
    sorted mask, keys and values.

    ```mlir
    %counted, %keys, %order = smalti.sort %row, %lanes {descending} : vector<8xf32>, vector<8xi32>
    ```
  }];
  let arguments = (ins VectorOfNonZeroRankOf<[I32, F32]>:$keys,
                       VectorOfNonZeroRankOf<[I32, F32]>:$values, Optional<Smalti_Mask>:$mask,
                       UnitAttr:$descending);
  let results = (outs Smalti_Mask:$counted, Smalti_Vector:$sorted_keys,
                      Smalti_Vector:$sorted_values);
  let assemblyFormat = [{
    $keys `,` $values (`mask` $mask^)? attr-dict `:` type($keys) `,` type($values)
  }];
  let hasVerifier = 0;
}

def Smalti_MaskReduceOp : Smalti_SubcoreOp<"mask_reduce", [Pure]> {
  let summary = "The `count` of a mask's true elements, or the index of the `first`";
  let description = [{
    Every element of the result has it. If none is true, the first is at the mask's size.

    - (C1) The mask and the result have rank 1.

    ```mlir
    %low = arith.cmpf olt, %row, %row : vector<8xf32>
    %found = smalti.mask_reduce first %low : vector<8xi1> -> vector<8xi32>
    ```
  }];
  let arguments = (ins Smalti_MaskReduction:$kind, Smalti_Mask:$mask);
  let results = (outs VectorOfNonZeroRankOf<[I32]>:$result);
  let assemblyFormat = "$kind $mask attr-dict `:` type($mask) `->` type($result)";
}

def Smalti_PackLanesOp : Smalti_SubcoreOp<"pack_lanes", [Pure, AllTypesMatch<["first", "second"]>]> {
  let summary = "Narrows two vectors to half their width, and joins them";
  let description = [{
    Integers are truncated, and floats rounded. A result of shape `2N` has them interleaved. One of
    shape `N x 2` has all of the first, then all of the second, in row-major order.

    - (C1) The wide vectors have rank 1 and `N` elements. The narrow one has one of those shapes.
    - (C2) The narrow type is half as wide, and of the same kind, integer or float.

    ```mlir
    %pairs = smalti.pack_lanes %row, %row : vector<8xf32> -> vector<16xbf16>
    ```
  }];
  let arguments = (ins Smalti_Vector:$first, Smalti_Vector:$second, UnitAttr:$is_unsigned);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = "$first `,` $second attr-dict `:` type($first) `->` type($result)";
}

def Smalti_UnpackLanesOp : Smalti_SubcoreOp<"unpack_lanes", [Pure]> {
  let summary = "Widens one of the two vectors that `smalti.pack_lanes` joins";
  let description = [{
    Integers are sign-extended, unless the op has `is_unsigned`.

    - (C1) and (C2) are those of `smalti.pack_lanes`.
    - (C3) The index is 0 or 1.

    ```mlir
    %pairs = arith.constant dense<1.0> : vector<16xbf16>
    %odd = smalti.unpack_lanes %pairs[1] : vector<16xbf16> -> vector<8xf32>
    ```
  }];
  let arguments = (ins Smalti_Vector:$source, Smalti_Count:$index, UnitAttr:$is_unsigned);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = "$source `[` $index `]` attr-dict `:` type($source) `->` type($result)";
}
