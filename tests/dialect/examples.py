"""Prints the examples of Markdown pages as kernels, with smalti-opt's split marker between them."""

import re
import sys
from pathlib import Path

SLOT = "  // The example.\n"

kernels = []
for page in sys.argv[1:]:
    text = Path(page).read_text()
    for op, section in re.findall(r"^### `(.*?)`$(.*?)(?=^#|\Z)", text, re.DOTALL | re.MULTILINE):
        assert op in section.partition("```mlir")[2], f"{op} has no example"
    blocks = re.findall(r"```mlir\n(.*?)```", text, re.DOTALL)
    assert blocks, f"{page} has no examples"
    kernels += [
        block if "smalti.kernel" in block else blocks[0].replace(SLOT, block) for block in blocks
    ]
print("// -----\n".join(kernels))
