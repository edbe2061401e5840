// Forms that neither the frozen modules nor the exporter have.
// RUN: smalti-opt --split-input-file --import-mosaic %s | FileCheck %s

// Indices become i32, and the load that JAX puts before each store goes.
// CHECK-LABEL: smalti.kernel @k(%i: arbitrary 2)
// CHECK:      %refs_0 = smalti.scratch "refs[0]"
// CHECK-NEXT: arith.trunci
// CHECK-NEXT: %[[M:.*]] = arith.extsi
// CHECK-NEXT: %[[V:.*]] = smalti.load %refs_0[%[[M]]]
// CHECK-NEXT: smalti.store %[[V]], %refs_0[%c1_i32]
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
  ^bb0(%i: i32, %r: memref<4xi32, #tpu.memory_space<smem>> loc("refs[0]")):
    %n = "stable_mosaic.arith.constant"() {value = 1 : index} : () -> index
    %old = "stable_mosaic.memref.load"(%r, %n) : (memref<4xi32, #tpu.memory_space<smem>>, index) -> i32
    %narrow = "stable_mosaic.arith.trunci"(%i) : (i32) -> i16
    %m = "stable_mosaic.arith.index_cast"(%narrow) : (i16) -> index
    %v = "stable_mosaic.memref.load"(%r, %m) : (memref<4xi32, #tpu.memory_space<smem>>, index) -> i32
    "stable_mosaic.memref.store"(%v, %r, %n) : (i32, memref<4xi32, #tpu.memory_space<smem>>, index) -> ()
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k", iteration_bounds = array<i64: 2>, scratch_operands = 1} : () -> ()
}

// -----

// An array that the call pins in VMEM is resident, unless it has a window. Version 8 is read too.
// CHECK-LABEL: smalti.kernel @k(%i: arbitrary 2) attributes {hints = {needs_layout_passes = false}}
// CHECK:      %whole = smalti.input {resident} : {{.*}}>{{$}}
// CHECK-NEXT: %part = smalti.input in vmem : {{.*}} at {
// CHECK:      %out = smalti.output {resident} : {{.*}}>{{$}}
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}],
// call:  "operands": ["8x128xf32 vmem", "16x128xf32 vmem"], "results": ["8x128xf32"],
// call:  "config": {"custom_call_config": {"output_memory_space_colors": [{"color": 1}]}}}
module attributes {stable_mosaic.version = 8} {
  "stable_mosaic.func.func"() ({
  ^bb0(%i: i32,
       %whole: memref<8x128xf32, #tpu.memory_space<vmem>> loc("whole"),
       %part: memref<8x128xf32, #tpu.memory_space<vmem>> loc("part"),
       %out: memref<8x128xf32, #tpu.memory_space<vmem>> loc("out")):
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k", iteration_bounds = array<i64: 2>,
      window_params = [{transform_indices = affine_map<(d) -> (0, 0)>}, {transform_indices = @zeros},
                       {transform_indices = @zeros}]} : () -> ()
  "stable_mosaic.func.func"() ({
  ^bb0(%i: i32):
    %0 = "stable_mosaic.arith.constant"() {value = 0 : i32} : () -> i32
    "stable_mosaic.func.return"(%0, %0) : (i32, i32) -> ()
  }) {sym_name = "zeros"} : () -> ()
}

// -----

// Text stays text.
// CHECK-LABEL: smalti.kernel @k()
// CHECK{LITERAL}: smalti.print "{{a}} costs $0"
// CHECK-NEXT: smalti.print "$5 {u}0 {}"
// CHECK:      %[[FINITE:.*]] = math.isfinite
// CHECK-NEXT: %[[WEIRD:.*]] = arith.xori %[[FINITE]], %true
// CHECK-NEXT: smalti.assert %[[WEIRD]], "finite"
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %i = "stable_mosaic.tpu.device_id"() : () -> i32
    "stable_mosaic.tpu.log"(%i) {tag = "{a} costs $0"} : (i32) -> ()
    "stable_mosaic.tpu.log"(%i, %i) {formatted = true, tag = "$5 $u00 $1"} : (i32, i32) -> ()
    %f = "stable_mosaic.arith.sitofp"(%i) : (i32) -> f32
    %w = "stable_mosaic.tpu.weird"(%f) : (f32) -> i1
    "stable_mosaic.cf.assert"(%w) {msg = "finite"} : (i1) -> ()
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}
