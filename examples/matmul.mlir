// C = A @ B, one block at a time: bf16[512, 1024] @ bf16[1024, 768] gives bf16[512, 768].
//
//   c = smalti.load("examples/matmul.mlir")(a, b)
//   smalti compile --tpu v5e,v6e,7x examples/matmul.mlir

!block = !smalti.ref<256x256xbf16, vmem>
!totals = !smalti.ref<256x256xf32, vmem>
!narrow = vector<256x256xbf16>
!wide = vector<256x256xf32>

// The body runs once for each (i, j, k). Blocks of C are independent, so cores may share out `i`
// and `j`. Steps along `k` add to one block, so they run in order.
smalti.kernel @matmul(%i: parallel 2, %j: parallel 3, %k: arbitrary 4) {
  // Each window holds the block that its index map picks. A TPU fetches the next blocks while the
  // body works on these.
  %a = smalti.input : tensor<512x1024xbf16> -> !block at { smalti.yield %i, %k : i32, i32 }
  %b = smalti.input : tensor<1024x768xbf16> -> !block at { smalti.yield %k, %j : i32, i32 }
  %c = smalti.output : tensor<512x768xbf16> -> !block at { smalti.yield %i, %j : i32, i32 }
  // Scratch lasts from step to step. The sums stay in f32, and are rounded only once.
  %totals = smalti.scratch : !totals

  %c0 = arith.constant 0 : i32
  %c3 = arith.constant 3 : i32

  // Scratch starts undefined, and later holds the previous block's sums.
  %is_first = arith.cmpi eq, %k, %c0 : i32
  scf.if %is_first {
    %zeros = arith.constant dense<0.0> : !wide
    smalti.store %zeros, %totals[%c0, %c0] : !wide -> !totals
  }

  %lhs = smalti.load %a[%c0, %c0] : !block -> !narrow
  %rhs = smalti.load %b[%c0, %c0] : !block -> !narrow
  %before = smalti.load %totals[%c0, %c0] : !totals -> !wide
  %after = smalti.matmul %lhs, %rhs, %before : !narrow, !narrow -> !wide
  smalti.store %after, %totals[%c0, %c0] : !wide -> !totals

  // The window goes back to C when (i, j) is about to change.
  %is_last = arith.cmpi eq, %k, %c3 : i32
  scf.if %is_last {
    %rounded = arith.truncf %after : !wide to !narrow
    smalti.store %rounded, %c[%c0, %c0] : !narrow -> !block
  }
}
