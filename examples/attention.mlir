// Causal softmax attention for one head: softmax(Q @ K.T / sqrt(128)) @ V, each f32[512, 128].
//
// The 512 x 512 scores never exist at once. Each block of queries walks over the blocks of keys,
// with a running maximum and a running sum for each row, and rescales what it has so far whenever
// the maximum grows.
//
//   out = smalti.load("examples/attention.mlir")(q, k, v)

!block = !smalti.ref<128x128xf32, vmem>
!whole = !smalti.ref<512x128xf32, vmem>
!tile = vector<128x128xf32>
!positions = vector<128x128xi32>
!rows = vector<128xf32>      // One number for each query, as a reduction gives it.
!column = vector<128x1xf32>  // The same, ready to broadcast along a tile's rows.

smalti.kernel @attention(%i: parallel 4) {
  %c0 = arith.constant 0 : i32
  %q = smalti.input : tensor<512x128xf32> -> !block at { smalti.yield %i, %c0 : i32, i32 }
  // A window with no index map is the whole array, fetched once.
  %k = smalti.input : tensor<512x128xf32> -> !whole
  %v = smalti.input : tensor<512x128xf32> -> !whole
  %out = smalti.output : tensor<512x128xf32> -> !block at { smalti.yield %i, %c0 : i32, i32 }

  %c1 = arith.constant 1 : i32
  %c128 = arith.constant 128 : i32
  %scale = arith.constant dense<0.0883883476> : !tile  // 1 / sqrt(128)
  %zeros = arith.constant dense<0.0> : !tile
  %hidden = arith.constant dense<-1.0e30> : !tile
  %lowest_rows = arith.constant dense<0xFF800000> : !rows  // Minus infinity.
  %zero_rows = arith.constant dense<0.0> : !rows
  %no_max = arith.constant dense<-1.0e30> : !column
  %no_sum = arith.constant dense<0.0> : !column

  %queries = smalti.load %q[%c0, %c0] : !block -> !tile
  %first_query = arith.muli %i, %c128 : i32
  %row = smalti.iota axis 0 : !positions
  %lane = smalti.iota axis 1 : !positions
  %lead = arith.subi %lane, %row : !positions

  // Keys after this block of queries are all hidden, so the loop stops at block i.
  %blocks = arith.addi %i, %c1 : i32
  %final_max, %final_sum, %final_mix = scf.for %j = %c0 to %blocks step %c1
      iter_args(%max = %no_max, %sum = %no_sum, %mix = %zeros) -> (!column, !column, !tile) : i32 {
    // The TPU compiler wants to know that a load starts on a tile's edge. Smalti checks the promise.
    %offset = arith.muli %j, %c128 : i32
    %first_key = smalti.assume_multiple %offset, 128 : i32
    %keys = smalti.load %k[%first_key, %c0] : !whole -> !tile
    %values = smalti.load %v[%first_key, %c0] : !whole -> !tile

    // Contracting both last axes multiplies by the transpose.
    %products = smalti.matmul %queries, %keys, %zeros contract [1] x [1] : !tile, !tile -> !tile
    %scaled = arith.mulf %products, %scale : !tile

    // A query sees a key if first_key + lane <= first_query + row.
    %gap = arith.subi %first_query, %first_key : i32
    %gaps = vector.broadcast %gap : i32 to !positions
    %is_visible = arith.cmpi sle, %lead, %gaps : !positions
    %scores = arith.select %is_visible, %scaled, %hidden : vector<128x128xi1>, !tile

    // Subtracting each row's maximum keeps the exponentials finite.
    %tops = vector.multi_reduction <maximumf>, %scores, %lowest_rows [1] : !tile to !rows
    %top = vector.shape_cast %tops : !rows to !column
    %new_max = arith.maximumf %max, %top : !column
    %new_max_tile = vector.broadcast %new_max : !column to !tile
    %shifted = arith.subf %scores, %new_max_tile : !tile
    %weights = math.exp %shifted : !tile

    // Earlier blocks were weighted against the old maximum.
    %drop = arith.subf %max, %new_max : !column
    %decay = math.exp %drop : !column

    %totals = vector.multi_reduction <add>, %weights, %zero_rows [1] : !tile to !rows
    %total = vector.shape_cast %totals : !rows to !column
    %old_sum = arith.mulf %sum, %decay : !column
    %new_sum = arith.addf %old_sum, %total : !column

    %decay_tile = vector.broadcast %decay : !column to !tile
    %old_mix = arith.mulf %mix, %decay_tile : !tile
    %new_mix = smalti.matmul %weights, %values, %old_mix : !tile, !tile -> !tile
    scf.yield %new_max, %new_sum, %new_mix : !column, !column, !tile
  }

  %divisor = vector.broadcast %final_sum : !column to !tile
  %result = arith.divf %final_mix, %divisor : !tile
  smalti.store %result, %out[%c0, %c0] : !tile -> !block
}
