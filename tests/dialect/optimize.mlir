// RUN: smalti-opt --split-input-file --smalti-optimize %s | FileCheck %s
// RUN: smalti-opt --split-input-file --smalti-optimize --mlir-print-debuginfo \
// RUN:   --mlir-print-local-scope %s | FileCheck %s --check-prefix=LOC
// RUN: %python %S/random_folds.py > %t
// RUN: smalti-opt --smalti-optimize %t | FileCheck %t

// CHECK-LABEL: @identities
// CHECK:      %[[SIZE:.*]] = smalti.grid_size 1
// CHECK-NEXT: %[[LESS:.*]] = arith.cmpi slt, %i, %j
// CHECK-NEXT: smalti.print "", %i, %c4_i32, %[[SIZE]], %[[LESS]], %c-1_i32, %c255_i32
smalti.kernel @identities(%i: arbitrary 4, %j: arbitrary ?) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %byte = arith.constant -1 : i8
  %true = arith.constant true
  %a = arith.addi %c0, %i : i32
  %b = arith.divsi %a, %c1 : i32
  %c = arith.select %true, %b, %j : i32
  %static = smalti.grid_size 0
  %dynamic = smalti.grid_size 1
  %less = arith.cmpi slt, %i, %j : i32
  %wide = arith.extui %less : i1 to i32
  %again = arith.cmpi ne, %wide, %c0 : i32
  %signed = arith.extsi %byte : i8 to i32
  %unsigned = arith.extui %byte : i8 to i32
  smalti.print "", %c, %static, %dynamic, %again, %signed, %unsigned : i32, i32, i32, i1, i32, i32
}

// -----

// A TPU flushes subnormals and saturates, and x * 0 is undefined if x is.
// CHECK-LABEL: @not_folded
// CHECK: arith.mulf
// CHECK: arith.fptosi
// CHECK: arith.muli
// CHECK: arith.subi
smalti.kernel @not_folded(%i: arbitrary 4) {
  %c0 = arith.constant 0 : i32
  %one = arith.constant 1.0 : f32
  %tiny = arith.constant 1.0e-40 : f32
  %huge = arith.constant 1.0e20 : f32
  %a = arith.mulf %tiny, %one : f32
  %b = arith.fptosi %huge : f32 to i32
  %c = arith.muli %i, %c0 : i32
  %d = arith.subi %c0, %i : i32
  smalti.print "", %a, %b, %c, %d : f32, i32, i32, i32
}

// -----

// CHECK-LABEL: @shapes
// CHECK:      %[[TWOS:.*]] = arith.constant dense<2.000000e+00> : vector<8x8xf32>
// CHECK:      %[[X:.*]] = smalti.load %r[
// CHECK-NEXT: %[[T:.*]] = vector.transpose %[[X]]
// CHECK-NEXT: arith.addf %[[T]], %[[TWOS]]
!ref = !smalti.ref<8x8xf32, vmem>
smalti.kernel @shapes() {
  %r = smalti.scratch : !ref
  %c0 = arith.constant 0 : i32
  %two = arith.constant 2.0 : f32
  %twos = vector.broadcast %two : f32 to vector<8x8xf32>
  %all = smalti.slice %r[%c0, %c0] : !ref -> !ref
  %x = smalti.load %all[%c0, %c0] : !ref -> vector<8x8xf32>
  %flat = vector.shape_cast %x : vector<8x8xf32> to vector<64xf32>
  %back = vector.shape_cast %flat : vector<64xf32> to vector<8x8xf32>
  %t = vector.transpose %back, [1, 0] : vector<8x8xf32> to vector<8x8xf32>
  %sum = arith.addf %t, %twos : vector<8x8xf32>
  smalti.store %sum, %r[%c0, %c0] : vector<8x8xf32> -> !ref
}

// -----

// Computations merge. What reads memory or has state does not, and keeps its own line.
// CHECK-LABEL: @merging
// CHECK-COUNT-1: arith.muli
// CHECK-NOT:     arith.muli
// CHECK-COUNT-2: smalti.load
// CHECK-NOT:     smalti.load
// CHECK-COUNT-2: smalti.semaphore_read
// CHECK-COUNT-2: smalti.prng_bits
// LOC: smalti.load {{.*}} loc("k.py":1:1)
// LOC: smalti.load {{.*}} loc("k.py":2:1)
// LOC: smalti.store {{.*}} loc("k.py":4:1)
!ref = !smalti.ref<16xi32, smem>
smalti.kernel @merging(%i: arbitrary 4) {
  %r = smalti.scratch : !ref
  %s = smalti.scratch : !smalti.ref<semaphore>
  %a = arith.muli %i, %i : i32
  %b = arith.muli %i, %i : i32
  %x = smalti.load %r[%a] : !ref -> i32 loc("k.py":1:1)
  %y = smalti.load %r[%b] : !ref -> i32 loc("k.py":2:1)
  %dead = smalti.load %r[%b] : !ref -> i32 loc("k.py":3:1)
  smalti.store %x, %r[%y] : i32 -> !ref loc("k.py":4:1)
  %m = smalti.semaphore_read %s : !smalti.ref<semaphore>
  %n = smalti.semaphore_read %s : !smalti.ref<semaphore>
  %p = smalti.prng_bits : vector<8x128xi32>
  %q = smalti.prng_bits : vector<8x128xi32>
}

