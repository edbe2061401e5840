"""Prints the examples of Markdown pages as kernels, with smalti-opt's split marker between them."""

import re
import sys
from pathlib import Path

SLOT = "  // The example.\n"

ON_SUBCORE = f"""smalti.subcores vector_subcore {{
  %lanes = smalti.iota axis 0 : vector<8xi32>
  %row = smalti.load %vmem[%c0, %c0] : !smalti.ref<8x128xf32, vmem> -> vector<8xf32>
{SLOT}}}
}}
"""

kernels = []
for page in sys.argv[1:]:
    text = Path(page).read_text()
    for op, section in re.findall(r"^### `(.*?)`$(.*?)(?=^#|\Z)", text, re.DOTALL | re.MULTILINE):
        assert op in section.partition("```mlir")[2], f"{op} has no example"
    blocks = re.findall(r"```mlir\n(.*?)```", text, re.DOTALL)
    assert blocks, f"{page} has no examples"
    sparse = "".join(re.findall(r"^## SparseCore$.*?(?=^## )", text, re.DOTALL | re.MULTILINE))
    for block in blocks:
        if "smalti.kernel" in block:
            kernels.append(block)
        elif block in sparse:
            kernels.append(blocks[0].partition("  %zeros")[0] + ON_SUBCORE.replace(SLOT, block))
        else:
            kernels.append(blocks[0].replace(SLOT, block))
print("// -----\n".join(kernels))
