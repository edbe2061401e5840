// A matmul's separate steps on one of a core's matrix units.
include "dialect/base.td"

def Smalti_Matrix : VectorOfRankAndType<[2], [AnySignlessInteger, AnyFloat]>;
def Smalti_Sums : VectorOfRankAndType<[2], [I32, F32]>;

class Smalti_MxuOp<string mnemonic> : Smalti_Op<mnemonic, [
    MemoryEffects<[MemRead<Smalti_MatrixUnits>, MemWrite<Smalti_MatrixUnits>]>]>;

def Smalti_MxuPushOp : Smalti_MxuOp<"mxu_push"> {
  let summary = "Puts a right operand in a staging register of a matrix unit";
  let description = [{
    The register must be empty, and must be so again when the kernel ends. With `transpose`, the
    operand is transposed.

    ```mlir
    %weights = arith.constant dense<1.0> : vector<128x128xf32>
    smalti.mxu_push %weights unit 0 register 1 : vector<128x128xf32>
    ```
  }];
  let arguments = (ins Smalti_Matrix:$rhs, Smalti_Count:$unit, Smalti_Count:$staging_register,
                       UnitAttr:$transpose);
  let assemblyFormat = [{
    $rhs `unit` $unit `register` $staging_register attr-dict `:` type($rhs)
  }];
}

def Smalti_MxuMultiplyOp : Smalti_MxuOp<"mxu_multiply"> {
  let summary = "Multiplies by the right operand that a matrix unit has loaded";
  let description = [{
    With `load R`, the unit first loads staging register `R`, which empties it. With
    `accumulator A`, the product is added to the unit's accumulators from address `A`, where an
    address counts half a register's rows: four, or eight on 8t. Otherwise its rows join the unit's
    queue. Floats round as at a matmul's `default` precision.

    ```mlir
    smalti.mxu_multiply %x unit 0 load 1 accumulator 0 : vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_Matrix:$lhs, Smalti_Count:$unit,
                       OptionalAttr<Smalti_Count>:$staging_register,
                       OptionalAttr<Smalti_Count>:$accumulator);
  let assemblyFormat = [{
    $lhs `unit` $unit (`load` $staging_register^)? (`accumulator` $accumulator^)? attr-dict
    `:` type($lhs)
  }];
}

def Smalti_MxuPopOp : Smalti_MxuOp<"mxu_pop"> {
  let summary = "Takes rows from a matrix unit's accumulators, or from the head of its queue";
  let description = [{
    The accumulators are then zero. Nothing may be left in either place when the kernel ends.

    ```mlir
    %product = smalti.mxu_pop unit 0 accumulator 0 : vector<8x128xf32>
    ```
  }];
  let arguments = (ins Smalti_Count:$unit, OptionalAttr<Smalti_Count>:$accumulator);
  let results = (outs Smalti_Sums:$result);
  let assemblyFormat = "`unit` $unit (`accumulator` $accumulator^)? attr-dict `:` type($result)";
}
