// The sample of format version 1 has every op and attribute of the dialect.
// DEFINE: %{sample} = %S/../dialect/version_1.mlir
// RUN: smalti-opt --export-mosaic %{sample} | FileCheck %s --check-prefixes=CHECK,V20
// RUN: smalti-opt --export-mosaic --mosaic-version=15 %{sample} | FileCheck %s --check-prefixes=CHECK,OLD,V15
// RUN: smalti-opt --export-mosaic --mosaic-version=11 %{sample} | FileCheck %s --check-prefixes=CHECK,OLD,V11

// Nothing is lost on the way there and back.
// RUN: smalti-opt --smalti-optimize %{sample} > %t.expected
// RUN: smalti-opt --export-mosaic --mlir-print-debuginfo %{sample} | smalti-opt --import-mosaic --smalti-optimize | diff - %t.expected

// At each version, one trip reaches a kernel that further trips leave alone.
// DEFINE: %{version} =
// DEFINE: %{opt} = smalti-opt --mlir-print-debuginfo
// DEFINE: %{trip} = %{opt} --export-mosaic --mosaic-version=%{version} | %{opt} --import-mosaic
// DEFINE: %{stable} = cat %{sample} | %{trip} > %t && cat %t | %{trip} | diff - %t
// REDEFINE: %{version} = 11
// RUN: %{stable}
// REDEFINE: %{version} = 13
// RUN: %{stable}
// REDEFINE: %{version} = 14
// RUN: %{stable}
// REDEFINE: %{version} = 19
// RUN: %{stable}
// REDEFINE: %{version} = 20
// RUN: %{stable}
// REDEFINE: %{version} = 22
// RUN: %{stable}
// REDEFINE: %{version} = 23
// RUN: %{stable}

// RUN: not smalti-opt --export-mosaic --mosaic-version=24 %{sample} 2>&1 | FileCheck %s --check-prefix=VERSION
// VERSION: error: Smalti writes Mosaic versions 11 to 23, not 24
// RUN: not smalti-opt --export-mosaic %s 2>&1 | FileCheck %s --check-prefix=HINT
// HINT: export.mlir:[[@LINE+1]]:1: error: the TPU compiler has no hint "fast" = true
smalti.kernel @misspelt() attributes {hints = {fast = true}} {}

// The call, as JAX's tpu_custom_call.py would write it.
// CHECK:      "aliases":{{\[\[}}2,0]]
// CHECK-SAME: "custom_call_config":{"allow_input_fusion":[true,false],"collective_id":3,
// CHECK-SAME: "cost_estimate":{"flops":8},"disable_bounds_checks":true,"disable_semaphore_checks":true,
// CHECK-SAME: "has_communication":true,"input_memory_space_colors":[{"color":0,"operand_index":1},
// CHECK-SAME: {"color":0,"operand_index":3},{"color":1,"operand_index":4}],
// CHECK-SAME: "internal_scratch_in_bytes":64,"needs_layout_passes":true,
// CHECK-SAME: "output_memory_space_colors":[{"color":2,"shape_index":[1]}],"serialization_format":1,
// CHECK-SAME: "shape_invariant_numerics":false,"skip_device_barrier":true},
// CHECK-SAME: "flag_configs":[{"flag_type":"A","value":{"boolean_value":true}},
// CHECK-SAME: {"flag_type":"B","value":{"integer_value":2}},{"flag_type":"C","value":{"double_value":2}}],
// CHECK-SAME: "scoped_memory_configs":[{"memory_space":1,"offset":0,"size":4294967296}]
// CHECK-SAME: "operands":["i32","4xi32 hbm","32x128xf32","8x128xf32 hbm","8x128xf32 vmem"],
// CHECK-SAME: "results":["32x128xf32","i32 semaphore"],"side_effects":"dataflow"

// Later versions add a subcore to each address.
// V11: tpu.sem_signal{{.*}}array<i32: 1, 1, 1, 1>
// V15: tpu.sem_signal{{.*}}array<i32: 1, 1, 1, 1, 0>
// V11: tpu.enqueue_dma{{.*}}array<i32: 1, 0, 1, 1, 0, 0>, priority = 1 : i32
// V15: tpu.enqueue_dma{{.*}}array<i32: 1, 0, 1, 1, 0, 0, 0>, priority = 1 : i32
// V20: tpu.enqueue_dma{{.*}}array<i32: 1, 0, 1, 1, 0, 0, 0>, priority = 1 : i32

// CHECK:    tpu.enqueue_dma"(%[[SOURCE:[a-z0-9]+]], %[[SENT:[a-z0-9]+]], %[[TARGET:[a-z0-9]+]],
// V20-NEXT: tpu.wait_dma"(%[[SOURCE]], %[[SENT]], %[[TARGET]], {{.*}}wait_target = false
// OLD:      tpu.wait_dma2"(%[[SENT]], %[[TARGET]], %[[SOURCE]], %[[ZERO:[a-z0-9]+]], %[[ZERO]])

// CHECK: tpu.dynamic_rotate{{.*}}{dimension = 1 : si32, stride = 2 : si32, stride_dimension = 0 : si32}
// CHECK: tpu.reciprocal{{.*}}{approx = true, full_range = false}
// V20:   tpu.logistic
// OLD:   arith.negf

// CHECK:    tpu.matmul{{.*}}#tpu.dot_dimension_numbers<[2], [2], [1], [1], [0, 0, 0, 1, 1, 1], [0], [0]>
// V11-SAME: precision = #tpu.contract_precision<bf16x3>}
// V15-SAME: precision = #tpu.contract_precision<bf16x3>, transpose_lhs_hint = true}
// V20:      tpu.reduce_index{{.*}}arg_min{{.*}} -> vector<2x4x1xi32>
// OLD:      tpu.reduce_index{{.*}}arg_min{{.*}} -> vector<2x4xi32>
// V20:      math.log2
// OLD:      arith.constant{{.*}}dense<1.44269502>
// CHECK:    tpu.weird
// CHECK:    tpu.strided_load{{.*}}strides = array<i32: 0, 1>
// CHECK:    tpu.strided_store{{.*}}strides = array<i32: 2, 1>
// CHECK:    {tpu.late_unroll = 2 : i32}
// CHECK:    tpu.log"{{.*}}{formatted = true, tag = "{$s0} $u11 $f2"}
// CHECK:    #tpu.pipeline_mode<double_buffered>{{.*}}#tpu.element_window<[8, 0], [16, 0]>}, {},
// CHECK-SAME: #tpu.revisit_mode<any>
