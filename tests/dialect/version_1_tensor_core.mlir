// A frozen sample of format version 1, with reinterpret, and a TensorCore beside a SparseCore.
// Never change it.
// RUN: smalti-opt %s > %t
// RUN: grep -v '^//' %s | diff - %t
// RUN: smalti-opt --emit-bytecode %s | smalti-opt | diff - %t
// RUN: smalti-opt --smalti-optimize %s > %t.expected
// RUN: smalti-opt --export-mosaic --mlir-print-debuginfo %s | smalti-opt --import-mosaic --smalti-optimize | diff - %t.expected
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
