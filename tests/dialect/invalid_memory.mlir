// RUN: smalti-opt --split-input-file --verify-diagnostics %s

smalti.kernel @ref_of_masks(%i: arbitrary 4) {
  // expected-error @below {{a ref cannot hold 'i1'}}
  %r = smalti.alloc : !smalti.ref<8xi1, vmem>
}

// -----

smalti.kernel @ref_of_doubles(%i: arbitrary 4) {
  // expected-error @below {{a ref cannot hold 'f64'}}
  %r = smalti.alloc : !smalti.ref<8xf64, vmem>
}

// -----

smalti.kernel @numbers_as_semaphores(%i: arbitrary 4) {
  // expected-error @below {{semaphores, and nothing else, live in the semaphore space}}
  %r = smalti.alloc : !smalti.ref<8xi32, semaphore>
}

// -----

smalti.kernel @long_axis(%i: arbitrary 4) {
  // expected-error @below {{size 2147483648 is not from 0 to 2^31 - 1}}
  %r = smalti.alloc : !smalti.ref<2147483648xi8, hbm>
}

// -----

smalti.kernel @overflowing_shape(%i: arbitrary 4) {
  // expected-error @below {{the shape has more than 1099511627776 elements}}
  %r = smalti.alloc : !smalti.ref<2000000000x2000000000x2000000000xi8, hbm>
}

// -----

smalti.kernel @high_rank(%i: arbitrary 4) {
  // expected-error @below {{rank 13 is over the limit of 12}}
  %r = smalti.alloc : !smalti.ref<1x1x1x1x1x1x1x1x1x1x1x1x1xi8, hbm>
}

// -----

smalti.kernel @dynamic_alloc(%i: arbitrary 4) {
  // expected-error @below {{needs a static shape}}
  %r = smalti.alloc : !smalti.ref<?xf32, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @slice_offsets(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{has 1 offsets for a ref of rank 2 (C1)}}
  %r = smalti.slice %v[%i] : !v -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @slice_space(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the rank, element type or space differs (C2)}}
  %r = smalti.slice %v[%i, %i] : !v -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @slice_sizes(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{has 0 sizes for 1 dynamic axes (C3)}}
  %r = smalti.slice %v[%i, %i] : !v -> !smalti.ref<?x128xf32, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @squeeze_space(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the element type or space differs (C1)}}
  %r = smalti.squeeze %v : !v -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @squeeze_rows(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{only axes of size 1 can go (C2)}}
  %r = smalti.squeeze %v : !v -> !smalti.ref<128xf32, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @squeeze_adds_axis(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{only axes of size 1 can go (C2)}}
  %r = smalti.squeeze %v : !v -> !smalti.ref<1x8x128xf32, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @reshape_space(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the element type or space differs (C1)}}
  %r = smalti.reshape %v : !v -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @reshape_size(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the number of elements must be static and equal (C2)}}
  %r = smalti.reshape %v : !v -> !smalti.ref<16x128xf32, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @bitcast_space(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the space differs (C1)}}
  %r = smalti.ref_bitcast %v : !v -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @bitcast_columns(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{only the rows can change, and they must hold the same bits (C2)}}
  %r = smalti.ref_bitcast %v : !v -> !smalti.ref<8x256xbf16, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @pad_space(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the element type or space differs (C1)}}
  %r = smalti.pad %v : !v -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @pad_shrinks(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{each axis must stay or grow (C2)}}
  %r = smalti.pad %v : !v -> !smalti.ref<8x100xf32, vmem>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @space_cast_shape(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{the shape or element type differs (C1)}}
  %r = smalti.space_cast %v : !v -> !smalti.ref<4x128xf32, any>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @space_cast_moves(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{a ref cannot be in both spaces (C2)}}
  %r = smalti.space_cast %v : !v -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!x = vector<8x128xf32>
smalti.kernel @load_indices(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{has 1 indices for a ref of rank 2 (C1)}}
  %r = smalti.load %v[%i] : !v -> !x
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!w = vector<8x128xi32>
smalti.kernel @load_type(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{as 'vector<8x128xi32>' (C2)}}
  %r = smalti.load %v[%i, %i] : !v -> !w
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @scalar_in_vmem(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %f = arith.constant 0.0 : f32
  // expected-error @below {{can access a scalar only in smem, with no strides or mask (C3)}}
  smalti.store %f, %v[%i, %i] : f32 -> !v
}

// -----

!h = !smalti.ref<8x128xf32, hbm>
!x = vector<8x128xf32>
smalti.kernel @vector_in_hbm(%i: arbitrary 4) {
  %h = smalti.alloc : !h
  // expected-error @below {{in vmem or cmem, not in '!smalti.ref<8x128xf32, hbm>' (C4)}}
  %r = smalti.load %h[%i, %i] : !h -> !x
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @vector_rank(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{only in a ref of rank 1}}
  %r = smalti.load %v[%i, %i] : !v -> vector<128xf32>
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!x = vector<8x128xf32>
smalti.kernel @negative_stride(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  // expected-error @below {{needs 2 strides from 0 to 2^31 - 1 (C5)}}
  %r = smalti.load %v[%i, %i] strides [-1, 1] : !v -> !x
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!x = vector<8x128xf32>
smalti.kernel @store_to_one_row(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %x = arith.constant dense<0.0> : !x
  // expected-error @below {{writes 8 elements to one place along axis 0 (C7)}}
  smalti.store %x, %v[%i, %i] strides [0, 1] : !x -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @mask_shape(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %b = arith.constant dense<true> : vector<8x128xi1>
  // expected-error @below {{the mask has the value's shape}}
  %r = "smalti.load"(%v, %i, %i, %b) <{operandSegmentSizes = array<i32: 1, 2, 1>}>
      : (!v, i32, i32, vector<8x128xi1>) -> vector<4x128xf32>
}

// -----

!s = !smalti.ref<semaphore>
smalti.kernel @load_of_semaphore(%i: arbitrary 4) {
  %s = smalti.alloc : !s
  // expected-error @below {{must be a ref of numbers}}
  %r = smalti.load %s[] : !s -> i32
}

// -----

smalti.kernel @union_c1() {
  %a = smalti.alloc : !smalti.ref<8xf32, vmem>
  // expected-error @+1 {{needs groups that are not empty, of 1 refs in all (C1)}}
  smalti.union %a groups [1, 1] : !smalti.ref<8xf32, vmem>
}

// -----

smalti.kernel @union_c2() {
  %a = smalti.alloc : !smalti.ref<8xf32, vmem>
  %b = smalti.alloc : !smalti.ref<8xf32, smem>
  // expected-error @+1 {{needs distinct allocations of its block, in vmem or in smem (C2)}}
  smalti.union %a, %b groups [1, 1] : !smalti.ref<8xf32, vmem>, !smalti.ref<8xf32, smem>
}

// -----

smalti.kernel @union_c3() {
  %a = smalti.alloc : !smalti.ref<8xf32, vmem>
  // expected-error @+1 {{uses a ref before its one union (C3)}}
  smalti.print_ref "a", %a : !smalti.ref<8xf32, vmem>
  smalti.union %a groups [1] : !smalti.ref<8xf32, vmem>
}

// -----

smalti.kernel @reinterpret_c2() {
  %a = smalti.alloc : !smalti.ref<8xf32, vmem>
  // expected-error @+1 {{the number of elements must be static and equal (C2)}}
  %b = smalti.reinterpret %a : !smalti.ref<8xf32, vmem> -> !smalti.ref<2x8xf32, vmem>
}
