// What the importer does not know is an error that names it, at its Python line or the call site.
// RUN: not smalti-opt --split-input-file --import-mosaic %s 2>&1 | FileCheck %s

// An op.
// CHECK: k.py:7:5: error: Smalti does not support Mosaic's tpu.novel
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.tpu.novel"() : () -> () loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An op's attribute.
// CHECK: k.py:7:5: error: Smalti does not support `novel` = true on Mosaic's tpu.delay
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %i = "stable_mosaic.tpu.device_id"() : () -> i32
    "stable_mosaic.tpu.delay"(%i) {novel = true} : (i32) -> () loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An upstream op's attribute.
// CHECK: k.py:7:5: error: Smalti does not support `novel` = unit on Mosaic's arith.addi
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %i = "stable_mosaic.tpu.device_id"() : () -> i32
    %0 = "stable_mosaic.arith.addi"(%i, %i) {novel} : (i32, i32) -> i32 loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An attribute of the wrong kind.
// CHECK: k.py:7:5: error: in Mosaic's arith.cmpi, attribute 'predicate' failed to satisfy constraint
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %i = "stable_mosaic.tpu.device_id"() : () -> i32
    %0 = "stable_mosaic.arith.cmpi"(%i, %i) {predicate = "eq"} : (i32, i32) -> i1 loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An attribute's value.
// CHECK: k.py:7:5: error: Smalti does not support `dimensions` = array<i32: 0, 1> on Mosaic's tpu.iota
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %0 = "stable_mosaic.tpu.iota"() {dimensions = array<i32: 0, 1>} : () -> vector<8x128xi32> loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A type, even of a dead op.
// CHECK: k.py:7:5: error: 'arith.constant' op uses the type 'f64', which is not supported
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %0 = "stable_mosaic.arith.constant"() {value = 0.0 : f64} : () -> f64 loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A memory space.
// CHECK: k.py:7:5: error: Smalti does not support 'memref<8xf32, #tpu.memory_space<novel>>'
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %0 = "stable_mosaic.memref.alloca"() : () -> memref<8xf32, #tpu.memory_space<novel>> loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An index.
// CHECK: k.py:7:5: error: the index 4294967296 does not fit in 32 bits
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %0 = "stable_mosaic.arith.constant"() {value = 4294967296 : index} : () -> index loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// Segments that do not add up.
// CHECK: k.py:7:5: error: Mosaic's tpu.sem_signal is malformed
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %i = "stable_mosaic.tpu.device_id"() : () -> i32
    "stable_mosaic.tpu.sem_signal"(%i) {operandSegmentSizes = array<i32: 2, -1>} : (i32) -> () loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A value that is used before it is made.
// CHECK: k.py:7:5: error: Mosaic's arith.addi is malformed
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    %0 = "stable_mosaic.arith.addi"(%0, %0) : (i32, i32) -> i32 loc("k.py":7:4)
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A version.
// CHECK: site.py:1:1: error: this JAX writes Mosaic version 24, and Smalti reads versions 8 to 23
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 24} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A kernel's attribute.
// CHECK: site.py:1:1: error: Smalti does not support `novel` = 1 : i64 on Mosaic's kernel function
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k", novel = 1} : () -> ()
}

// -----

// A window's attribute.
// CHECK: site.py:1:1: error: Smalti does not support `novel` = 1 : i64 on Mosaic's window
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}],
// call:  "operands": ["8x128xf32"]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
  ^bb0(%x: memref<8x128xf32, #tpu.memory_space<vmem>>):
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k", window_params = [{novel = 1}]} : () -> ()
}

// -----

// A key of the config.
// CHECK: site.py:1:1: error: Smalti does not support `novel` = true in the kernel's configuration
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}],
// call:  "config": {"custom_call_config": {"novel": true}}}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A color of an operand that is not there.
// CHECK: site.py:1:1: error: Smalti does not support `input_memory_space_colors`
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}],
// call:  "config": {"custom_call_config": {"input_memory_space_colors": [{"operand_index": 0, "color": 1}]}}}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// A kind of core that is unknown.
// CHECK: site.py:1:1: error: Smalti does not support `tpu.core_type`
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k", tpu.core_type = #tpu.core_type<sc_other_subcore>} : () -> ()
}

// -----

// A call with too few arrays.
// CHECK: site.py:1:1: error: the Mosaic module takes 1 arrays, of which it prefetches 0, and 0 grid sizes; but the call has 0 operands and 0 results
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
  ^bb0(%x: memref<8x128xf32, #tpu.memory_space<vmem>>):
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An array's type.
// CHECK: site.py:1:1: error: Smalti does not support arrays of c64
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}],
// call:  "operands": ["8x128xc64"]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
  ^bb0(%x: memref<8x128xf32, #tpu.memory_space<vmem>>):
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// An alias.
// CHECK: site.py:1:1: error: result 0 cannot alias operand 5
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}],
// call:  "results": ["8x128xf32"], "aliases": [[5, 0]]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
  ^bb0(%x: memref<8x128xf32, #tpu.memory_space<vmem>>):
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}

// -----

// Broken text.
// CHECK: site.py:1:1: error: the Mosaic module cannot be read: expected
// call: {"site": [{"file": "site.py", "line": 1, "column": 1}]}
module attributes {stable_mosaic.version = 20} {
  "stable_mosaic.func.func"() ({
    "stable_mosaic.tpu.delay"(
    "stable_mosaic.func.return"() : () -> ()
  }) {sym_name = "k"} : () -> ()
}
