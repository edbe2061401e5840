// The kernel, its declarations and its structure.
include "dialect/base.td"

def Smalti_KernelOp : Smalti_Op<"kernel", [
    IsolatedFromAbove, SingleBlock, NoTerminator, HasParent<"::mlir::ModuleOp">,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "A body that runs once at each point of a grid";
  let description = [{
    The body's arguments are the position in the grid, whose last axis moves fastest. An
    `arbitrary` axis runs in order. Cores may split a `parallel` axis between them. A
    `core_parallel` axis has one point for each core, and a `subcore_parallel` axis one for each
    [vector subcore](#smaltisubcores) of that. The op's location is the kernel's call site.

    A caller passes an `i32` for each axis of size `?`, then the prefetches, then the inputs, and
    gets the outputs.

    | Attribute | Meaning |
    |---|---|
    | `vmem_limit_bytes` | the VMEM that the kernel may use, in place of the chip's default |
    | `collective_id` | kernels with the same number share a barrier semaphore |
    | `has_side_effects` | XLA neither drops the call nor merges it with another |
    | `droppable` | with `has_side_effects`: XLA may still drop a call whose results are unused |
    | `has_communication` | treat the kernel as one that addresses other devices, even if no op does |
    | `skip_device_barrier` | a kernel that communicates does not first wait for its peers |
    | `disable_bounds_checks`, `disable_semaphore_checks` | the TPU omits these checks |
    | `metadata` | JSON text for profilers |
    | `hints` | settings for the TPU compiler alone |

    - (C1) Each axis has one `i32` argument and a size from 0 to 2^31 - 1, or `?`.
    - (C2) The body opens with its prefetches, inputs, outputs and scratch, in that order. Only
      constants stand before or between them.
    - (C3) Every op, type and attribute in the body is a supported one.
    - (C4) No op outside this dialect takes or gives a ref.
    - (C5) `droppable` needs `has_side_effects`.
    - (C6) At most one axis is `core_parallel`, and one `subcore_parallel`. Their sizes are static.
    - (C7) Only a kernel for vector subcores has a `subcore_parallel` axis, and only one for a
      SparseCore has `vmem_shared`.

    ```mlir
    smalti.kernel @empty(%i: parallel 4, %k: arbitrary ?) attributes {vmem_limit_bytes = 1048576} {
    }
    ```
  }];
  let arguments = (ins
      StrAttr:$name, DenseI64ArrayAttr:$grid,
      TypedArrayAttrBase<Smalti_AxisSemantics, "each axis's semantics">:$semantics,
      OptionalAttr<Smalti_Size>:$vmem_limit_bytes, OptionalAttr<Smalti_Count>:$collective_id,
      UnitAttr:$has_side_effects, UnitAttr:$droppable, UnitAttr:$has_communication,
      UnitAttr:$skip_device_barrier, UnitAttr:$disable_bounds_checks,
      UnitAttr:$disable_semaphore_checks, OptionalAttr<StrAttr>:$metadata,
      OptionalAttr<DictionaryAttr>:$hints);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    // getGrid() has mlir::ShapedType::kDynamic for `?`.
    AxisSemantics getAxisSemantics(int64_t axis);
    // The position on the first such axis, or null; and its size, or 1.
    ::mlir::Value getPosition(AxisSemantics semantics);
    int64_t getSize(AxisSemantics semantics);
    bool runsOnSparseCore();
    std::vector<DeclarationOpInterface> getDeclarations();
    std::vector<PrefetchOp> getPrefetches();
    std::vector<InputOp> getInputs();
    std::vector<OutputOp> getOutputs();
    std::vector<ScratchOp> getScratches();
    // Whether `has_communication` is set, or a DMA or a signal names a device.
    bool communicates();
  }];
}

class Smalti_DeclarationOp<string mnemonic, list<Trait> traits> : Smalti_Op<mnemonic, traits # [
    HasParent<"KernelOp">, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let results = (outs Smalti_Ref:$ref);
  let hasVerifier = 1;
  let extraClassDefinition = [{
    void $cppClass::getAsmResultNames(::mlir::OpAsmSetValueNameFn setName) {
      nameResult(getRef(), getName(), setName);
    }
  }];
}

