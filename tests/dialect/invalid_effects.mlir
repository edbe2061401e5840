// RUN: smalti-opt --split-input-file --verify-diagnostics %s

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @start_with_many(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %h = smalti.alloc : !h
  %many = smalti.alloc : !smalti.ref<2xsemaphore>
  // expected-error @below {{needs a single semaphore}}
  smalti.dma_start source(%h : !h) target(%v : !v, %many : !smalti.ref<2xsemaphore>)
}

// -----

!h = !smalti.ref<8x128xf32, hbm>
!m = !smalti.ref<4xi32, smem>
!d = !smalti.ref<dma_semaphore>
smalti.kernel @start_shapes(%i: arbitrary 4) {
  %h = smalti.alloc : !h
  %m = smalti.alloc : !m
  %d = smalti.alloc : !d
  // expected-error @below {{to '!smalti.ref<4xi32, smem>' (C2)}}
  smalti.dma_start source(%h : !h) target(%m : !m, %d : !d)
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @start_unsignalled(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %h = smalti.alloc : !h
  // expected-error @below {{needs a semaphore for its target (C3)}}
  smalti.dma_start source(%h : !h) target(%v : !v)
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
!d = !smalti.ref<dma_semaphore>
smalti.kernel @remote_without_source_semaphore(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %h = smalti.alloc : !h
  %d = smalti.alloc : !d
  // expected-error @below {{exactly if it names a device or a core (C4)}}
  smalti.dma_start source(%h : !h) target(%v : !v, %d : !d) device %i
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
!d = !smalti.ref<dma_semaphore>
smalti.kernel @local_with_source_semaphore(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %h = smalti.alloc : !h
  %d = smalti.alloc : !d
  // expected-error @below {{exactly if it names a device or a core (C4)}}
  smalti.dma_start source(%h : !h, %d : !d) target(%v : !v, %d : !d)
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
smalti.kernel @wait_with_many(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %h = smalti.alloc : !h
  %many = smalti.alloc : !smalti.ref<2xsemaphore>
  // expected-error @below {{needs a single semaphore}}
  smalti.dma_wait source(%h : !h) target(%v : !v, %many : !smalti.ref<2xsemaphore>) on target
}

// -----

!v = !smalti.ref<8x128xf32, vmem>
!h = !smalti.ref<8x128xf32, hbm>
!d = !smalti.ref<dma_semaphore>
smalti.kernel @wait_on_nothing(%i: arbitrary 4) {
  %v = smalti.alloc : !v
  %h = smalti.alloc : !h
  %d = smalti.alloc : !d
  // expected-error @below {{waits on its source, which has no semaphore (C2)}}
  smalti.dma_wait source(%h : !h) target(%v : !v, %d : !d) on source
}

// -----

!d = !smalti.ref<dma_semaphore>
smalti.kernel @signal_dma(%i: arbitrary 4) {
  %d = smalti.alloc : !d
  // expected-error @below {{needs a plain semaphore, not '!smalti.ref<dma_semaphore>' (C1)}}
  smalti.semaphore_signal %d, %i : !d
}

// -----

smalti.kernel @wait_for_many(%i: arbitrary 4) {
  %many = smalti.alloc : !smalti.ref<2xsemaphore>
  // expected-error @below {{needs a single semaphore}}
  smalti.semaphore_wait %many, %i : !smalti.ref<2xsemaphore>
}

// -----

smalti.kernel @read_many(%i: arbitrary 4) {
  %many = smalti.alloc : !smalti.ref<2xsemaphore>
  // expected-error @below {{needs a single semaphore}}
  %r = smalti.semaphore_read %many : !smalti.ref<2xsemaphore>
}

// -----

!d = !smalti.ref<dma_semaphore>
smalti.kernel @dma_barrier(%i: arbitrary 4) {
  // expected-error @below {{needs a plain semaphore}}
  %r = smalti.barrier_semaphore : !d
}

// -----

!s = !smalti.ref<semaphore>
smalti.kernel @barrier_without_id(%i: arbitrary 4) {
  // expected-error @below {{needs a kernel with a collective_id (C2)}}
  %r = smalti.barrier_semaphore : !s
}

// -----

smalti.kernel @lone_brace(%i: arbitrary 4) {
  // expected-error @below {{has a brace that is not in}}
  smalti.print "{"
}

// -----

smalti.kernel @placeholders(%i: arbitrary 4) {
  // expected-error @below {{has 2 placeholders for 1 values (C2)}}
  smalti.print "{} {}", %i : i32
}

// -----

!m = !smalti.ref<4xi32, smem>
smalti.kernel @print_dynamic(%i: arbitrary 4) {
  %m = smalti.alloc : !m
  %r = smalti.slice %m[%i] sizes [%i] : !m -> !smalti.ref<?xi32, smem>
  // expected-error @below {{needs a static shape}}
  smalti.print_ref "", %r : !smalti.ref<?xi32, smem>
}
