// A frozen sample of format version 1, with the ops of the matrix units.
// Never change it.
// RUN: smalti-opt %s > %t
// RUN: grep -v '^//' %s | diff - %t
// RUN: smalti-opt --emit-bytecode %s | smalti-opt | diff - %t
// RUN: smalti-opt --smalti-optimize %s > %t.expected
// RUN: smalti-opt --export-mosaic --mlir-print-debuginfo %s | smalti-opt --import-mosaic --smalti-optimize | diff - %t.expected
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
