// y = 2 * x + 1 on f32[8, 256, 128], with the pipeline that windows would give written out by hand.
//
// The arrays stay in HBM, and the kernel has two slots of VMEM for each. While it computes chunk n
// in one slot, the other slot receives chunk n + 1 and sends chunk n - 1:
//
//   fetch     0  1  2  3 ...
//   compute      0  1  2 ...
//   send            0  1 ...
//
//   y = smalti.load("examples/dma_pipeline.mlir")(x)

!array = !smalti.ref<8x256x128xf32, hbm>
!chunk = !smalti.ref<1x256x128xf32, hbm>
!slots = !smalti.ref<2x256x128xf32, vmem>
!slot = !smalti.ref<1x256x128xf32, vmem>
!flags = !smalti.ref<2xdma_semaphore>
!one_flag = !smalti.ref<1xdma_semaphore>
!flag = !smalti.ref<dma_semaphore>
!values = vector<1x256x128xf32>

// With no grid, the body runs once.
smalti.kernel @dma_pipeline() {
  %x = smalti.input : tensor<8x256x128xf32> -> !array
  %y = smalti.output : tensor<8x256x128xf32> -> !array
  %inbox = smalti.scratch : !slots
  %outbox = smalti.scratch : !slots
  // A semaphore counts data, not copies. So each slot has its own, and a wait means that slot.
  %fetched = smalti.scratch : !flags
  %sent = smalti.scratch : !flags

  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %chunks = arith.constant 8 : i32
  %turns = arith.constant 11 : i32  // One to fill the pipeline, eight to compute, two to drain it.
  %ones = arith.constant dense<1.0> : !values
  %twos = arith.constant dense<2.0> : !values

  scf.for %turn = %c0 to %turns step %c1 : i32 {
    // Fetch one chunk ahead, into the slot that the last turn finished reading.
    %can_fetch = arith.cmpi slt, %turn, %chunks : i32
    scf.if %can_fetch {
      %s = arith.andi %turn, %c1 : i32
      %from = smalti.slice %x[%turn, %c0, %c0] : !array -> !chunk
      %to = smalti.slice %inbox[%s, %c0, %c0] : !slots -> !slot
      %flags = smalti.slice %fetched[%s] : !flags -> !one_flag
      %flag = smalti.squeeze %flags : !one_flag -> !flag
      smalti.dma_start source(%from : !chunk) target(%to : !slot, %flag : !flag)
    }

    // This turn's chunk, and its slots. Views only name memory; they copy nothing.
    %n = arith.subi %turn, %c1 : i32
    %s = arith.andi %n, %c1 : i32
    %out_slot = smalti.slice %outbox[%s, %c0, %c0] : !slots -> !slot
    %out_flags = smalti.slice %sent[%s] : !flags -> !one_flag
    %out_flag = smalti.squeeze %out_flags : !one_flag -> !flag

    // Chunk n - 2 left from the same slot, and its DMA may read it until this wait. Without the
    // wait, the store below would race with it.
    %is_slot_busy = arith.cmpi sge, %n, %c2 : i32
    scf.if %is_slot_busy {
      %earlier = arith.subi %n, %c2 : i32
      %to = smalti.slice %y[%earlier, %c0, %c0] : !array -> !chunk
      smalti.dma_wait source(%out_slot : !slot) target(%to : !chunk, %out_flag : !flag) on target
    }

    // As an unsigned number, the first turn's n = -1 is out of range too.
    %can_compute = arith.cmpi ult, %n, %chunks : i32
    scf.if %can_compute {
      %from = smalti.slice %x[%n, %c0, %c0] : !array -> !chunk
      %in_slot = smalti.slice %inbox[%s, %c0, %c0] : !slots -> !slot
      %in_flags = smalti.slice %fetched[%s] : !flags -> !one_flag
      %in_flag = smalti.squeeze %in_flags : !one_flag -> !flag
      smalti.dma_wait source(%from : !chunk) target(%in_slot : !slot, %in_flag : !flag) on target

      %values = smalti.load %inbox[%s, %c0, %c0] : !slots -> !values
      %doubled = arith.mulf %values, %twos : !values
      %result = arith.addf %doubled, %ones : !values
      smalti.store %result, %outbox[%s, %c0, %c0] : !values -> !slots

      %to = smalti.slice %y[%n, %c0, %c0] : !array -> !chunk
      smalti.dma_start source(%out_slot : !slot) target(%to : !chunk, %out_flag : !flag)
    }
  }
}
