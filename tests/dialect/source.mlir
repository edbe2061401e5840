// How a source is read.
// RUN: split-file %s %t

// A mistake gets its line and column, whatever the line ends and with a byte-order mark too.
// RUN: not smalti-opt %t/typo 2>&1 | FileCheck %s --check-prefix=TYPO
// RUN: %python %t/windows.py %t/typo | not smalti-opt 2>&1 | FileCheck %s --check-prefix=TYPO
// TYPO: :2:44: error: `vmen` is not one of hbm, any, host, vmem, smem, cmem
// RUN: smalti-opt --mlir-print-debuginfo < %t/good > %t/expected
// RUN: %python %t/windows.py %t/good | smalti-opt --mlir-print-debuginfo | diff - %t/expected

// A use of the last alias is not a part of its definition, though no line feed parts them.
// RUN: %python %t/deep.py uses 40 > %t/uses
// RUN: smalti-opt %t/uses > %t/uses.expected
// RUN: tr '\n' '\r' < %t/uses | smalti-opt | diff - %t/uses.expected
// RUN: tr '\n' ' ' < %t/uses | smalti-opt | diff - %t/uses.expected

// The output may be the input, which a mistake leaves as it was.
// RUN: %python %t/deep.py uses 1000 > %t/long
// RUN: smalti-opt %t/long > %t/long.expected
// RUN: smalti-opt %t/long -o %t/long && diff %t/long %t/long.expected
// RUN: cp %t/typo %t/kept && not smalti-opt %t/kept -o %t/kept && diff %t/kept %t/typo

// RUN: smalti-opt --emit-bytecode < %t/good > %t/bytecode
// RUN: smalti-opt --mlir-print-debuginfo %t/bytecode | diff - %t/expected
// RUN: head -c 60 %t/bytecode | not smalti-opt 2>&1 | FileCheck %s --check-prefix=CUT
// CUT: error:

// RUN: not smalti-opt %t/later 2>&1 | FileCheck %s --check-prefix=LATER
// RUN: not smalti-opt %t/later_generic 2>&1 | FileCheck %s --check-prefix=LATER
// LATER: error: this kernel is in format version 2, and this Smalti reads versions up to 1
// RUN: echo | not smalti-opt 2>&1 | FileCheck %s --check-prefix=EMPTY
// EMPTY: error: there is no smalti.kernel here
// RUN: cat %t/good %t/good | not smalti-opt 2>&1 | FileCheck %s --check-prefix=TWO
// TWO: error: 'smalti.kernel' op cannot be here

// RUN: %python %t/deep.py regions 200 | smalti-opt --smalti-optimize --export-mosaic
// RUN: %python %t/deep.py regions 300 | not smalti-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// RUN: %python %t/deep.py regions 50000 | not smalti-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// RUN: %python %t/deep.py aliases 50000 | not smalti-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// RUN: %python %t/deep.py doubling 60 | not smalti-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// RUN: %python %t/deep.py affine 50000 | not smalti-opt 2>&1 | FileCheck %s --check-prefix=DEEP
// DEEP: error: {{the text nests too deeply here|regions nest more than 256 deep}}

//--- typo
smalti.kernel @k() {
  %s = smalti.scratch : !smalti.ref<8xf32, vmen>
}
//--- good
smalti.kernel @k() {  // A comment with ((( and a ".
  smalti.print "text with ((( and a \""
}
//--- later
module attributes {smalti.version = 2} {
  smalti.kernel @k() syntax of the future
}
//--- later_generic
"builtin.module"() ({
  smalti.kernel @k() {}
}) {smalti.version = 2} : () -> ()
//--- windows.py
import sys
text = open(sys.argv[1], "rb").read()
sys.stdout.buffer.write(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
//--- deep.py
import sys
kind, n = sys.argv[1], int(sys.argv[2])
if kind == "regions":
    print("smalti.kernel @k() {\n" + "smalti.scope {\n" * n + "smalti.trace_stop\n" + "}\n" * (n + 1))
elif kind == "uses":
    print("!row = !smalti.ref<8xf32, vmem>\nsmalti.kernel @k() {")
    print(*(f"%row{i} = smalti.scratch : !row" for i in range(n)), "}", sep="\n")
elif kind == "affine":
    print("#map = affine_map<(d) -> (\n" + "-\n" * n + "d)>")
else:
    print("#a0 = []")
    for i in range(n):
        print(f"#a{i + 1} = [#a{i}{f', #a{i}' if kind == 'doubling' else ''}]")
    print(f"smalti.kernel @k() attributes {{hints = {{a = #a{n}}}}} {{}}")
