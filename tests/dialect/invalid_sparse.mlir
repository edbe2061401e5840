// RUN: smalti-opt --split-input-file --verify-diagnostics %s

smalti.kernel @on_a_tensor_core() {
  // expected-error @below {{can stand only in `smalti.subcores vector_subcore`}}
  smalti.subcore_barrier
}

// -----

smalti.kernel @twice() {
  // expected-error @below {{must be the only one}}
  smalti.subcores vector_subcore {}
  smalti.subcores vector_subcore {}
}

// -----

smalti.kernel @outside() {
  // expected-error @below {{must be inside `smalti.subcores`}}
  smalti.print "here"
  smalti.subcores scalar_subcore {}
}

// -----

smalti.kernel @scalar_position(%s: subcore_parallel 2) {
  smalti.subcores vector_subcore {}
  // expected-error @below {{has no position on the subcore_parallel axis (C3)}}
  smalti.subcores scalar_subcore {
    smalti.print "{}", %s : i32
  }
}

// -----

// expected-error @below {{has a subcore_parallel axis, but no vector subcores (C7)}}
smalti.kernel @no_subcores(%s: subcore_parallel 2) {}

// -----

smalti.kernel @shared() {
  // expected-error @below {{only a SparseCore has (C7)}}
  %all = smalti.scratch : !smalti.ref<8xf32, vmem_shared>
}

// -----

smalti.kernel @too_few_offsets() {
  %table = smalti.input : tensor<64x8xf32> -> !smalti.ref<64x8xf32, hbm>
  %rows = smalti.scratch : !smalti.ref<16x8xf32, vmem>
  %done = smalti.scratch : !smalti.ref<dma_semaphore>
  smalti.subcores vector_subcore {
    %lanes = smalti.iota axis 0 : vector<8xi32>
    // expected-error @below {{needs an i32 offset for each row in vmem}}
    smalti.indirect_dma_start %table, %rows, %done at %lanes
        : !smalti.ref<64x8xf32, hbm>, !smalti.ref<16x8xf32, vmem>, !smalti.ref<dma_semaphore>, vector<8xi32>
  }
}

// -----

smalti.kernel @too_few_indices() {
  %rows = smalti.scratch : !smalti.ref<16x8xf32, vmem>
  smalti.subcores vector_subcore {
    %lanes = smalti.iota axis 0 : vector<8xi32>
    // expected-error @below {{needs 2 vectors of indices}}
    %x = smalti.indexed_load %rows[%lanes] : !smalti.ref<16x8xf32, vmem>[vector<8xi32>] -> vector<8xf32>
  }
}

// -----

smalti.kernel @plain_mask() {
  %row = smalti.scratch : !smalti.ref<8xf32, vmem>
  %c0 = arith.constant 0 : i32
  %all = arith.constant dense<true> : vector<8xi1>
  smalti.subcores vector_subcore {
    // expected-error @below {{must be compressed exactly if}}
    %x = smalti.load %row[%c0] mask %all : !smalti.ref<8xf32, vmem> -> vector<8xf32>
  }
}

// -----

smalti.kernel @uneven_lanes() {
  %x = arith.constant dense<1> : vector<8xi32>
  smalti.subcores vector_subcore {
    // expected-error @below {{cannot pair the lanes}}
    %pairs = smalti.pack_lanes %x, %x : vector<8xi32> -> vector<8xi16>
  }
}

// -----

smalti.kernel @subcores_c1() {
  // expected-error @+1 {{needs another for scalar_subcore or vector_subcore (C1)}}
  smalti.subcores tensor_core {}
}

// -----

smalti.kernel @subcores_c4(%core: core_parallel 2) {
  smalti.subcores scalar_subcore {}
  // expected-error @+1 {{runs once, and has no position in the grid (C4)}}
  smalti.subcores tensor_core {
    smalti.delay %core
  }
}
