"""Asks the built-in rules whether the TPU compiler would refuse a computation's kernels."""

import contextlib
import contextvars
import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from smalti import _native
from smalti._base import chips, wording
from smalti._base.options import Options
from smalti._emulation.refusals import record_unless_accepted
from smalti._jax_compat import compilation, mosaic
from smalti._jax_compat.frames import Frame
from smalti._libtpu import tpu_compiler, verdicts
from smalti._report import report
from smalti._report.report import Location, Verdict

_is_in_trial = contextvars.ContextVar("is_in_trial", default=False)


@dataclasses.dataclass(frozen=True)
class KernelToCheck:
    name: str
    digest: str
    source: str
    origin: str
    operands: str
    site: Frame | None
    options: Options
    # Only libtpu needs it, and it takes time to make.
    for_compiler: Callable[[], verdicts.KernelToCompile | None] = dataclasses.field(compare=False)

    def is_accepted(self, refusal: _native.Refusal) -> bool:
        return _native.is_accepted(refusal.finding, "\n".join(self.options.accept))


class Assessment(NamedTuple):
    refusals: list[_native.Refusal]
    vmem_bytes: int | None  # An estimate.
    vmem_limit_bytes: int | None


class _Error(NamedTuple):
    finding: _native.Finding
    cites_op: bool = False
    words: str = ""


def assess(
    digest: str, source: str, origin: str, options: Options, compiler_options: Mapping[str, Any]
) -> Assessment:
    """What the rules and the limits of VMEM and SMEM say, for the checks that are on."""
    kernel = (digest, source, origin, options.chip)
    found = _native.refusals_of(*kernel) if options.has_check("target-refusal") else []
    if not options.has_check("memory-limit"):
        return Assessment(_as_of_this_jax(found), None, None)
    limit = chips.scoped_vmem_bytes(options.chip, compiler_options.items())
    fit = _native.memory_fit_of(*kernel, limit)
    sizes = (fit.vmem_bytes, fit.vmem_limit_bytes) if fit.vmem_limit_bytes else (None, None)
    # The buffers' sizes do not depend on the compiler's version.
    return Assessment([*_as_of_this_jax([*found, *fit.of_values]), *fit.of_buffers], *sizes)


def _as_of_this_jax(refusals: list[_native.Refusal]) -> list[_native.Refusal]:
    if not mosaic.is_jax_newer_than(_native.NEWEST_JAX_OF_RULES):
        return refusals
    doubt = (
        f"the rules hold up to JAX {_native.NEWEST_JAX_OF_RULES}; the compiler that comes "
        f"with JAX {jax.__version__} may have lifted this one"
    )
    return [refusal.as_warning(doubt) for refusal in refusals]


def install() -> None:
    """As on a TPU, a kernel is refused when its computation is compiled."""
    compilation.before_compiling(_check_all)
    compilation.track_calls()


def _check_all(attached: Sequence[Any], compiler_options: Mapping[str, Any]) -> None:
    kernels = dict.fromkeys(each for each in attached if isinstance(each, KernelToCheck))
    if not kernels or _is_in_trial.get():
        return
    if not compilation.is_compiling_for_call():
        report.note_compiled_ahead()
    errors = [error for kernel in kernels for error in _check(kernel, compiler_options)]
    if errors:
        raise _exception_for(errors)


def _check(kernel: KernelToCheck, compiler_options: Mapping[str, Any]) -> list[_Error]:
    """Records the verdict and the findings."""
    assessed = assess(kernel.digest, kernel.source, kernel.origin, kernel.options, compiler_options)
    refusals = assessed.refusals
    standing = [refusal for refusal in refusals if not kernel.is_accepted(refusal)]
    asked = _for_libtpu(kernel) if standing or (refusals and kernel.options.compile) else None
    outcome = verdicts.answer_for(asked, compiler_options).outcome if asked else None
    if outcome == "accepted":
        _own_up(kernel, refusals)
        refusals = []
    if asked and kernel.options.compile:
        return []  # The compiler's own finding says it.
    if asked and outcome == "refused" and not any(each.finding.is_error for each in standing):
        return [_Error(error) for error in [verdicts.check(asked, compiler_options)] if error]
    if not kernel.options.break_at and any(
        each.has_unseen_index and each.finding.is_error and each in standing for each in refusals
    ):
        _watch_indices()
    worded = [_Error(refusal.finding, refusal.cites_op, refusal.words) for refusal in refusals]
    errors = [each for each in worded if record_unless_accepted(each.finding, kernel.options)]
    recorded = [each.finding for each in worded if not each.finding.accepted_because]
    is_refused = any(finding.is_error for finding in recorded)
    verdict = "refused" if is_refused else "doubtful" if recorded else "accepted"
    _record_verdict(kernel, verdict, assessed)
    return errors


def _for_libtpu(kernel: KernelToCheck) -> verdicts.KernelToCompile | None:
    is_known = kernel.options.chip.name in tpu_compiler.known_chips()
    return kernel.for_compiler() if is_known and tpu_compiler.libtpu_version() else None


def _own_up(kernel: KernelToCheck, refusals: Sequence[_native.Refusal]) -> None:
    for refusal in refusals:
        if refusal.finding.kind == "memory-limit" and not refusal.finding.is_error:
            continue  # It only said that the kernel might not fit.
        at = "".join(f" at {wording.location(x.file, x.line)}" for x in refusal.finding.labels[:1])
        print(
            f"smalti: libtpu {tpu_compiler.libtpu_version()} accepts kernel `{kernel.name}` for "
            f"TPU {kernel.options.chip.name}, though the rule `{refusal.rule}` objects{at}. "
            "That is Smalti's fault, and not the kernel's; please report it.",
            file=sys.stderr,
        )


def _watch_indices() -> None:
    """Runs the refused call once. Whether a promise would be true depends on its operands."""
    token = _is_in_trial.set(True)
    try:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.block_until_ready(compilation.repeat_call_if_pure())
    finally:
        _is_in_trial.reset(token)


def _record_verdict(kernel: KernelToCheck, verdict: str, assessed: Assessment) -> None:
    # With the rules off, fitting is not enough to be accepted.
    has_verdict = kernel.options.has_check("target-refusal") or verdict != "accepted"
    if has_verdict and not kernel.options.compile:
        at = Location(*kernel.site[:3]) if kernel.site else None
        tpu = kernel.options.chip.name
        sizes = (assessed.vmem_bytes, assessed.vmem_limit_bytes)
        report.add_rule_verdict(Verdict(kernel.name, tpu, verdict, kernel.operands, at, *sizes))


def _exception_for(errors: Sequence[_Error]) -> Exception:
    """Of the type that JAX gives the compiler's first error."""
    words = "\n".join(each.words for each in errors if each.words)
    error = verdicts.exception_for([each.finding for each in errors], words)
    first, cites_op, _ = errors[0]
    places = [(label.file, label.line, label.column) for label in first.labels]
    return mosaic.as_mosaic_error(error, first.kernel, places) if cites_op else error
