// RUN: smalti-opt --split-input-file --verify-diagnostics %s

smalti.kernel @other_op(%i: arbitrary 4) {
  %f = arith.constant 0.0 : f32
  // expected-error @below {{'math.cbrt' op is not supported in a kernel (C3)}}
  %r = math.cbrt %f : f32
}

// -----

smalti.kernel @wide_integer(%i: arbitrary 4) {
  // expected-error @below {{uses the type 'i64', which is not supported (C3)}}
  %r = arith.extsi %i : i32 to i64
}

// -----

smalti.kernel @index(%i: arbitrary 4) {
  // expected-error @below {{uses the type 'index'}}
  %r = arith.constant 0 : index
}

// -----

smalti.kernel @rank_zero(%i: arbitrary 4) {
  %f = arith.constant 0.0 : f32
  // expected-error @below {{uses the type 'vector<f32>'}}
  %r = vector.broadcast %f : f32 to vector<f32>
}

// -----

smalti.kernel @huge_vector(%i: arbitrary 4) {
  %f = arith.constant 0.0 : f32
  // expected-error @below {{the shape has more than 268435456 elements}}
  %r = vector.broadcast %f : f32 to vector<65536x65536xf32>
}

// -----

smalti.kernel @misspelt_hint(%i: arbitrary 4) {
  // expected-error @below {{has the unknown attribute "unroll" (C3)}}
  scf.for %n = %i to %i step %i : i32 {} {unroll = 2}
}

// -----

smalti.kernel @unroll_by_zero(%i: arbitrary 4) {
  // expected-error @below {{needs a positive integer for "smalti.unroll"}}
  scf.for %n = %i to %i step %i : i32 {} {smalti.unroll = 0}
}

// -----

smalti.kernel @unsigned_loop(%i: arbitrary 4) {
  // expected-error @below {{is supported only with signed i32 bounds (C3)}}
  scf.for unsigned %n = %i to %i step %i : i32 {}
}

// -----

smalti.kernel @fastmath(%i: arbitrary 4) {
  %f = arith.constant 0.0 : f32
  // expected-error @below {{is supported only with no fastmath flags (C3)}}
  %r = arith.addf %f, %f fastmath<fast> : f32
}

// -----

smalti.kernel @overflow(%i: arbitrary 4) {
  // expected-error @below {{is supported only with no overflow flags (C3)}}
  %r = arith.addi %i, %i overflow<nsw> : i32
}

// -----

smalti.kernel @exact(%i: arbitrary 4) {
  // expected-error @below {{is supported only with no `exact` flag (C3)}}
  %r = arith.divsi %i, %i exact : i32
}

// -----

smalti.kernel @rounding(%i: arbitrary 4) {
  %f = arith.constant 0.0 : f32
  // expected-error @below {{is supported only with no rounding mode (C3)}}
  %r = arith.truncf %f downward : f32 to bf16
}

// -----

smalti.kernel @unordered(%i: arbitrary 4) {
  %f = arith.constant 0.0 : f32
  // expected-error @below {{is supported only with oeq, une, olt, ole, ogt or oge (C3)}}
  %r = arith.cmpf ult, %f, %f : f32
}

// -----

!x = vector<8x128xf32>
smalti.kernel @sparse_constant(%i: arbitrary 4) {
  // expected-error @below {{is supported only with a number or dense elements (C3)}}
  %r = arith.constant sparse<[[0, 0]], [1.0]> : !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @poison_position(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{is supported only with a constant position inside its source (C3)}}
  %r = vector.extract %x[-1, 0] : f32 from !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @partial_slice(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{is supported only with an offset for each axis (C3)}}
  %r = vector.extract_strided_slice %x {offsets = [0], sizes = [4], strides = [1]}
      : !x to vector<4x128xf32>
}

// -----

!x = vector<8x128xf32>
smalti.kernel @reduce_missing_axis(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{is supported only with distinct axes of its source (C3)}}
  %r = vector.multi_reduction <add>, %x, %x [2] : !x to !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @reduce_kind(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %f = arith.constant 0.0 : f32
  // expected-error @below {{is supported only with add, maximumf or minimumf of floats}}
  %r = vector.multi_reduction <maxsi>, %x, %f [0, 1] : !x to f32
}
