"""What `smalti profile` prints and writes when the program ends."""

import sys

from smalti._base import outputs
from smalti._base.options import Profiling
from smalti._report import html_page, kernel_profile, trace_events


def show(profiling: Profiling) -> bool:
    """Returns whether its files could be written."""
    kernels = kernel_profile.kernels()
    for kernel in kernels:
        print(f"{kernel.render()}\n", file=sys.stderr)
    if kernels:
        source = "libtpu's schedule" if profiling.uses_compiler else "the kernels' ops"
        print(
            f"smalti: these figures are predicted from {source}; none was measured", file=sys.stderr
        )
    is_written = True
    for path, render in (
        (profiling.trace, trace_events.render),
        (profiling.page, html_page.render),
    ):
        try:
            if path:
                mode = "a" if outputs.is_stream(path) else "w"
                with path.open(mode, encoding="utf-8", errors="replace") as file:
                    file.write(render(kernels))
        except OSError as error:
            print(f"smalti: cannot write the profile: {error}", file=sys.stderr)
            is_written = False
    return is_written
