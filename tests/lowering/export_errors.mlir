// Kernels that the interpreter runs, and Mosaic cannot express.
// RUN: smalti-opt --export-mosaic --split-input-file --verify-diagnostics %s

smalti.kernel @both(%subcore: subcore_parallel 2) {
  %x = smalti.input : tensor<16xf32> -> !smalti.ref<8xf32, vmem> at {
    // expected-error @+1 {{its index map cannot use the position on the subcore_parallel axis}}
    smalti.yield %subcore : i32
  }
  smalti.subcores vector_subcore {
  }
  smalti.subcores scalar_subcore {
  }
}

// -----

smalti.kernel @vector_alone(%subcore: subcore_parallel 2) {
  %x = smalti.input : tensor<16xf32> -> !smalti.ref<8xf32, vmem> at { smalti.yield %subcore : i32 }
  smalti.subcores vector_subcore {
    smalti.subcore_barrier
  }
}
