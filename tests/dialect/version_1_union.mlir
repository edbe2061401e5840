// A frozen sample of format version 1, with a union and bf16x9.
// Never change it.
// RUN: smalti-opt %s > %t
// RUN: grep -v '^//' %s | diff - %t
// RUN: smalti-opt --emit-bytecode %s | smalti-opt | diff - %t
// RUN: smalti-opt --smalti-optimize %s > %t.expected
// RUN: smalti-opt --export-mosaic --mlir-print-debuginfo %s | smalti-opt --import-mosaic --smalti-optimize | diff - %t.expected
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
