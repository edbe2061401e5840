"""Gets the TPU compiler's verdict on a kernel, and turns a refusal into a finding."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from smalti import _native
from smalti._base import chips
from smalti._base.options import Options
from smalti._base.tpu_call import TpuCall
from smalti._jax_compat import compilation, mosaic
from smalti._jax_compat.frames import Frame
from smalti._libtpu import compiler_errors, tpu_compiler, verdict_cache
from smalti._libtpu.compiler_errors import Refusal
from smalti._libtpu.tpu_compiler import Answer, Question
from smalti._report.report import Location, Verdict, add_verdict

_MAX_LINES = 4  # Of a refused op's traceback.


class KernelToCompile(NamedTuple):
    """A call as a TPU would get it."""

    call: TpuCall
    options: Options
    definition: Frame | None
    site: Frame | None
    devices: int  # Of its computation.


def install() -> None:
    """As on a TPU, kernels are compiled with their computation, under its compiler options."""
    compilation.before_compiling(_check_all)


def _check_all(attached: Sequence[Any], compiler_options: Mapping[str, Any]) -> None:
    kernels = dict.fromkeys(kernel for kernel in attached if isinstance(kernel, KernelToCompile))
    raise_errors([error for kernel in kernels if (error := check(kernel, compiler_options))])


def exception_for(errors: Sequence[_native.Finding], words: str = "") -> Exception:
    """`words` are the compiler's, for programs that look for them."""
    codes = {"memory-limit": "RESOURCE_EXHAUSTED", "unsupported": "UNIMPLEMENTED"}
    text = "\n\n".join(error.render(False).rstrip() for error in errors)
    text += f"\n\nIn the TPU compiler's words: {words}" if words else ""
    error: Exception = jax.errors.JaxRuntimeError(
        f"{codes.get(errors[0].kind, 'INTERNAL')}: {text}"
    )
    return error


def raise_errors(errors: Sequence[_native.Finding]) -> None:
    if errors:
        raise exception_for(errors)


def question_about(
    call: TpuCall, chip: _native.Chip, options: Iterable[tuple[str, Any]], devices: int
) -> Question:
    # For a kernel that does not communicate, the number of devices makes no difference.
    return Question(call, chip.name, tuple(sorted(options)), devices if call.communicates() else 1)


def answer_for(kernel: KernelToCompile, compiler_options: Mapping[str, Any]) -> Answer:
    for_tpu = [item for item in compiler_options.items() if not item[0].startswith("xla_cpu_")]
    question = question_about(kernel.call, kernel.options.chip, for_tpu, kernel.devices)
    return cached_answer(question, kernel.options.compile_timeout)


def check(kernel: KernelToCompile, compiler_options: Mapping[str, Any]) -> _native.Finding | None:
    """Records the verdict and any finding. Returns an error, which the caller must show."""
    chip = kernel.options.chip
    answer = answer_for(kernel, compiler_options)
    if answer.outcome == "accepted":
        # On some chips the compiler says what the limit is only if the kernel sets it.
        limit = answer.vmem_limit_bytes or chips.scoped_vmem_bytes(chip, compiler_options.items())
        _record_verdict(kernel, "accepted", answer.vmem_bytes, limit)
        return None
    refusal = explain(answer, chip.name)
    verdict = "not-asked" if refusal.kind == "unsupported" else answer.outcome
    _record_verdict(kernel, verdict, refusal.vmem_bytes, refusal.vmem_limit_bytes)
    return _record_finding(kernel, refusal)


def explain(answer: Answer, chip: str) -> Refusal:
    compiler = f"the compiler for TPU {chip}"
    if answer.outcome == "crashed":
        return Refusal("target-refusal", f"{compiler} crashed on this kernel: {answer.text}")
    if answer.outcome == "timed-out":
        reason = f"{compiler} was stopped: {answer.text}"
        return Refusal("target-refusal", reason, help="--compile-timeout gives it longer")
    if answer.outcome == "unavailable":
        reason = f"Smalti could not ask {compiler}: {' '.join(answer.text.split())[:600]}"
        return Refusal("unsupported", reason)
    if compiler_errors.is_about_versions(answer.text):
        reason = f"libtpu {tpu_compiler.libtpu_version()} is too old for JAX {jax.__version__}"
        return Refusal("unsupported", reason, help=tpu_compiler.INSTALL_LIBTPU)
    refusal = compiler_errors.read(answer.text)
    return dataclasses.replace(refusal, reason=f"{compiler} refuses this kernel: {refusal.reason}")


def _record_verdict(
    kernel: KernelToCompile, verdict: str, vmem_bytes: int | None = None, limit: int | None = None
) -> None:
    at = kernel.site or kernel.definition
    add_verdict(
        Verdict(
            kernel=kernel.call.name,
            tpu=kernel.options.chip.name,
            verdict=verdict,
            operands=", ".join(map(str, kernel.call.operands)),
            location=Location(*at[:3]) if at else None,
            vmem_bytes=vmem_bytes,
            vmem_limit_bytes=limit,
        )
    )


def _record_finding(kernel: KernelToCompile, refusal: Refusal) -> _native.Finding:
    lines = [Frame(*place) for place in refusal.locations[:_MAX_LINES]]
    places = {line: "reached from here" if i else "refused here" for i, line in enumerate(lines)}
    if not places and kernel.definition:
        places[kernel.definition] = "the kernel is defined here"
    if kernel.site:
        places.pop(kernel.site, None)
        places[kernel.site] = "the kernel is called here"
    labels = [_native.Label(_native.Frame(*frame), text) for frame, text in places.items()]
    finding = _native.make_finding(
        refusal.kind, True, kernel.call.name, refusal.reason, labels, refusal.help
    )
    _native.record(finding, kernel.options.chip.name)
    return finding


def cached_answer(question: Question, seconds: float) -> Answer:
    """Acceptances are keyed without source locations. Refusals cite lines, so need them."""
    exact_key = _key(question, question.call.backend_config)
    if answer := verdict_cache.read(exact_key):
        return answer
    unplaced = mosaic.mosaic_text(question.call.module(), locations=False)
    movable_key = _key(question, question.call.config_with_body(unplaced))
    if answer := verdict_cache.read(movable_key):
        return answer
    answer = tpu_compiler.ask(question, seconds)
    if answer.outcome == "accepted":
        verdict_cache.write(movable_key, answer)
    elif answer.outcome == "refused" and compiler_errors.is_about_the_kernel(answer.text):
        verdict_cache.write(exact_key, answer)
    return answer


def _key(question: Question, config: str) -> str:
    call = dataclasses.replace(question.call, backend_config=config)
    compiler = (tpu_compiler.libtpu_version(), tpu_compiler.init_args(), jax.__version__)
    facts = (verdict_cache.VERSION, compiler, dataclasses.replace(question, call=call))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
