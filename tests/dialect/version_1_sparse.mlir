// A frozen sample of format version 1, with the ops of a SparseCore. Never change it.
// RUN: smalti-opt --smalti-optimize %s > %t.expected
// RUN: smalti-opt %t.expected | diff - %t.expected

// Nothing is lost on the way to Mosaic and back.
// RUN: smalti-opt --export-mosaic --mlir-print-debuginfo %s | smalti-opt --import-mosaic --smalti-optimize | diff - %t.expected

// RUN: smalti-opt --export-mosaic %s | FileCheck %s --check-prefixes=CHECK,V20
// RUN: smalti-opt --export-mosaic --mosaic-version=11 %s | FileCheck %s --check-prefixes=CHECK,V11
// CHECK: "device_type":"DEVICE_TYPE_SPARSECORE"
// V11-SAME: "megachip_parallelism_config":{"cores":["0"]}
// V20-SAME: "core_ids":["0"]
// CHECK-SAME: "tiling":"TILING_SPARSE_CORE"
// CHECK: #tpu.memory_space<semaphore_mem, sc_scalar_subcore>
// V20: tpu.expand_load_vreg
// V20: reduction_kind<maxf>
// V11: reduction_kind<max>
// CHECK: sc.loop_unroll_factor = 2 : i64, sc.parallel_access
// CHECK: core_type<sc_vector_subcore>
// V11: arith.muli
// CHECK: core_type<sc_scalar_subcore>
module attributes {smalti.version = 1} {
  smalti.kernel @sparse(%core: core_parallel 1, %subcore: subcore_parallel 16)
      attributes {hints = {needs_layout_passes = false, opt_level = "O2", sparse_core_tiling = true}} {
    %table = smalti.input : tensor<64x8xf32> -> !smalti.ref<64x8xf32, hbm>
    %out = smalti.output : tensor<64x8xf32> -> !smalti.ref<64x8xf32, hbm>
    %shared = smalti.scratch : !smalti.ref<128xf32, vmem_shared>
    %go = smalti.scratch {owner = "vector_subcore"} : !smalti.ref<semaphore>
    %back = smalti.scratch {owner = "scalar_subcore"} : !smalti.ref<semaphore>
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %c8 = arith.constant 8 : i32
    smalti.subcores vector_subcore {
      %rows = smalti.alloc : !smalti.ref<8x8xf32, vmem>
      %offsets = smalti.alloc : !smalti.ref<8xi32, vmem>
      %counter = smalti.alloc : !smalti.ref<1xi32, smem>
      %done = smalti.alloc : !smalti.ref<dma_semaphore>
      %lanes = smalti.iota axis 0 : vector<8xi32>
      smalti.indirect_dma_start %table, %rows, %done at %lanes skip %c8
          : !smalti.ref<64x8xf32, hbm>, !smalti.ref<8x8xf32, vmem>, !smalti.ref<dma_semaphore>, vector<8xi32>
      smalti.indirect_dma_wait %table, %rows, %done
          : !smalti.ref<64x8xf32, hbm>, !smalti.ref<8x8xf32, vmem>, !smalti.ref<dma_semaphore>
      %row = smalti.load %rows[%c1, %c0] : !smalti.ref<8x8xf32, vmem> -> vector<8xf32>
      %diagonal = smalti.indexed_load %rows[%lanes, %lanes]
          : !smalti.ref<8x8xf32, vmem>[vector<8xi32>, vector<8xi32>] -> vector<8xf32>
      %low = arith.cmpf olt, %row, %diagonal : vector<8xf32>
      %spread = smalti.load %rows[%c0, %c0] mask %low {compressed} : !smalti.ref<8x8xf32, vmem> -> vector<8xf32>
      %greatest = smalti.scan max %spread mask %low : vector<8xf32>
      %is_last, %counts = smalti.scan_count %lanes mask %low : vector<8xi32> -> vector<8xi32>
      %counted, %keys, %order = smalti.sort %greatest, %counts mask %is_last {descending} : vector<8xf32>, vector<8xi32>
      %first = smalti.mask_reduce first %counted : vector<8xi1> -> vector<8xi32>
      %pairs = smalti.pack_lanes %order, %first {is_unsigned} : vector<8xi32> -> vector<16xi16>
      %odd = smalti.unpack_lanes %pairs[1] : vector<16xi16> -> vector<8xi32>
      %words = vector.bitcast %pairs : vector<16xi16> to vector<8xi32>
      smalti.print "words", %words : vector<8xi32>
      smalti.store %odd, %offsets[%c0] : vector<8xi32> -> !smalti.ref<8xi32, vmem>
      scf.for %k = %c0 to %c8 step %c1 : i32 {
        smalti.store %keys, %rows[%k, %c0] mask %low {add, compressed} : vector<8xf32> -> !smalti.ref<8x8xf32, vmem>
      } {smalti.independent, smalti.unroll = 2}
      %mine = smalti.own_part %shared : !smalti.ref<128xf32, vmem_shared> -> !smalti.ref<8xf32, vmem>
      smalti.indexed_store %keys, %mine[%odd] mask %low {add} : vector<8xf32> -> !smalti.ref<8xf32, vmem>[vector<8xi32>]
      smalti.subcore_barrier
      %ticket = smalti.fetch_and_add %counter[%c0], %c1 subcore %subcore : !smalti.ref<1xi32, smem>
      smalti.indirect_dma_start %rows, %out, %done at %offsets
          : !smalti.ref<8x8xf32, vmem>, !smalti.ref<64x8xf32, hbm>, !smalti.ref<dma_semaphore>, !smalti.ref<8xi32, vmem>
      smalti.semaphore_signal %back, %ticket core %core : !smalti.ref<semaphore>
    }
    smalti.subcores scalar_subcore {
      smalti.semaphore_signal %go, %c1 core %core subcore %c8 : !smalti.ref<semaphore>
    }
  }
}
