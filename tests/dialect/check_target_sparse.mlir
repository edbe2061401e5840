// RUN: smalti-opt %s --smalti-check-target=tpu=7x --verify-diagnostics

smalti.kernel @gathers(%core: core_parallel 1, %subcore: subcore_parallel 16) {
  %table = smalti.input : tensor<64x256xbf16> -> !smalti.ref<64x256xbf16, hbm>
  %out = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, hbm>
  smalti.subcores vector_subcore {
    %rows = smalti.alloc : !smalti.ref<16x256xbf16, vmem>
    %done = smalti.alloc : !smalti.ref<dma_semaphore>
    %lanes = smalti.iota axis 0 : vector<16xi32>
    // expected-error @below {{this indirect DMA moves elements of bf16 [narrow-indirect-dma]}}
    // expected-note @below {{only 32-bit elements are supported}}
    smalti.indirect_dma_start %table, %rows, %done at %lanes
        : !smalti.ref<64x256xbf16, hbm>, !smalti.ref<16x256xbf16, vmem>, !smalti.ref<dma_semaphore>, vector<16xi32>

    // Rows that the author has laid out are whole words.
    %from = smalti.reinterpret %table : !smalti.ref<64x256xbf16, hbm> -> !smalti.ref<64x256xbf16, hbm>
    %to = smalti.reinterpret %rows : !smalti.ref<16x256xbf16, vmem> -> !smalti.ref<16x256xbf16, vmem>
    smalti.indirect_dma_start %from, %to, %done at %lanes
        : !smalti.ref<64x256xbf16, hbm>, !smalti.ref<16x256xbf16, vmem>, !smalti.ref<dma_semaphore>, vector<16xi32>
  }
}