// -----

// CHECK-LABEL: @branches
// CHECK:      smalti.print "taken", %i
// CHECK-NEXT: scf.if %true
// CHECK-NEXT:   smalti.alloc
// CHECK:      smalti.print "after", %i, %i
// CHECK-NEXT: }
smalti.kernel @branches(%i: arbitrary 4) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %true = arith.constant true
  %false = arith.constant false
  %x = scf.if %false -> i32 {
    smalti.print "skipped"
    scf.yield %c0 : i32
  } else {
    %same = arith.muli %i, %c1 : i32
    smalti.print "taken", %same : i32
    scf.yield %same : i32
  }
  scf.if %true {
    %short_lived = smalti.alloc : !smalti.ref<i32, smem>
    smalti.store %i, %short_lived[] : i32 -> !smalti.ref<i32, smem>
  }
  %y = scf.for %n = %c1 to %c0 step %c1 iter_args(%carried = %i) -> i32 : i32 {
    smalti.print "never"
    scf.yield %n : i32
  }
  smalti.print "after", %x, %y : i32, i32
  %unknown = arith.cmpi eq, %i, %c0 : i32
  scf.if %unknown {
    %unused = smalti.alloc : !smalti.ref<i32, smem>
  }
}

// -----

// The loop may not run, so only what can cause no finding leaves it.
// CHECK-LABEL: @guarded
// CHECK:      arith.muli
// CHECK-NEXT: scf.for
// CHECK-NEXT:   arith.divsi
// CHECK-NEXT:   arith.remui
// CHECK-NEXT:   smalti.assume_multiple
// CHECK-NEXT:   smalti.slice
// CHECK-NEXT:   smalti.load
// CHECK-NEXT:   math.sqrt
!ref = !smalti.ref<16xf32, smem>
smalti.kernel @guarded(%i: arbitrary 4) {
  %r = smalti.scratch : !ref
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %outside = smalti.load %r[%c0] : !ref -> f32
  scf.for %n = %c0 to %i step %c1 : i32 {
    %square = arith.muli %i, %i : i32
    %a = arith.divsi %square, %i : i32
    %b = arith.remui %square, %i : i32
    %c = smalti.assume_multiple %i, 2 : i32
    %view = smalti.slice %r[%i] : !ref -> !smalti.ref<1xf32, smem>
    %d = smalti.load %view[%c0] : !smalti.ref<1xf32, smem> -> f32
    %e = math.sqrt %outside : f32
    smalti.print "", %a, %b, %c, %d, %e : i32, i32, i32, f32, f32
  }
}

// -----

// CHECK-LABEL: @surely_runs
// CHECK:      arith.divsi
// CHECK-NEXT: scf.for
// CHECK-NEXT:   smalti.load
// CHECK-NEXT:   smalti.assume_multiple
// CHECK-NEXT:   arith.cmpi
// CHECK-NEXT:   scf.if
// CHECK-NEXT:     arith.remsi
!ref = !smalti.ref<16xi32, smem>
smalti.kernel @surely_runs(%i: arbitrary 4) {
  %r = smalti.scratch : !ref
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  scf.for %n = %c0 to %c8 step %c1 : i32 {
    %a = arith.divsi %c8, %i : i32
    %b = smalti.load %r[%c0] : !ref -> i32
    %c = smalti.assume_multiple %i, 2 : i32
    %late = arith.cmpi sgt, %n, %b : i32
    scf.if %late {
      %d = arith.remsi %c8, %i : i32
      smalti.print "", %a, %c, %d : i32, i32, i32
    }
  }
}

// -----

// Declarations stay though unused, and so does a loop that may never end.
// CHECK-LABEL: @kept
// CHECK: smalti.input
// CHECK: smalti.scratch
// CHECK: scf.while
smalti.kernel @kept(%i: arbitrary 4) {
  %x = smalti.input : tensor<8xf32> -> !smalti.ref<8xf32, hbm>
  %s = smalti.scratch : !smalti.ref<8xf32, vmem>
  %forever = arith.cmpi eq, %i, %i : i32
  scf.while : () -> () {
    scf.condition(%forever)
  } do {
    scf.yield
  }
}

// -----

// Export leaves a vector in its loop.
// RUN: smalti-opt --split-input-file --smalti-optimize --export-mosaic %s \
// RUN:   | FileCheck %s --check-prefix=EXPORT
// CHECK-LABEL: @invariant_vector
// CHECK:      smalti.iota
// CHECK-NEXT: scf.for
// EXPORT-LABEL: "name":"invariant_vector"
// EXPORT:       scf.for
// EXPORT:       iota
!ref = !smalti.ref<8x128xi32, vmem>
smalti.kernel @invariant_vector() {
  %r = smalti.scratch : !ref
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c8 = arith.constant 8 : i32
  scf.for %n = %c0 to %c8 step %c1 : i32 {
    %x = smalti.iota axis 1 : vector<1x128xi32>
    smalti.store %x, %r[%n, %c0] : vector<1x128xi32> -> !ref
  }
}
