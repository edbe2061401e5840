import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/check_includes.py"


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("interp/ops/a.cc", "interp/machine/core.h", None),
        ("interp/plan/a.cc", "mlir/IR/Block.h", None),
        ("interp/machine/a.h", "interp/ops/sync.h", "may not use interp/ops"),
        ("interp/timing/a.cc", "interp/checks/checks.h", "do not include each other"),
        ("interp/plan/a.cc", "lowering/import.h", "never uses lowering"),
        ("interp/ops/a.cc", "mlir/IR/Block.h", "may not see MLIR"),
        ("interp/base/a.cc", "../pod/pod.h", "named from the root"),
        ("interp/loose.cc", "vector", "is in no layer"),
    ],
)
def test_the_order_of_layers(tmp_path, file, header, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{header}"\n')
    ran = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert ran.returncode == (complaint is not None)
    assert (complaint or "") in ran.stderr
