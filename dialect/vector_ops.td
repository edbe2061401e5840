// Ops on vectors that upstream MLIR lacks.
include "dialect/base.td"

class Smalti_PureOp<string mnemonic, list<Trait> traits = []>
    : Smalti_Op<mnemonic, traits # [Pure]> {
  let hasVerifier = 1;
}

def Smalti_MatmulOp : Smalti_PureOp<"matmul", [AllTypesMatch<["acc", "result"]>]> {
  let summary = "Multiplies matrices and adds an accumulator";
  let description = [{
    Sums products over the `contract` axes, for each index of the `batch` axes. The result's axes
    are the batch axes, the left operand's others, then the right operand's others. Without
    `contract`, it is `[1] x [0]`. Integers are signed.

    At `default` precision a TPU rounds float operands to `bf16`; `high` takes three such passes,
    and `highest` and `bf16x9` keep `f32`, in six and nine. `fuse_transposed_lhs` is a hint to the
    TPU compiler.

    - (C1) Each operand's contracting and batch axes exist and are distinct.
    - (C2) Paired axes are equal in number and in size.
    - (C3) The accumulator has the result's shape, as above.
    - (C4) Nothing is a mask, and an integer accumulator has integer operands.

    ```mlir
    %acc = arith.constant dense<0.0> : vector<8x8xf32>
    %gram = smalti.matmul %x, %x, %acc contract [1] x [1] precision highest
        : vector<8x128xf32>, vector<8x128xf32> -> vector<8x8xf32>
    ```
  }];
  let arguments = (ins
      Smalti_Vector:$lhs, Smalti_Vector:$rhs, Smalti_Vector:$acc,
      OptionalAttr<DenseI64ArrayAttr>:$lhs_contracting,
      OptionalAttr<DenseI64ArrayAttr>:$rhs_contracting,
      OptionalAttr<DenseI64ArrayAttr>:$lhs_batch, OptionalAttr<DenseI64ArrayAttr>:$rhs_batch,
      DefaultValuedAttr<Smalti_Precision, "::smalti::Precision::Default">:$precision,
      UnitAttr:$fuse_transposed_lhs);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $acc (`contract` $lhs_contracting^ `x` $rhs_contracting)?
    (`batch` $lhs_batch^ `x` $rhs_batch)? (`precision` $precision^)? attr-dict
    `:` type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    // With the defaults filled in.
    MatmulAxes getLhsAxes();
    MatmulAxes getRhsAxes();
  }];
}

def Smalti_IotaOp : Smalti_PureOp<"iota"> {
  let summary = "Each element's index along one axis";
  let description = [{
    - (C1) The result has that axis.

    ```mlir
    %column = smalti.iota axis 1 : vector<8x128xi32>
    ```
  }];
  let arguments = (ins Smalti_Count:$axis);
  let results = (outs Smalti_IntegerVector:$result);
  let assemblyFormat = "`axis` $axis attr-dict `:` type($result)";
}

def Smalti_ConcatenateOp : Smalti_PureOp<"concatenate"> {
  let summary = "Joins vectors along one axis";
  let description = [{
    - (C1) The result has that axis.
    - (C2) Each source has the result's type, apart from its size along the axis.
    - (C3) Those sizes add up to the result's.

    ```mlir
    %tall = smalti.concatenate %x, %zeros axis 0
        : vector<8x128xf32>, vector<8x128xf32> -> vector<16x128xf32>
    ```
  }];
  let arguments = (ins Variadic<Smalti_Vector>:$sources, Smalti_Count:$axis);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = "$sources `axis` $axis attr-dict `:` type($sources) `->` type($result)";
}

