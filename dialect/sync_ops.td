// DMAs and semaphores.
include "dialect/base.td"

class Smalti_DmaOp<string mnemonic, dag extra, string suffix>
    : Smalti_Op<mnemonic, [AttrSizedOperandSegments, Smalti_ComputedEffects]> {
  let arguments = !con((ins
      Smalti_DataRef:$source, Optional<Smalti_SemaphoreRef>:$source_semaphore,
      Smalti_DataRef:$target, Optional<Smalti_SemaphoreRef>:$target_semaphore,
      Optional<I32>:$device, Optional<I32>:$core, Optional<I32>:$subcore,
      DefaultValuedAttr<Smalti_Count, "0">:$priority),
      extra);
  let assemblyFormat = [{
    `source` `(` $source `:` qualified(type($source))
        (`,` $source_semaphore^ `:` qualified(type($source_semaphore)))? `)`
    `target` `(` $target `:` qualified(type($target))
        (`,` $target_semaphore^ `:` qualified(type($target_semaphore)))? `)`
    (`device` $device^)? (`core` $core^)? (`subcore` $subcore^)?
  }] # suffix # " attr-dict";
  let hasVerifier = 1;
}

def Smalti_DmaStartOp : Smalti_DmaOp<"dma_start", (ins), ""> {
  let extraClassDeclaration = "bool isRemote() { return getDevice() || getCore() || getSubcore(); }";
  let summary = "Starts a copy that runs beside the kernel";
  let description = [{
    The copy reads its source and writes its target at any time until it is waited for. Each side's
    semaphore is signalled when that side is done: a `dma_semaphore` by the amount of data, a
    `semaphore` by 1 unless the copy is empty. With a `device`, a `core` or a `subcore`, the copy is remote: the target and
    its semaphore are that core's, as for `smalti.semaphore_signal`.
    `priority` chooses a queue; 0 is served first.

    - (C1) Each semaphore has rank 0.
    - (C2) The source and the target have one shape and one element type.
    - (C3) The target has a semaphore. On a vector subcore, a local copy from `vmem` may have the
      source's instead; given both, it signals only that one.
    - (C4) Otherwise the source has one, of the same type, exactly if the copy is remote.

    ```mlir
    smalti.dma_start source(%hbm : !smalti.ref<8x128xf32, hbm>)
        target(%vmem : !smalti.ref<8x128xf32, vmem>, %done : !smalti.ref<dma_semaphore>)
    ```
  }];
}

def Smalti_DmaWaitOp : Smalti_DmaOp<"dma_wait", (ins Smalti_DmaSide:$side), "`on` $side"> {
  let summary = "Waits for one side of a copy";
  let description = [{
    Waits until the semaphore of the side after `on` has counted as much data as that side's ref
    holds (or 1, if it is not a `dma_semaphore`), and takes that from it. The other operands only
    describe the copy: nothing ties a wait to one `smalti.dma_start`.

    - (C1) Each semaphore has rank 0.
    - (C2) The side that is waited on has a semaphore.

    ```mlir
    smalti.dma_wait source(%hbm : !smalti.ref<8x128xf32, hbm>)
        target(%vmem : !smalti.ref<8x128xf32, vmem>, %done : !smalti.ref<dma_semaphore>) on target
    ```
  }];
  let extraClassDeclaration = [{
    ::mlir::TypedValue<RefType> getAwaitedSemaphore() {
      return getSide() == DmaSide::Source ? getSourceSemaphore() : getTargetSemaphore();
    }
    // The ref whose size is the amount to wait for.
    ::mlir::TypedValue<RefType> getAwaitedRef() {
      return getSide() == DmaSide::Source ? getSource() : getTarget();
    }
  }];
}

def Smalti_SemaphoreSignalOp : Smalti_Op<"semaphore_signal", [
    AttrSizedOperandSegments, Smalti_ComputedEffects]> {
  let summary = "Adds to a semaphore";
  let description = [{
    With a `device`, a `core` or a `subcore`, it is that core's semaphore. What is left out is as
    for the core that signals. The semaphore's `owner` says which kind of core is meant.

    - (C1) The ref is one `semaphore`, with rank 0.

    ```mlir
    smalti.semaphore_signal %ready, %i device %c0 : !smalti.ref<semaphore>
    ```
  }];
  let arguments = (ins Smalti_SemaphoreRef:$semaphore, I32:$amount,
                       Optional<I32>:$device, Optional<I32>:$core, Optional<I32>:$subcore);
  let assemblyFormat = [{
    $semaphore `,` $amount (`device` $device^)? (`core` $core^)? (`subcore` $subcore^)?
    attr-dict `:` qualified(type($semaphore))
  }];
  let hasVerifier = 1;
}

def Smalti_SemaphoreWaitOp : Smalti_Op<"semaphore_wait"> {
  let summary = "Waits until a semaphore has reached an amount, and subtracts it";
  let description = [{
    - (C1) The ref is one `semaphore`, with rank 0.

    ```mlir
    smalti.semaphore_wait %ready, %i : !smalti.ref<semaphore>
    ```
  }];
  let arguments = (ins Smalti_UsedSemaphore:$semaphore, I32:$amount);
  let assemblyFormat = "$semaphore `,` $amount attr-dict `:` qualified(type($semaphore))";
  let hasVerifier = 1;
}

def Smalti_SemaphoreReadOp : Smalti_Op<"semaphore_read"> {
  let summary = "A semaphore's count at this moment";
  let description = [{
    - (C1) The ref has rank 0.

    ```mlir
    %count = smalti.semaphore_read %ready : !smalti.ref<semaphore>
    ```
  }];
  let arguments = (ins Smalti_UsedSemaphore:$semaphore);
  let results = (outs I32:$result);
  let assemblyFormat = "$semaphore attr-dict `:` qualified(type($semaphore))";
  let hasVerifier = 1;
}

// It has an effect even if unused, because it replaces the kernel's implicit barrier.
def Smalti_BarrierSemaphoreOp : Smalti_Op<"barrier_semaphore", [
    Smalti_Writes<Smalti_DeviceBarrier>]> {
  let summary = "The semaphore that kernels with this `collective_id` share";
  let description = [{
    It outlives the call, so a peer may signal it before this device has entered the kernel.

    - (C1) The ref is one `semaphore`, with rank 0.
    - (C2) The kernel has a `collective_id`.

    ```mlir
    smalti.kernel @meet() attributes {collective_id = 0} {
      %barrier = smalti.barrier_semaphore : !smalti.ref<semaphore>
    }
    ```
  }];
  let arguments = (ins OptionalAttr<Smalti_Owner>:$owner);
  let results = (outs Smalti_SemaphoreRef:$ref);
  let assemblyFormat = "attr-dict `:` qualified(type($ref))";
  let hasVerifier = 1;
}
