// RUN: smalti-opt --split-input-file --verify-diagnostics %s

// expected-error @below {{has size -1 on axis 0 (C1)}}
smalti.kernel @negative_size(%i: arbitrary -1) {
}

// -----

// expected-error @below {{`serial` is not one of arbitrary, parallel, core_parallel}}
smalti.kernel @unknown_semantics(%i: serial 1) {
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @input_after_scratch(%i: arbitrary 4) {
  %a = smalti.scratch : !v
  // expected-error @below {{is out of order: a kernel opens with its prefetches, inputs, outputs and scratch (C2)}}
  %b2 = smalti.input : !t -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @code_before_scratch(%i: arbitrary 4) {
  %a = smalti.device_id
  // expected-error @below {{is out of order}}
  %r = smalti.scratch : !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @nested_declaration(%i: arbitrary 4) {
  smalti.scope {
    // expected-error @below {{expects parent op 'smalti.kernel'}}
    %r = smalti.scratch : !v
  }
}

// -----

// expected-error @below {{has the unknown attribute "vmem_limit" (C3)}}
smalti.kernel @misspelt_attribute() attributes {vmem_limit = 1} {
}

// -----

// expected-error @below {{attribute 'vmem_limit_bytes' failed to satisfy constraint}}
smalti.kernel @negative_limit() attributes {vmem_limit_bytes = -1} {
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @selected_ref(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %c = arith.constant true
  // expected-error @below {{cannot take or give a ref (C4)}}
  %r = arith.select %c, %v, %v : !v
}

// -----

// expected-error @below {{is droppable without has_side_effects (C5)}}
smalti.kernel @droppable_alone() attributes {droppable} {
}

// -----

// expected-error @below {{can have only one core_parallel axis, of a static size (C6)}}
smalti.kernel @two_core_axes(%i: core_parallel 2, %j: core_parallel 2) {
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @prefetch_to_vmem(%i: arbitrary 4) {
  // expected-error @below {{needs a static ref in smem}}
  %r = smalti.prefetch : !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @window_rank(%i: arbitrary 4) {
  // expected-error @below {{needs a static ref of rank 1}}
  %r = smalti.input : tensor<8xf32> -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @window_type(%i: arbitrary 4) {
  // expected-error @below {{cannot see 'tensor<8x128xi32>' as '!smalti.ref<8x128xf32, vmem>' (C2)}}
  %r = smalti.input : tensor<8x128xi32> -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
smalti.kernel @window_without_map(%i: arbitrary 4) {
  // expected-error @below {{needs an index map to see 'tensor<16x128xf32>'}}
  %r = smalti.output : tensor<16x128xf32> -> !v
}

// -----

!h = !smalti.ref<8x128xf32, hbm>
!t = tensor<8x128xf32>
smalti.kernel @map_in_hbm(%i: arbitrary 4) {
  // expected-error @below {{cannot have an index map, since its ref is the array itself (C4)}}
  %r = smalti.input : !t -> !h at { smalti.yield %i, %i : i32, i32 }
}

// -----

!h = !smalti.ref<8x128xf32, hbm>
!t = tensor<8x128xf32>
smalti.kernel @resident_in_hbm(%i: arbitrary 4) {
  // expected-error @below {{can be resident only in vmem or smem, and without `in` (C5)}}
  %r = smalti.input {resident} : !t -> !h
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @too_few_indices(%i: arbitrary 4) {
  // expected-error @below {{needs an index map that yields 2 i32 values (C6)}}
  %r = smalti.input : !t -> !v at { smalti.yield %i : i32 }
}

// -----

!t = tensor<8x128xf32>
smalti.kernel @empty_window(%i: arbitrary 4) {
  // expected-error @below {{has an empty window (C6)}}
  %r = smalti.input : !t -> !smalti.ref<0x128xf32, vmem> at { smalti.yield %i, %i : i32, i32 }
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @map_without_grid() {
  %i = arith.constant 0 : i32
  // expected-error @below {{has an index map, but the grid has no axis (C6)}}
  %r = smalti.input : !t -> !v at { smalti.yield %i, %i : i32, i32 }
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!m = !smalti.ref<4xi32, smem>
!t = tensor<8x128xf32>
smalti.kernel @map_reads_input(%i: arbitrary 4) {
  %a = smalti.input : tensor<4xi32> -> !m
  %r = smalti.input : !t -> !v at {
    // expected-error @below {{can use only the grid position, prefetches and constants (C7)}}
    %n = smalti.load %a[%i] : !m -> i32
    smalti.yield %n, %i : i32, i32
  }
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!m = !smalti.ref<4xi32, smem>
!t = tensor<8x128xf32>
smalti.kernel @map_writes(%i: arbitrary 4) {
  %a = smalti.prefetch : !m
  %r = smalti.input : !t -> !v at {
    // expected-error @below {{cannot be in an index map (C8)}}
    smalti.store %i, %a[%i] : i32 -> !m
    smalti.yield %i, %i : i32, i32
  }
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @elements_without_map(%i: arbitrary 4) {
  // expected-error @below {{needs an index map to be element_indexed (C9)}}
  %r = smalti.input {element_indexed} : !t -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @padding_rank(%i: arbitrary 4) {
  // expected-error @below {{with a size from 0 to 2^31 - 1 for each axis (C9)}}
  %r = smalti.input {element_indexed, pad_low = array<i64: 1>} : !t -> !v at {
    smalti.yield %i, %i : i32, i32
  }
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @three_buffers(%i: arbitrary 4) {
  // expected-error @below {{has 3 buffers, not 1 or 2 (C10)}}
  %r = smalti.input {buffers = 3} : !t -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @alias_of_nothing(%i: arbitrary 4) {
  // expected-error @below {{aliases declaration 0, which must be a}}
  %r = smalti.output {aliases = 0} : !t -> !v
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!t = tensor<8x128xf32>
smalti.kernel @aliased_twice(%i: arbitrary 4) {
  %a = smalti.input : !t -> !v
  %q = smalti.output {aliases = 0} : !t -> !v
  // expected-error @below {{that no other output aliases (C11)}}
  %r = smalti.output {aliases = 0} : !t -> !v
}

// -----

smalti.kernel @dynamic_scratch(%i: arbitrary 4) {
  // expected-error @below {{needs a static shape}}
  %r = smalti.scratch : !smalti.ref<?xf32, vmem>
}

// -----

smalti.kernel @scope_type(%i: arbitrary 4) {
  // expected-error @below {{must yield values of its results' types (C1)}}
  %r = smalti.scope -> f32 { smalti.yield %i : i32 }
}

// -----

smalti.kernel @missing_axis(%i: arbitrary 4) {
  // expected-error @below {{names axis 1, which the grid lacks (C1)}}
  %r = smalti.grid_size 1
}

// -----

smalti.kernel @multiple_of_zero(%i: arbitrary 4) {
  // expected-error @below {{needs a positive multiple (C1)}}
  %r = smalti.assume_multiple %i, 0 : i32
}
