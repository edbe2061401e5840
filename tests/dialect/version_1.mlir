// A frozen sample of format version 1, which every later Smalti must read. Never edit the kernel.
// RUN: smalti-opt %s > %t
// RUN: grep -v '^//' %s | diff - %t
// RUN: smalti-opt --emit-bytecode %s | smalti-opt | diff - %t
module attributes {smalti.version = 1 : i64} {
  smalti.kernel @"every op"(%i: core_parallel 2, %j: parallel 4, %k: arbitrary ?) attributes {collective_id = 3 : i64, disable_bounds_checks, disable_semaphore_checks, droppable, has_communication, has_side_effects, hints = {allow_input_fusion = [true, false], cost_estimate = {flops = 8 : i64}, flags = {A = true, B = 2 : i64, C = 2.000000e+00 : f64}, internal_scratch_in_bytes = 64 : i64, shape_invariant_numerics = false}, metadata = "{\22a\22: 1}", skip_device_barrier, vmem_limit_bytes = 4294967296 : i64} {
    %c0_i32 = arith.constant 0 : i32
    %tables_0 = smalti.prefetch "tables[0]" in hbm : !smalti.ref<4xi32, smem>
    %window = smalti.input {buffers = 2 : i64, element_indexed, pad_high = array<i64: 16, 0>, pad_low = array<i64: 8, 0>} : tensor<32x128xf32> -> !smalti.ref<8x128xf32, vmem> at {
      %35 = smalti.load %tables_0[%j] : !smalti.ref<4xi32, smem> -> i32
      smalti.yield %35, %c0_i32 : i32, i32
    }
    %far = smalti.input in hbm : tensor<8x128xf32> -> !smalti.ref<8x128xf32, any>
    %near = smalti.input {resident} : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
    %out = smalti.output {aliases = 1 : i64, buffers = 1 : i64, revisit_any} : tensor<32x128xf32> -> !smalti.ref<8x128xf32, vmem> at {
      smalti.yield %j, %c0_i32 : i32, i32
    }
    %sent = smalti.output in semaphore : tensor<i32> -> !smalti.ref<dma_semaphore>
    %slots = smalti.scratch : !smalti.ref<2xdma_semaphore>
    %0 = smalti.grid_size 2
    %1 = smalti.device_id
    %2 = smalti.assume_multiple %0, 8 : i32
    %3 = smalti.barrier_semaphore : !smalti.ref<semaphore>
    smalti.semaphore_signal %3, %j device %1 core %i : !smalti.ref<semaphore>
    smalti.semaphore_wait %3, %j : !smalti.ref<semaphore>
    %4 = smalti.slice %slots[%i] : !smalti.ref<2xdma_semaphore> -> !smalti.ref<1xdma_semaphore>
    %5 = smalti.squeeze %4 : !smalti.ref<1xdma_semaphore> -> !smalti.ref<dma_semaphore>
    %6 = smalti.semaphore_read %5 : !smalti.ref<dma_semaphore>
    %7 = smalti.space_cast %far : !smalti.ref<8x128xf32, any> -> !smalti.ref<8x128xf32, hbm>
    %8 = smalti.slice %7[%2, %c0_i32] sizes [%6] : !smalti.ref<8x128xf32, hbm> -> !smalti.ref<?x128xf32, hbm>
    %9 = smalti.slice %near[%c0_i32, %c0_i32] sizes [%6] : !smalti.ref<8x128xf32, vmem> -> !smalti.ref<?x128xf32, vmem>
    smalti.dma_start source(%8 : !smalti.ref<?x128xf32, hbm>) target(%9 : !smalti.ref<?x128xf32, vmem>, %5 : !smalti.ref<dma_semaphore>) {priority = 1 : i64}
    smalti.dma_start source(%near : !smalti.ref<8x128xf32, vmem>, %sent : !smalti.ref<dma_semaphore>) target(%7 : !smalti.ref<8x128xf32, hbm>, %5 : !smalti.ref<dma_semaphore>) device %1 core %i
    smalti.dma_wait source(%near : !smalti.ref<8x128xf32, vmem>, %sent : !smalti.ref<dma_semaphore>) target(%7 : !smalti.ref<8x128xf32, hbm>, %5 : !smalti.ref<dma_semaphore>) device %1 core %i on source
    smalti.dma_wait source(%7 : !smalti.ref<8x128xf32, hbm>) target(%near : !smalti.ref<8x128xf32, vmem>, %5 : !smalti.ref<dma_semaphore>) on target
    %10 = smalti.in_space vmem %far : !smalti.ref<8x128xf32, any>
    smalti.assert %10, "far away"
    %11 = smalti.annotate %window {no_bank_conflict, no_hazard, no_hazard_no_deps, no_store} : !smalti.ref<8x128xf32, vmem>
    %12 = smalti.scope -> vector<8x128xf32> {
      %t = smalti.alloc : !smalti.ref<2x4x100xf32, vmem>
      %sem = smalti.alloc : !smalti.ref<semaphore>
      smalti.semaphore_signal %sem, %j : !smalti.ref<semaphore>
      %35 = smalti.reshape %t : !smalti.ref<2x4x100xf32, vmem> -> !smalti.ref<8x100xf32, vmem>
      %36 = smalti.pad %35 : !smalti.ref<8x100xf32, vmem> -> !smalti.ref<8x128xf32, vmem>
      %37 = smalti.ref_bitcast %36 : !smalti.ref<8x128xf32, vmem> -> !smalti.ref<32x128xi8, vmem>
      smalti.print_ref "bytes: ", %37 : !smalti.ref<32x128xi8, vmem>
      %38 = smalti.load %11[%c0_i32, %c0_i32] : !smalti.ref<8x128xf32, vmem> -> vector<8x128xf32>
      smalti.yield %38 : vector<8x128xf32>
    }
    smalti.trace_start "vectors" {level = 1 : i64}
    %13 = smalti.iota axis 1 : vector<8x128xi32>
    %14 = smalti.gather %12[%13] axis 1 : vector<8x128xf32>, vector<8x128xi32> -> vector<8x128xf32>
    %15 = smalti.rotate %14 by %j axis 1 stride 2 along 0 : vector<8x128xf32>
    %16 = smalti.reciprocal %15 {approx, limited_range} : vector<8x128xf32>
    %17 = smalti.logistic %16 : vector<8x128xf32>
    %18 = smalti.reduce_precision %17 exponent 5 mantissa 2 : vector<8x128xf32>
    %19 = smalti.pack %18, %12 as bf16 : vector<8x128xf32>, vector<8x128xf32> -> vector<8x128xi32>
    %20 = smalti.unpack %19[1] as bf16 : vector<8x128xi32> -> vector<8x128xf32>
    smalti.prng_seed %j, %k
    %21 = smalti.prng_bits : vector<8x128xi32>
    %22 = smalti.stochastic_round %20, %21 : vector<8x128xf32>, vector<8x128xi32> -> vector<8x128xbf16>
    %23 = smalti.concatenate %22, %22 axis 0 : vector<8x128xbf16>, vector<8x128xbf16> -> vector<16x128xbf16>
    %24 = smalti.bitcast %23 : vector<16x128xbf16> -> vector<8x128xf32>
    %25 = vector.shape_cast %24 : vector<8x128xf32> to vector<2x4x128xf32>
    %cst = arith.constant dense<0.000000e+00> : vector<2x4x4xf32>
    %26 = smalti.matmul %25, %25, %cst contract [2] x [2] batch [0] x [0] precision high {fuse_transposed_lhs} : vector<2x4x128xf32>, vector<2x4x128xf32> -> vector<2x4x4xf32>
    %27 = smalti.arg_reduce min %26 axis 2 : vector<2x4x4xf32> -> vector<2x4xi32>
    %28 = vector.extract %27[1, 2] : i32 from vector<2x4xi32>
    smalti.trace_stop
    %29 = vector.transpose %24, [1, 0] : vector<8x128xf32> to vector<128x8xf32>
    %30 = vector.extract %29[0, 0] : f32 from vector<128x8xf32>
    %31 = math.log2 %24 : vector<8x128xf32>
    %32 = math.isfinite %31 : vector<8x128xf32>
    %33 = smalti.load %near[%c0_i32, %c0_i32] strides [0, 1] mask %32 : !smalti.ref<8x128xf32, vmem> -> vector<8x128xf32>
    smalti.store %33, %out[%c0_i32, %c0_i32] mask %32 : vector<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
    %34 = smalti.load %near[%j, %c0_i32] strides [2, 1] : !smalti.ref<8x128xf32, vmem> -> vector<4x128xf32>
    smalti.store %34, %out[%c0_i32, %c0_i32] strides [2, 1] : vector<4x128xf32> -> !smalti.ref<8x128xf32, vmem>
    scf.for %arg0 = %c0_i32 to %0 step %28  : i32 {
      smalti.store %arg0, %tables_0[%j] : i32 -> !smalti.ref<4xi32, smem>
    } {smalti.unroll = 2 : i64}
    smalti.print "{{{}}} {u}1 {}", %28, %j, %30 : i32, i32, f32
    smalti.trace_value "best", %28 : i32
    smalti.delay %28
    smalti.power_state 1
  }
}
