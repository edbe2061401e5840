// RUN: smalti-opt --split-input-file --verify-diagnostics %s

!x = vector<8x128xf32>
smalti.kernel @matmul_axis(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{has a contracting or batch axis that is repeated or missing (C1)}}
  %r = smalti.matmul %x, %x, %x contract [2] x [1] : !x, !x -> !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @matmul_axis_twice(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{has a contracting or batch axis that is repeated or missing (C1)}}
  %r = smalti.matmul %x, %x, %x contract [1] x [1] batch [1] x [1] : !x, !x -> !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @matmul_sizes(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{that differ (C2)}}
  %r = smalti.matmul %x, %x, %x : !x, !x -> !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @matmul_result(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{gives the shape [8, 8], not 'vector<8x128xf32>' (C3)}}
  %r = smalti.matmul %x, %x, %x contract [1] x [1] : !x, !x -> !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @matmul_types(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %acc = arith.constant dense<0> : vector<8x8xi32>
  // expected-error @below {{cannot sum products of 'f32' in 'i32' (C4)}}
  %r = smalti.matmul %x, %x, %acc contract [1] x [1] : !x, !x -> vector<8x8xi32>
}

// -----

!w = vector<8x128xi32>
smalti.kernel @iota_axis(%i: arbitrary 4) {
  // expected-error @below {{names axis 2, which 'vector<8x128xi32>' lacks (C1)}}
  %r = smalti.iota axis 2 : !w
}

// -----

!w = vector<8x128xi32>
smalti.kernel @negative_axis(%i: arbitrary 4) {
  // expected-error @below {{attribute 'axis' failed to satisfy constraint: an integer from 0 to 2^31 - 1}}
  %r = smalti.iota axis -1 : !w
}

// -----

!x = vector<8x128xf32>
smalti.kernel @concatenate_axis(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{names axis 2, which 'vector<8x128xf32>' lacks (C1)}}
  %r = smalti.concatenate %x axis 2 : !x -> !x
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @concatenate_types(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %w = arith.constant dense<0> : !w
  // expected-error @below {{cannot make 'vector<8x128xi32>' part of 'vector<16x128xf32>' (C2)}}
  %r = smalti.concatenate %x, %w axis 0 : !x, !w -> vector<16x128xf32>
}

// -----

!x = vector<8x128xf32>
smalti.kernel @concatenate_size(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{joins 16 elements along axis 0, not 8 (C3)}}
  %r = smalti.concatenate %x, %x axis 0 : !x, !x -> !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @bitcast_mask(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{cannot take or give a mask (C1)}}
  %r = smalti.bitcast %x : !x -> vector<256x128xi1>
}

// -----

!x = vector<8x128xf32>
smalti.kernel @bitcast_rows(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{only the rows can change, and they must hold the same bits (C2)}}
  %r = smalti.bitcast %x : !x -> vector<8x128xbf16>
}

// -----

!x = vector<8x128xf32>
smalti.kernel @rotate_axis(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{names axis 2, which 'vector<8x128xf32>' lacks (C1)}}
  %r = smalti.rotate %x by %i axis 2 : !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @rotate_stride(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{needs its stride along another axis}}
  %r = smalti.rotate %x by %i axis 1 stride 1 along 1 : !x
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @gather_axis(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %w = arith.constant dense<0> : !w
  // expected-error @below {{names axis 2, which 'vector<8x128xf32>' lacks (C1)}}
  %r = smalti.gather %x[%w] axis 2 : !x, !w -> !x
}

// -----

!x = vector<8x128xf32>
smalti.kernel @gather_indices(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %n = smalti.iota axis 1 : vector<4x128xi32>
  // expected-error @below {{with 'vector<4x128xi32>' (C2)}}
  %r = smalti.gather %x[%n] axis 1 : !x, vector<4x128xi32> -> !x
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @gather_result(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %w = arith.constant dense<0> : !w
  // expected-error @below {{gives 'vector<8x128xf32>', not 'vector<8x128xi32>' (C3)}}
  %r = smalti.gather %x[%w] axis 1 : !x, !w -> !w
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @arg_reduce_axis(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{names axis 2, which 'vector<8x128xf32>' lacks (C1)}}
  %r = smalti.arg_reduce max %x axis 2 : !x -> !w
}

// -----

!x = vector<8x128xf32>
smalti.kernel @arg_reduce_shape(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{gives the shape [8], not 'vector<8x1xi32>' (C2)}}
  %r = smalti.arg_reduce max %x axis 1 : !x -> vector<8x1xi32>
}

// -----

!x = vector<8x128xf32>
smalti.kernel @arg_reduce_type(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{takes f32 to i32, or bf16 to i16 (C3)}}
  %r = smalti.arg_reduce max %x axis 1 : !x -> vector<8xi8>
}

// -----

!x = vector<8x128xf32>
smalti.kernel @no_exponent(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{needs at least one exponent bit (C1)}}
  %r = smalti.reduce_precision %x exponent 0 mantissa 2 : !x
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @pack_kind(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{cannot pack 'f32' as 'i16' (C1)}}
  %r = smalti.pack %x, %x as i16 : !x, !x -> !w
}

// -----

!w = vector<8x128xi32>
smalti.kernel @pack_count(%i: arbitrary 4) {
  %w = arith.constant dense<0> : !w
  // expected-error @below {{needs 4 sources of one type (C2)}}
  %r = smalti.pack %w, %w as i8 : !w, !w -> !w
}

// -----

!w = vector<8x128xi32>
smalti.kernel @pack_result(%i: arbitrary 4) {
  %w = arith.constant dense<0> : !w
  // expected-error @below {{needs a result with the shape and width of 'vector<8x128xi32>' (C3)}}
  %r = smalti.pack %w, %w as i16 : !w, !w -> vector<8x128xi16>
}

// -----

!w = vector<8x128xi32>
smalti.kernel @unpack_kind(%i: arbitrary 4) {
  %w = arith.constant dense<0> : !w
  // expected-error @below {{cannot pack 'i32' as 'i32' (C1)}}
  %r = smalti.unpack %w[0] as i32 : !w -> !w
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @unpack_index(%i: arbitrary 4) {
  %w = arith.constant dense<0> : !w
  // expected-error @below {{takes value 2 of 2 (C2)}}
  %r = smalti.unpack %w[2] as bf16 : !w -> !x
}

// -----

!w = vector<8x128xi32>
smalti.kernel @unpack_result(%i: arbitrary 4) {
  %w = arith.constant dense<0> : !w
  // expected-error @below {{needs a result with the shape and width of 'vector<8x128xi32>' (C3)}}
  %r = smalti.unpack %w[0] as i8 : !w -> vector<8x128xi16>
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @round_shape(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %w = arith.constant dense<0> : !w
  // expected-error @below {{needs operands with the shape of 'vector<8xbf16>' (C1)}}
  %r = smalti.stochastic_round %x, %w : !x, !w -> vector<8xbf16>
}

// -----

!x = vector<8x128xf32>
!w = vector<8x128xi32>
smalti.kernel @round_type(%i: arbitrary 4) {
  %x = arith.constant dense<0.0> : !x
  %w = arith.constant dense<0> : !w
  // expected-error @below {{cannot round to 'f32' (C2)}}
  %r = smalti.stochastic_round %x, %w : !x, !w -> !x
}

// -----

smalti.kernel @no_seed(%i: arbitrary 4) {
  // expected-error @below {{needs a seed (C1)}}
  smalti.prng_seed
}
