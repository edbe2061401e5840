"""What `smalti profile` prints and writes when the program ends."""

import sys

from smalti import _options, _outputs, _page, _profile, _trace


def show(profiling: _options.Profiling) -> bool:
    """Returns whether its files could be written."""
    kernels = _profile.kernels()
    for kernel in kernels:
        print(f"{kernel.render()}\n", file=sys.stderr)
    if kernels:
        source = "libtpu's schedule" if profiling.uses_compiler else "the kernels' ops"
        print(
            f"smalti: these figures are predicted from {source}; none was measured", file=sys.stderr
        )
    is_written = True
    for path, render in ((profiling.trace, _trace.render), (profiling.page, _page.render)):
        try:
            if path:
                mode = "a" if _outputs.is_stream(path) else "w"
                with path.open(mode, encoding="utf-8", errors="replace") as file:
                    file.write(render(kernels))
        except OSError as error:
            print(f"smalti: cannot write the profile: {error}", file=sys.stderr)
            is_written = False
    return is_written
