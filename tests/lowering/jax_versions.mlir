// Each JAX's modules for frozen/kernels.py give the same kernels, with the author's true lines.
// DEFINE: %{opt} = smalti-opt --split-input-file --mlir-print-debuginfo
// DEFINE: %{jax} =
// DEFINE: %{version} =
// DEFINE: %{import} = %{opt} --import-mosaic %S/frozen/jax_%{jax}.mlir > %t \
// DEFINE:   && %{opt} --mlir-print-local-scope %t | FileCheck %s
// DEFINE: %{round_trip} = %{opt} --export-mosaic --mosaic-version=%{version} %t \
// DEFINE:   | %{opt} --import-mosaic | diff - %t

// REDEFINE: %{jax} = 0_10_2
// REDEFINE: %{version} = 11
// RUN: %{import}
// RUN: %{round_trip}

// REDEFINE: %{jax} = 0_11_0
// REDEFINE: %{version} = 15
// RUN: %{import}
// RUN: %{round_trip}

// REDEFINE: %{jax} = 0_12_1
// REDEFINE: %{version} = 20
// RUN: %{import} --check-prefixes=CHECK,NEWEST
// RUN: %{round_trip}

// REDEFINE: %{jax} = 0_12_2
// REDEFINE: %{version} = 22
// RUN: %{import} --check-prefixes=CHECK,NEWEST
// RUN: %{round_trip}

// All four loads come from one cached lowering, which carries the first one's line.
// CHECK-LABEL: smalti.kernel @lines() {
// NEWEST:      %x_ref = smalti.input
// CHECK:       smalti.load {{.*}} loc(callsite("kernels.py":12:12 to :20 at "kernels.py":21:13 to :24))
// CHECK-NEXT:  smalti.load {{.*}} loc(callsite("kernels.py":12:12 to :20 at "kernels.py":22:14 to :25))
// CHECK-NEXT:  smalti.load {{.*}} loc("kernels.py":23:13 to :23)
// CHECK-NEXT:  smalti.load {{.*}} loc({{(callsite\()?}}"kernels.py":17:12 to :20{{( at "kernels.py":24:14 to :32\))?}})
// CHECK-NEXT:  arith.mulf {{.*}} loc("kernels.py":25:18 to :32)
// CHECK-NEXT:  smalti.store {{.*}} loc("kernels.py":25:5 to :15)
// CHECK-NEXT:  arith.mulf {{.*}} loc("kernels.py":26:18 to :32)
// CHECK-NEXT:  smalti.store {{.*}} loc("kernels.py":26:5 to :15)
// CHECK-NEXT:  } loc("site.py":1:1)

// CHECK-LABEL: smalti.kernel @windows(%i: parallel ?) attributes {vmem_limit_bytes = 1048576 : i64}
// CHECK:       %[[TABLE:.*]] = smalti.prefetch : !smalti.ref<8xi32, smem>
// CHECK-NEXT:  smalti.input : tensor<32x128xf32> -> !smalti.ref<8x128xf32, vmem> at {
// CHECK-NEXT:    %[[ROW:.*]] = smalti.load %[[TABLE]][%i] {{.*}} loc("kernels.py":42:60 to :68)
// CHECK-NEXT:    smalti.yield %[[ROW]], %c0_i32
// CHECK:       smalti.output : tensor<32x1xi32> -> !smalti.ref<8x1xi32, vmem> at {
// CHECK-NEXT:    smalti.yield %i, %c0_i32
// CHECK:       smalti.scratch : !smalti.ref<8x8xf32, vmem>
// CHECK:       smalti.matmul {{.*}} contract [1] x [1] :
// CHECK:       smalti.arg_reduce max {{.*}} axis 1 : vector<8x8xf32> -> vector<8xi32>
// CHECK-NEXT:  vector.shape_cast {{.*}} to vector<8x1xi32>
// CHECK-NEXT:  smalti.grid_size 0

// CHECK-LABEL: smalti.kernel @send() attributes {has_communication}
// CHECK:       %[[X:.*]] = smalti.input : tensor<8x128xf32> -> !smalti.ref<8x128xf32, any>
// CHECK-NEXT:  %[[O:.*]] = smalti.output {aliases = 0 : i64}
// CHECK-NEXT:  %[[SENT:.*]] = smalti.scratch : !smalti.ref<dma_semaphore>
// CHECK-NEXT:  %[[RECEIVED:.*]] = smalti.scratch
// CHECK-NEXT:  smalti.dma_wait source(%[[X]] {{.*}} target(%[[O]] {{.*}} %[[RECEIVED]] {{.*}}) on target loc("kernels.py":52:5
// CHECK-NEXT:  smalti.dma_start source(%[[X]] {{.*}} %[[SENT]] {{.*}} target(%[[O]] {{.*}} %[[RECEIVED]] {{.*}}) device %c1_i32 loc("kernels.py":55:5
// CHECK-NEXT:  smalti.dma_wait source(%[[X]] {{.*}} %[[SENT]] {{.*}} target(%[[O]] {{.*}} on source loc("kernels.py":56:5
// CHECK-NEXT:  smalti.dma_wait source(%[[X]] {{.*}} target(%[[O]] {{.*}} %[[RECEIVED]] {{.*}}) device %c1_i32 on target loc("kernels.py":57:5

// CHECK-LABEL: smalti.kernel @mesh(%i: {{(core_)?}}parallel 1)
// CHECK:       smalti.scope
// CHECK-NEXT:    smalti.alloc : !smalti.ref<dma_semaphore>
// CHECK-NEXT:    smalti.dma_start {{.*}} loc("kernels.py":70:9 to :38)

// Older JAX gives no line for an op inside jax.numpy.
// CHECK-LABEL: smalti.kernel @library()
// CHECK:       arith.mulf {{.*}} loc(callsite("kernels.py":76:32 to :37 at "kernels.py":80:12 to :29))
// NEWEST-NEXT: arith.select {{.*}} loc(callsite("kernels.py":76:12 to :38 at "kernels.py":80:12 to :29))
// CHECK:       arith.mulf {{.*}} loc(callsite("kernels.py":76:32 to :37 at "kernels.py":81:18 to :29))
// NEWEST-NEXT: arith.select {{.*}} loc(callsite("kernels.py":76:12 to :38 at "kernels.py":81:18 to :29))
