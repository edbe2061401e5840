"""Checks Smalti's exports with jaxlib's own verifier. It knows no layouts and no chips.

Importing this has it check every kernel that is lowered.
"""

import functools

from smalti import _native
from smalti._base.tpu_call import module_in
from smalti._emulation import lowering
from smalti._jax_compat import mosaic


def verify(bytecode):
    """Raises MLIRError."""
    mosaic.deserialized(bytecode).operation.verify()


@functools.lru_cache(maxsize=64)
def verify_export(source, name):
    """Returns why the export refuses the kernel, if it does."""
    for optimize in (True, False):
        call = _native.export_mosaic(source, name, mosaic.mosaic_version(None), optimize)
        if isinstance(call, _native.SourceError):
            return call.message
        verify(module_in(call.backend_config))
    return None


def _watch(_, kernel):
    if isinstance(kernel.source, str) and (refusal := verify_export(kernel.source, kernel.name)):
        is_imported = kernel.source.startswith("#loc") or "\n#loc" in kernel.source
        assert not is_imported, f"a kernel that came from Mosaic cannot go back: {refusal}"


lowering.after_each_kernel(_watch)
