// != is true of a NaN at every version, though older Mosaic spells it as the ordered `one` (6).
// RUN: smalti-opt --export-mosaic %s | FileCheck %s --check-prefix=NEW
// RUN: smalti-opt --export-mosaic --mosaic-version=15 %s | FileCheck %s --check-prefix=OLD
// RUN: smalti-opt --export-mosaic --mosaic-version=15 %s | smalti-opt --import-mosaic | FileCheck %s

// NEW: arith.cmpf"{{.*}}predicate = 13
// OLD: arith.cmpf"{{.*}}predicate = 6
// CHECK: arith.cmpf une
smalti.kernel @is_nan() {
  %c0 = arith.constant 0 : i32
  %x = smalti.input : tensor<1xf32> -> !smalti.ref<1xf32, smem>
  %v = smalti.load %x[%c0] : !smalti.ref<1xf32, smem> -> f32
  %nan = arith.cmpf une, %v, %v : f32
  smalti.assert %nan, "a number"
}