def Smalti_BitcastOp : Smalti_PureOp<"bitcast"> {
  let summary = "The same bits as another element type, packed along rows";
  let description = [{
    Where one element is `n` times as wide as the other, its row `r` holds the narrow rows `n * r`
    to `n * r + n - 1`, from the low bits up.

    - (C1) Neither type is a mask.
    - (C2) Types of one width have one shape. Otherwise only the second-to-last axis differs, and it
      holds the same number of bits.

    ```mlir
    %halves = smalti.bitcast %x : vector<8x128xf32> -> vector<16x128xbf16>
    ```
  }];
  let arguments = (ins Smalti_Vector:$source);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Smalti_RotateOp : Smalti_PureOp<"rotate", [AllTypesMatch<["source", "result"]>]> {
  let summary = "Rolls a vector towards higher indices along one axis";
  let description = [{
    With `stride S along A`, the elements at index `i` of axis `A` move by `amount + S * i`.

    - (C1) The source has that axis.
    - (C2) A stride comes with an axis of the source, other than the one that rolls.

    ```mlir
    %skewed = smalti.rotate %x by %i axis 1 stride 1 along 0 : vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_Vector:$source, I32:$amount, Smalti_Count:$axis,
                       OptionalAttr<Smalti_Count>:$stride, OptionalAttr<Smalti_Count>:$stride_axis);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = [{
    $source `by` $amount `axis` $axis (`stride` $stride^ `along` $stride_axis)? attr-dict
    `:` type($result)
  }];
}

def Smalti_GatherOp : Smalti_PureOp<"gather"> {
  let summary = "Picks elements along one axis, like NumPy's `take_along_axis`";
  let description = [{
    Indices count modulo the source's size along the axis.

    - (C1) The source has that axis.
    - (C2) The indices have the source's shape, apart from their size along the axis.
    - (C3) The result has the indices' shape and the source's element type.

    ```mlir
    %order = smalti.iota axis 1 : vector<8x128xi32>
    %picked = smalti.gather %x[%order] axis 1
        : vector<8x128xf32>, vector<8x128xi32> -> vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_Vector:$source, Smalti_IntegerVector:$indices, Smalti_Count:$axis);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = [{
    $source `[` $indices `]` `axis` $axis attr-dict
    `:` type($source) `,` type($indices) `->` type($result)
  }];
}

def Smalti_ArgReduceOp : Smalti_PureOp<"arg_reduce"> {
  let summary = "The index of the greatest or least element along one axis";
  let description = [{
    Which of several equal elements wins is unspecified.

    - (C1) The source has that axis.
    - (C2) The result has the source's shape without it.
    - (C3) The source is `f32` and the result `i32`, or they are `bf16` and `i16`.

    ```mlir
    %best = smalti.arg_reduce max %x axis 1 : vector<8x128xf32> -> vector<8xi32>
    ```
  }];
  let arguments = (ins Smalti_Extremum:$kind, Smalti_FloatVector:$source, Smalti_Count:$axis);
  let results = (outs Smalti_IntegerVector:$result);
  let assemblyFormat = "$kind $source `axis` $axis attr-dict `:` type($source) `->` type($result)";
}

def Smalti_ReciprocalOp : Smalti_Op<"reciprocal", [Pure, SameOperandsAndResultType]> {
  let summary = "1 / x";
  let description = [{
    `approx` lets a TPU give fewer correct bits. `limited_range` then also lets it mishandle zeros,
    infinities and extreme values.

    ```mlir
    %inverse = smalti.reciprocal %x {approx} : vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_FloatVector:$source, UnitAttr:$approx, UnitAttr:$limited_range);
  let results = (outs Smalti_FloatVector:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Smalti_LogisticOp : Smalti_Op<"logistic", [Pure, SameOperandsAndResultType]> {
  let summary = "1 / (1 + exp(-x))";
  let description = [{
    ```mlir
    %gate = smalti.logistic %x : vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_FloatVector:$source);
  let results = (outs Smalti_FloatVector:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Smalti_ReducePrecisionOp : Smalti_PureOp<"reduce_precision", [SameOperandsAndResultType]> {
  let summary = "Rounds to the nearest value of a narrower float format, keeping the type";
  let description = [{
    Ties go to even.

    - (C1) There is at least one exponent bit.

    ```mlir
    %coarse = smalti.reduce_precision %x exponent 5 mantissa 2 : vector<8x128xf32>
    ```
  }];
  let arguments = (ins AnyTypeOf<[AnyFloat, Smalti_FloatVector]>:$source,
                       Smalti_Count:$exponent_bits, Smalti_Count:$mantissa_bits);
  let results = (outs AnyTypeOf<[AnyFloat, Smalti_FloatVector]>:$result);
  let assemblyFormat = [{
    $source `exponent` $exponent_bits `mantissa` $mantissa_bits attr-dict `:` type($result)
  }];
}

def Smalti_PackOp : Smalti_PureOp<"pack"> {
  let summary = "Narrows several vectors, and packs them into each element of one";
  let description = [{
    The first source takes the low bits. Integers are truncated, and floats rounded.

    - (C1) The packed type is narrower than the sources' element type and of its kind, integer or
      float, and is not `i1`.
    - (C2) The sources have one type, and there are as many as fill an element.
    - (C3) The result has their shape and width.

    ```mlir
    %pairs = smalti.pack %x, %zeros as bf16
        : vector<8x128xf32>, vector<8x128xf32> -> vector<8x128xi32>
    ```
  }];
  let arguments = (ins Variadic<Smalti_Vector>:$sources, TypeAttr:$packed_type);
  let results = (outs Smalti_IntegerVector:$result);
  let assemblyFormat = "$sources `as` $packed_type attr-dict `:` type($sources) `->` type($result)";
}

def Smalti_UnpackOp : Smalti_PureOp<"unpack"> {
  let summary = "Takes one narrow value out of each element, and widens it";
  let description = [{
    Index 0 is the low bits. Integers are sign-extended.

    - (C1) The packed type is narrower than the result's element type and of its kind, integer or
      float, and is not `i1`.
    - (C2) An element holds a value at that index.
    - (C3) The result has the source's shape and width.

    ```mlir
    %words = smalti.iota axis 1 : vector<8x128xi32>
    %high = smalti.unpack %words[1] as bf16 : vector<8x128xi32> -> vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_IntegerVector:$source, Smalti_Count:$index, TypeAttr:$packed_type);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = [{
    $source `[` $index `]` `as` $packed_type attr-dict `:` type($source) `->` type($result)
  }];
}

def Smalti_StochasticRoundOp : Smalti_PureOp<"stochastic_round"> {
  let summary = "Narrows `f32`, rounding up with a probability that grows with the remainder";
  let description = [{
    - (C1) The source, the random bits and the result have one shape.
    - (C2) The result is narrower than 32 bits, and is not a mask.

    ```mlir
    %bits = smalti.prng_bits : vector<8x128xi32>
    %narrow = smalti.stochastic_round %x, %bits
        : vector<8x128xf32>, vector<8x128xi32> -> vector<8x128xbf16>
    ```
  }];
  let arguments = (ins VectorOfNonZeroRankOf<[F32]>:$source, VectorOfNonZeroRankOf<[I32]>:$bits);
  let results = (outs Smalti_Vector:$result);
  let assemblyFormat = [{
    $source `,` $bits attr-dict `:` type($source) `,` type($bits) `->` type($result)
  }];
}

def Smalti_PrngSeedOp : Smalti_Op<"prng_seed", [Smalti_Writes<Smalti_RandomGenerator>]> {
  let summary = "Seeds the core's random number generator";
  let description = [{
    - (C1) There is at least one seed.

    ```mlir
    smalti.prng_seed %i, %c0
    ```
  }];
  let arguments = (ins Variadic<I32>:$seeds);
  let assemblyFormat = "$seeds attr-dict";
  let hasVerifier = 1;
}

def Smalti_PrngBitsOp : Smalti_Op<"prng_bits", [
    MemoryEffects<[MemRead<Smalti_RandomGenerator>, MemWrite<Smalti_RandomGenerator>]>]> {
  let summary = "The generator's next random bits";
  let description = [{
    The same seeds give the same bits, but the interpreter's are not a TPU's.

    ```mlir
    %bits = smalti.prng_bits : vector<8x128xi32>
    ```
  }];
  let results = (outs VectorOfNonZeroRankOf<[I32]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}
