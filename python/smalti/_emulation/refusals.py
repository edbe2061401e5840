"""Findings, at the user's own lines, for what JAX's TPU lowering refuses or drops."""

from collections.abc import Iterable, Mapping
from typing import Any

from smalti import _native
from smalti._base.options import Options, current_options
from smalti._jax_compat import frames
from smalti._jax_compat.frames import Frame
from smalti._report.report import Location, Verdict, add_rule_verdict, add_verdict

_INTERPRET_HELP = (
    "Smalti runs calls with interpret=... as a TPU would; if this kernel is not meant for a TPU, "
    "--keep-interpret leaves it to JAX"
)


def _bodies(params: Mapping[str, Any]) -> list[Any]:
    return [params["jaxpr"]] if "jaxpr" in params else list(params.get("jaxprs", ()))


def definition(params: Mapping[str, Any]) -> Frame | None:
    """Where the body of the kernel with these parameters is written."""
    return next(map(frames.definition_of, _bodies(params)), None)


def record(error: Exception, params: Mapping[str, Any], call_site: Frame | None) -> None:
    """Records the finding, and adds its lines to `error`, whose traceback does not show them."""
    name = params.get("name") or params.get("kernel_name")
    name = name or "_".join(map(frames.name_of, _bodies(params)))
    places = [_refused_location(error, params), (call_site, "the kernel is called here")]
    labels = [_native.Label(_native.Frame(*frame), text) for frame, text in places if frame]
    help_text = _INTERPRET_HELP if params.get("interpret") else ""

    def finding(message: str) -> _native.Finding:
        return _native.make_finding("target-refusal", True, name, message, labels, help_text)

    chip = current_options().chip.name
    headline = f"JAX cannot lower this kernel for TPU {chip}"
    reason = " ".join(str(error).split("\n\n")[0].split())
    at = Location(*call_site[:3]) if call_site else None
    add = add_verdict if current_options().compile else add_rule_verdict
    add(Verdict(name, chip, "refused", "", at, None, None))
    _native.record(finding(f"{headline}: {reason or type(error).__name__}"), chip)
    error.add_note(finding(headline).render(False).rstrip())


def _refused_location(error: Exception, params: Mapping[str, Any]) -> tuple[Frame | None, str]:
    if line := frames.refused_line(error):
        return line, "refused here"
    if block := frames.refused_block(error):
        return block, "this block is refused"
    return definition(params), "the kernel is defined here"


def warn_of_callbacks(kernel: str, lines: Iterable[Frame | None], call_site: Frame | None) -> None:
    options = current_options()
    for line in lines if options.has_check("dropped-callback") else ():
        places = [(line, "never called"), (call_site, "the kernel is called here")]
        finding = _native.make_finding(
            "dropped-callback",
            False,
            kernel,
            "JAX drops a jax.debug.callback from a TPU kernel",
            [_native.Label(_native.Frame(*frame), text) for frame, text in places if frame],
            "use pl.debug_print, or stop at this line with --break",
        )
        record_unless_accepted(finding, options)


def record_unless_accepted(finding: _native.Finding, options: Options) -> bool:
    """For a finding from before a kernel runs. Returns whether it is an error to raise."""
    is_accepted = _native.accept(finding, "\n".join(options.accept))
    raises = finding.is_error and not (is_accepted or options.keep_going)
    (_native.record if raises else _native.record_unseen)(finding, options.chip.name)
    return raises