def Smalti_PrefetchOp : Smalti_DeclarationOp<"prefetch", [Smalti_DeclarationOpInterface]> {
  let summary = "An operand that is copied whole to SMEM before the grid starts";
  let description = [{
    Index maps may read it. As with every declaration, messages call the ref by the string that
    follows the op's name or, without one, by the result's name.

    - (C1) The ref is in `smem` and has a static shape.

    ```mlir
    smalti.kernel @pages() {
      %table = smalti.prefetch : !smalti.ref<16xi32, smem>
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Smalti_MemorySpace>:$placement);
  let assemblyFormat = [{
    `` custom<Name>($name) (`in` $placement^)? attr-dict `:` qualified(type($ref))
  }];
}

class Smalti_WindowOp<string mnemonic, dag extra>
    : Smalti_DeclarationOp<mnemonic, [Smalti_WindowOpInterface, SingleBlock, NoRegionArguments]> {
  let arguments = !con((ins
      StrAttr:$name, TypeAttrOf<AnyStaticShapeTensor>:$array, UnitAttr:$resident,
      OptionalAttr<Smalti_MemorySpace>:$placement, UnitAttr:$element_indexed,
      OptionalAttr<DenseI64ArrayAttr>:$pad_low, OptionalAttr<DenseI64ArrayAttr>:$pad_high,
      OptionalAttr<Smalti_Count>:$buffers, UnitAttr:$revisit_any,
      OptionalAttr<Smalti_Owner>:$owner), extra);
  let regions = (region MaxSizedRegion<1>:$index_map);
  let assemblyFormat = [{
    `` custom<Name>($name) (`in` $placement^)? attr-dict `:` $array `->` qualified(type($ref))
    (`at` $index_map^)?
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::RankedTensorType getArrayType() {
      return ::llvm::cast<::mlir::RankedTensorType>(getArray());
    }
  }];
}

def Smalti_InputOp : Smalti_WindowOp<"input", (ins)> {
  let summary = "An operand, or a window that moves over one";
  let description = [{
    The ref is the array itself if it is in `hbm`, `any` or `host`, holds semaphores, or is
    `resident`. Otherwise it is a window: a buffer that is filled from the array whenever the index
    map's result changes. The map gives a block index for each axis; without a map they are all 0.
    What hangs over the array's edge is undefined.

    | Attribute | Meaning |
    |---|---|
    | `resident` | the caller keeps the array in the ref's own `vmem` or `smem` |
    | `in SPACE` | where the caller must keep an array that is not `resident` |
    | `element_indexed` | the map gives the index of the window's first element, not of a block |
    | `pad_low`, `pad_high` | those indices are into the array with this much undefined padding |
    | `buffers` | 1, or 2 to overlap the transfer with the body |
    | `revisit_any` | the grid may return to an output block, which is then fetched again |
    | `owner` | the kind of core whose memory this is: `"tensor_core"`, `"scalar_subcore"` or `"vector_subcore"`; by default, the kind that uses it |

    - (C1) The ref's shape is static, and has the array's rank.
    - (C2) The ref has the array's element type. Semaphores are an array of `i32`.
    - (C3) Without an index map, the ref has the array's shape.
    - (C4) A ref that is the array itself has no index map.
    - (C5) A `resident` ref is in `vmem` or `smem`, and has no `in`.
    - (C6) The map yields one `i32` for each axis. The window is not empty, and the grid has an axis.
    - (C7) From outside, the map uses only the grid position, prefetches and constants.
    - (C8) The map computes and loads; it does not allocate, write or synchronise.
    - (C9) `element_indexed` needs a map. Padding needs `element_indexed`, and has one size from 0
      to 2^31 - 1 for each axis.
    - (C10) `buffers` is 1 or 2.

    ```mlir
    smalti.kernel @rows(%i: arbitrary 4) {
      %c0 = arith.constant 0 : i32
      %x = smalti.input : tensor<32x128xf32> -> !smalti.ref<8x128xf32, vmem> at {
        smalti.yield %i, %c0 : i32, i32
      }
      %table = smalti.input : tensor<512x128xf32> -> !smalti.ref<512x128xf32, hbm>
    }
    ```
  }];
}

def Smalti_OutputOp : Smalti_WindowOp<"output", (ins OptionalAttr<Smalti_Count>:$aliases)> {
  let summary = "A result, or a window that moves over one";
  let description = [{
    As `smalti.input`, except that a window starts undefined, and is written to the array when the
    index map's result is about to change and when the grid ends. With `aliases = N`, the array is
    the memory of declaration N, counting prefetches and inputs from 0.

    - (C1) to (C10) are those of `smalti.input`.
    - (C11) `aliases` names a prefetch or an input with the same array type, which no other output
      aliases.

    ```mlir
    smalti.kernel @in_place() {
      %x = smalti.input : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
      %y = smalti.output {aliases = 0} : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
    }
    ```
  }];
}

def Smalti_ScratchOp : Smalti_DeclarationOp<"scratch", [Smalti_DeclarationOpInterface]> {
  let summary = "Memory that lasts from one grid point to the next";
  let description = [{
    Numbers start undefined, and semaphores at zero. `owner` is as for `smalti.input`.

    - (C1) The shape is static.

    ```mlir
    smalti.kernel @staged() {
      %stage = smalti.scratch : !smalti.ref<2x8x128xf32, vmem>
      %arrived = smalti.scratch : !smalti.ref<2xdma_semaphore>
    }
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Smalti_Owner>:$owner);
  let assemblyFormat = "`` custom<Name>($name) attr-dict `:` qualified(type($ref))";
}

def Smalti_YieldOp : Smalti_Op<"yield", [
    Pure, ReturnLike, Terminator, ParentOneOf<["InputOp", "OutputOp", "ScopeOp"]>]> {
  let summary = "Ends an index map or a scope, and gives its results";
  let description = [{
    ```mlir
    %n = smalti.scope -> i32 {
      smalti.yield %i : i32
    }
    ```
  }];
  let arguments = (ins Variadic<Smalti_Value>:$values);
  let builders = [OpBuilder<(ins), "/* No values. */">];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Smalti_ScopeOp : Smalti_Op<"scope", [
    RecursiveMemoryEffects, NoRegionArguments, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs a block once, to bound the life of what it allocates";
  let description = [{
    - (C1) The block yields values of the results' types.

    ```mlir
    smalti.scope {
      %stage = smalti.alloc : !smalti.ref<8x128xf32, vmem>
    }
    ```
  }];
  let results = (outs Variadic<Smalti_Value>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` type($results)^)? $region attr-dict";
  let hasRegionVerifier = 1;
}

def Smalti_GridSizeOp : Smalti_Op<"grid_size", [Pure]> {
  let summary = "The number of points along one axis of the grid";
  let description = [{
    - (C1) The grid has that axis.

    ```mlir
    %steps = smalti.grid_size 0
    ```
  }];
  let arguments = (ins Smalti_Count:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
  let hasVerifier = 1;
}

def Smalti_DeviceIdOp : Smalti_Op<"device_id", [Pure]> {
  let summary = "This device's position among those that run the program";
  let description = [{
    ```mlir
    %me = smalti.device_id
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Smalti_AssumeMultipleOp : Smalti_Op<"assume_multiple", [
    NoMemoryEffect, SameOperandsAndResultType]> {
  let summary = "Promises that an integer is a multiple of a constant";
  let description = [{
    Gives its operand. The TPU compiler relies on the promise to align accesses, and the interpreter
    checks it. No pass moves it to where it might not have run.

    - (C1) The multiple is positive.

    ```mlir
    %row = smalti.assume_multiple %c0, 8 : i32
    ```
  }];
  let arguments = (ins AnySignlessInteger:$value, Smalti_Count:$multiple);
  let results = (outs AnySignlessInteger:$result);
  let assemblyFormat = "$value `,` $multiple attr-dict `:` type($result)";
  let hasVerifier = 1;
}
