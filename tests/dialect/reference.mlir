// docs/ops.md is current. If not, build the target smalti_op_reference.
// RUN: llvm-tblgen --dump-json -I%source -I%mlir_include %source/dialect/ops.td -o %t.json
// RUN: %python %source/dialect/op_reference.py %t.json %t.md %mlir_include
// RUN: diff %t.md %source/docs/ops.md

// Every op's example verifies, and survives printing in both forms.
// RUN: %python %S/examples.py %source/docs/ops.md %source/docs/dialect.md > %t.examples
// RUN: smalti-opt --split-input-file %t.examples > %t.printed
// RUN: smalti-opt --split-input-file %t.printed | diff - %t.printed
// RUN: smalti-opt --split-input-file --mlir-print-op-generic %t.examples \
// RUN:   | smalti-opt --split-input-file | diff - %t.printed
