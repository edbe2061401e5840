"""Asks the TPU compiler for the cycles of each segment of a kernel: see `label_segments`."""

import dataclasses

import jax

from smalti import _native
from smalti._base.options import Options
from smalti._base.tpu_call import TpuCall
from smalti._jax_compat import mosaic
from smalti._libtpu import tpu_compiler, verdicts


def schedule_of(
    source: str, origin: str, options: Options, devices: int, *, must_fit: bool = False
) -> list[int]:
    """As `schedule_dump.cycles`. Raises JaxRuntimeError if the compiler refuses the kernel.

    Unless it `must_fit`, a kernel with no VMEM limit of its own may use all that the chip has.
    """
    labelled = _native.label_segments(source, origin)
    if isinstance(labelled, _native.Finding):
        raise verdicts.exception_for([labelled])
    version = mosaic.mosaic_version(None)
    exported = _native.export_mosaic(labelled, origin, version, False)
    if isinstance(exported, _native.SourceError):
        raise jax.errors.JaxRuntimeError(f"UNIMPLEMENTED: {origin}: {exported.message}")
    call = TpuCall.of(exported)
    if call.runs_on_sparse_core():
        return []  # A SparseCore's schedule has another form.
    all_vmem = ("xla_tpu_scoped_vmem_limit_kib", options.chip.vmem_bytes // 1024)
    question = verdicts.question_about(call, options.chip, [] if must_fit else [all_vmem], devices)
    question = dataclasses.replace(question, wants_schedule=True)
    answer = verdicts.cached_answer(question, options.compile_timeout)
    if answer.outcome == "accepted" and not answer.schedule:
        answer = tpu_compiler.Answer(
            "unavailable", "this libtpu writes no schedule that Smalti can read"
        )
    if answer.outcome != "accepted":
        refusal = verdicts.explain(answer, options.chip.name)
        advice = refusal.help or "`smalti compile` shows the line" * bool(refusal.locations)
        name = exported.kernel_name
        finding = _native.make_finding(refusal.kind, True, name, refusal.reason, [], advice)
        raise verdicts.exception_for([finding])
    return list(answer.schedule)
