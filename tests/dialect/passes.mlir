// The passes run in MLIR's pass manager, with its flags.
// RUN: smalti-opt --list-passes | FileCheck %s --check-prefix=LIST
// LIST: --smalti-legalize
// LIST: --smalti-optimize

// RUN: smalti-opt --smalti-optimize %s | FileCheck %s --check-prefix=HOISTED
// RUN: smalti-opt --smalti-optimize=true %s | FileCheck %s --check-prefix=HOISTED
// RUN: smalti-opt --smalti-optimize=false %s | FileCheck %s --check-prefix=KEPT
// RUN: smalti-opt --pass-pipeline='builtin.module(smalti-optimize)' %s | FileCheck %s --check-prefix=HOISTED
// RUN: smalti-opt --pass-pipeline='builtin.module(smalti-optimize{hoist-vectors=false})' %s | FileCheck %s --check-prefix=KEPT

// An export leaves vectors in their loops, unless it is told otherwise.
// RUN: smalti-opt --export-mosaic --smalti-optimize %s | FileCheck %s --check-prefix=KEPT
// RUN: smalti-opt --export-mosaic --pass-pipeline='builtin.module(smalti-optimize)' %s | FileCheck %s --check-prefix=KEPT
// RUN: smalti-opt --export-mosaic --smalti-optimize=hoist-vectors=true %s | FileCheck %s --check-prefix=HOISTED
// HOISTED: iota
// HOISTED: scf.for
// KEPT: scf.for
// KEPT: iota

// RUN: smalti-opt --export-mosaic --smalti-optimize --mlir-print-ir-after-all %s -o %t 2>&1 | FileCheck %s --check-prefix=DUMP
// DUMP: IR Dump After smalti-legalize
// DUMP: smalti.device_id
// DUMP: IR Dump After smalti-optimize
// DUMP-NOT: smalti.device_id

// A pipeline that does not parse is wrong usage, and leaves the output alone.
// RUN: echo kept > %t
// RUN: bash -c 'smalti-opt --pass-pipeline="builtin.module(nothing)" "$0" -o "$1"; echo status $?; cat "$1"' %s %t 2>&1 | FileCheck %s --check-prefix=USAGE
// USAGE: 'nothing' does not refer to a registered pass
// USAGE: status 2
// USAGE-NEXT: kept
smalti.kernel @k() {
  %out = smalti.output : tensor<8x128xi32> -> !smalti.ref<8x128xi32, vmem>
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %unused = smalti.device_id
  scf.for %k = %c0 to %c1 step %c1 : i32 {
    %columns = smalti.iota axis 1 : vector<8x128xi32>
    smalti.store %columns, %out[%k, %c0] : vector<8x128xi32> -> !smalti.ref<8x128xi32, vmem>
  }
}
