// Assertions, printing, and hints that change no result.
include "dialect/base.td"

class Smalti_HintOp<string mnemonic>
    : Smalti_Op<mnemonic, [Smalti_Hint, Smalti_Writes<Smalti_Profiler>]>;

def Smalti_AssertOp : Smalti_Op<"assert", [Smalti_Writes<Smalti_Assertions>]> {
  let summary = "Fails the kernel with a message unless a condition holds";
  let description = [{
    ```mlir
    %valid = arith.cmpi sge, %i, %c0 : i32
    smalti.assert %valid, "the row is negative"
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

def Smalti_PrintOp : Smalti_Op<"print", [Smalti_Writes<Smalti_Console>]> {
  let summary = "Prints a line of text and scalars";
  let description = [{
    Each `{}` takes the next value, and `{u}` prints an integer as unsigned. `{{` and `}}` are
    braces. If the format has no placeholder, the values follow the text.

    - (C1) Every brace is part of one of those four.
    - (C2) There are no placeholders, or one for each value.
    - (C3) A vector is the only value, has no placeholder, and is on a vector subcore.

    ```mlir
    smalti.print "step {} of {u}", %i, %c0 : i32, i32
    ```
  }];
  let arguments = (ins StrAttr:$format, Variadic<Smalti_Value>:$values);
  let assemblyFormat = "$format attr-dict (`,` $values^ `:` type($values))?";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    PrintFormat getParsedFormat();
  }];
}

def Smalti_PrintRefOp : Smalti_Op<"print_ref", [Smalti_Writes<Smalti_Console>]> {
  let summary = "Prints a label and all that a ref holds";
  let description = [{
    With `is_unsigned`, integers print as unsigned.

    - (C1) The shape is static.

    ```mlir
    smalti.print_ref "tile: ", %vmem : !smalti.ref<8x128xf32, vmem>
    ```
  }];
  let arguments = (ins StrAttr:$label, Arg<Smalti_DataRef, "", [MemRead]>:$ref,
                       UnitAttr:$is_unsigned);
  let assemblyFormat = "$label `,` $ref attr-dict `:` qualified(type($ref))";
  let hasVerifier = 1;
}

def Smalti_TraceStartOp : Smalti_HintOp<"trace_start"> {
  let summary = "Opens a named span in a TPU's profile";
  let description = [{
    ```mlir
    smalti.trace_start "softmax"
    smalti.trace_stop
    ```
  }];
  let arguments = (ins StrAttr:$label, DefaultValuedAttr<Smalti_Count, "10">:$level);
  let assemblyFormat = "$label attr-dict";
}

def Smalti_TraceStopOp : Smalti_HintOp<"trace_stop"> {
  let summary = "Closes the innermost span";
  let description = [{
    ```mlir
    smalti.trace_start "epilogue" {level = 1}
    smalti.trace_stop
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Smalti_TraceValueOp : Smalti_HintOp<"trace_value"> {
  let summary = "Records a scalar in a TPU's profile";
  let description = [{
    ```mlir
    smalti.trace_value "step", %i : i32
    ```
  }];
  let arguments = (ins StrAttr:$label, AnyTypeOf<[I32, F32]>:$value);
  let assemblyFormat = "$label `,` $value attr-dict `:` type($value)";
}

def Smalti_PipelineStepOp : Smalti_HintOp<"pipeline_step"> {
  let summary = "Gives the point of an inner grid that the rest of its block works on";
  let description = [{
    Findings and breakpoints cite it. It is not exported.

    ```mlir
    smalti.pipeline_step [%i, %c0]
    ```
  }];
  let arguments = (ins Variadic<I32>:$point);
  let assemblyFormat = "`[` $point `]` attr-dict";
}

def Smalti_DelayOp : Smalti_HintOp<"delay"> {
  let summary = "Idles a TPU's core for some nanoseconds";
  let description = [{
    ```mlir
    smalti.delay %i
    ```
  }];
  let arguments = (ins I32:$nanoseconds);
  let assemblyFormat = "$nanoseconds attr-dict";
}

def Smalti_PowerStateOp : Smalti_HintOp<"power_state"> {
  let summary = "Asks a TPU's core to change its clock rate";
  let description = [{
    ```mlir
    smalti.power_state 1
    ```
  }];
  let arguments = (ins Smalti_Count:$state);
  let assemblyFormat = "$state attr-dict";
}
