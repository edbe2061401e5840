// RUN: smalti-opt %s --smalti-check-target=tpu=v4 --verify-diagnostics --split-input-file
// RUN: smalti-opt %s --pass-pipeline='builtin.module(smalti-check-target{tpu=V5E})' --split-input-file \
// RUN:   | FileCheck %s
// RUN: not smalti-opt %s --smalti-check-target=tpu=v1 --split-input-file 2>&1 | FileCheck %s --check-prefix=TYPO

// TYPO: there is no chip named 'v1'

// The pass judges an optimised copy, and leaves the kernel as it is.
// CHECK-LABEL: @integers
// CHECK: arith.addi
smalti.kernel @integers() {
  %o = smalti.output : tensor<8x128xi32> -> !smalti.ref<8x128xi32, vmem>
  %c0 = arith.constant 0 : i32
  %row = arith.addi %c0, %c0 : i32
  %a = arith.constant dense<1> : vector<8x128xi8>
  %b = arith.constant dense<1> : vector<128x128xi8>
  %z = arith.constant dense<0> : vector<8x128xi32>
  // expected-error @below {{this matmul has an operand of i8, which this chip's matrix unit does not take [integer-matmul]}}
  // expected-note @below {{the compiler says: E2001: Unsupported matmul RHS type on target: vector<128x128xi8>}}
  %p = smalti.matmul %a, %b, %z : vector<8x128xi8>, vector<128x128xi8> -> vector<8x128xi32>
  smalti.store %p, %o[%row, %c0] : vector<8x128xi32> -> !smalti.ref<8x128xi32, vmem>
}

// -----

// CHECK-LABEL: @probable
smalti.kernel @probable() {
  %o = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
  %c0 = arith.constant 0 : i32
  %x = smalti.load %o[%c0, %c0] : !smalti.ref<8x128xf32, vmem> -> vector<8x128xf32>
  // expected-warning @below {{this rolls each row by another amount, which needs v5 or later [skewed-roll]}}
  %y = smalti.rotate %x by %c0 axis 1 stride 1 along 0 : vector<8x128xf32>
  smalti.store %y, %o[%c0, %c0] : vector<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
}
