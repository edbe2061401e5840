// A frozen sample of format version 1, with the ops and attributes that the other two lack.
// Every later Smalti must read it. Never edit the kernels.
// RUN: smalti-opt --split-input-file %s > %t
// RUN: grep -v '^// [^-]' %s | diff - %t
// Nothing is lost on the way to Mosaic and back.
// RUN: smalti-opt --split-input-file --smalti-optimize %s > %t.expected
// RUN: smalti-opt --split-input-file --export-mosaic --mosaic-version=23 --mlir-print-debuginfo %s | smalti-opt --split-input-file --import-mosaic --smalti-optimize | diff - %t.expected
module attributes {smalti.version = 1 : i64} {
  smalti.kernel @shared_memory() {
    %c0_i32 = arith.constant 0 : i32
    %x = smalti.input : tensor<128x128xf32> -> !smalti.ref<128x128xf32, vmem>
    %out = smalti.output : tensor<128x128xf32> -> !smalti.ref<128x128xf32, vmem>
    %stage_0 = smalti.alloc "stage[0]" : !smalti.ref<128x128xf32, vmem>
    %stage_1 = smalti.alloc "stage[1]" : !smalti.ref<8x128xi32, vmem>
    %stage_2 = smalti.alloc "stage[2]" : !smalti.ref<16x256xbf16, vmem>
    smalti.union %stage_0, %stage_1, %stage_2 groups [1, 2] : !smalti.ref<128x128xf32, vmem>, !smalti.ref<8x128xi32, vmem>, !smalti.ref<16x256xbf16, vmem>
    %0 = smalti.load %x[%c0_i32, %c0_i32] : !smalti.ref<128x128xf32, vmem> -> vector<128x128xf32>
    %1 = smalti.matmul %0, %0, %0 precision bf16x9 : vector<128x128xf32>, vector<128x128xf32> -> vector<128x128xf32>
    smalti.store %1, %stage_0[%c0_i32, %c0_i32] : vector<128x128xf32> -> !smalti.ref<128x128xf32, vmem>
    %2 = smalti.load %stage_0[%c0_i32, %c0_i32] : !smalti.ref<128x128xf32, vmem> -> vector<128x128xf32>
    smalti.store %2, %out[%c0_i32, %c0_i32] : vector<128x128xf32> -> !smalti.ref<128x128xf32, vmem>
  }
}
// -----
module attributes {smalti.version = 1 : i64} {
  smalti.kernel @matrix_units() {
    %c0_i32 = arith.constant 0 : i32
    %x = smalti.input : tensor<256x256xf32> -> !smalti.ref<256x256xf32, vmem>
    %0 = smalti.load %x[%c0_i32, %c0_i32] : !smalti.ref<256x256xf32, vmem> -> vector<256x256xf32>
    smalti.mxu_push %0 unit 1 register 0 {transpose} : vector<256x256xf32>
    smalti.mxu_multiply %0 unit 1 load 0 accumulator 4 : vector<256x256xf32>
    %1 = smalti.mxu_pop unit 1 accumulator 4 : vector<256x256xf32>
    smalti.mxu_multiply %1 unit 1 : vector<256x256xf32>
    %2 = smalti.mxu_pop unit 1 : vector<256x256xf32>
  }
}
// -----
module attributes {smalti.version = 1 : i64} {
  smalti.kernel @both_kinds(%i: core_parallel 1, %j: subcore_parallel 16) {
    %c0_i32 = arith.constant 0 : i32
    %c1_i32 = arith.constant 1 : i32
    %c16_i32 = arith.constant 16 : i32
    %out = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, hbm>
    %done = smalti.scratch {owner = "tensor_core"} : !smalti.ref<semaphore>
    smalti.subcores vector_subcore {
      %tiled = smalti.alloc : !smalti.ref<8x128xf32, vmem>
      %0 = smalti.reinterpret %tiled : !smalti.ref<8x128xf32, vmem> -> !smalti.ref<1024xf32, vmem>
      %1 = smalti.iota axis 0 : vector<8xi32>
      %2 = arith.sitofp %1 : vector<8xi32> to vector<8xf32>
      smalti.store %2, %0[%c0_i32] : vector<8xf32> -> !smalti.ref<1024xf32, vmem>
      smalti.semaphore_signal %done, %c1_i32 core %c0_i32 : !smalti.ref<semaphore>
    }
    smalti.subcores tensor_core {
      smalti.semaphore_wait %done, %c16_i32 : !smalti.ref<semaphore>
    }
  }
}
