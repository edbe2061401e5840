"""Lowers TPU kernels for the CPU: JAX's own TPU lowering, then a call of the interpreter."""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import json
import linecache
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax
from jax.experimental import pallas as pl

from smalti import _native
from smalti._base import chips
from smalti._base.hardware import usable_cores
from smalti._base.options import Options, current_options
from smalti._base.tpu_call import TpuCall, cost_estimate_in
from smalti._emulation import (
    async_dispatch,
    hbm,
    interpret_params,
    multihost,
    refusals,
    target_rules,
)
from smalti._emulation.xla_ops import cost_analysis
from smalti._jax_compat import (
    backends,
    collectives,
    compilation,
    frames,
    lowering_rules,
    mosaic,
    pipelines,
    prints,
    stablehlo,
    value_numbering,
)
from smalti._jax_compat.frames import Frame
from smalti._jax_compat.lowering_rules import Rule
from smalti._jax_compat.stablehlo import hlo, ir
from smalti._libtpu import compiled_cycles, verdicts
from smalti._report import baseline, coverage

# Programs look for "tpu_custom_call" in a lowered module, to see that it has a kernel.
TARGET = "tpu_custom_call_emulated"
CONFIG = "tpu_config"  # The frontend attribute that holds what a TPU's call would be given.
_DEFAULT_TIMEOUT = 60
# As on a TPU. XLA's CPU would start independent kernels in different orders on different devices.
_ONE_OP_AT_A_TIME = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@dataclasses.dataclass
class _KernelContext:
    site: Frame | None
    definition: Frame | None
    has_semaphores: bool  # Among its operands or results.
    interpret: Any
    follows_lines: bool  # For breakpoints or coverage.
    jax_accepted: bool = False  # From then on an exception is no `target-refusal`.
    dropped_callbacks: list[Frame | None] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _EmittedKernel:
    digest: str
    options: Options
    needs_pod: bool
    has_aliases: bool
    too_large: _native.CustomCall | None  # Set if it may not fit in HBM: see hbm.may_not_fit.


@dataclasses.dataclass(frozen=True)
class _ExecutableSetup:
    """What a process must do before it runs an executable with kernels. Unpickling does it too."""

    devices: Sequence[Any]
    needs_pod: bool

    def apply(self) -> "_ExecutableSetup":
        async_dispatch.expect_kernel(has_peers=len(self.devices) > 1)
        async_dispatch.note_devices(self.devices)
        _number_devices(self.devices[0].client)
        if self.needs_pod and len({device.process_index for device in self.devices}) > 1:
            multihost.join()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_setup, (self.devices, self.needs_pod)


def _load_setup(*fields: Any) -> _ExecutableSetup:
    return _ExecutableSetup(*fields).apply()


class Lowered(NamedTuple):
    name: str
    source: str | _native.Finding
    operands: Sequence[Any]
    results: Sequence[Any]


_ForCompiler = Callable[[], verdicts.KernelToCompile | None]

_watchers: list[Callable[[Any, Lowered], None]] = []
_keeps_whole_configs = False

# The kernel that is being lowered for the interpreter, rather than for a real TPU.
_call: contextvars.ContextVar[_KernelContext | None] = contextvars.ContextVar("call", default=None)


def register_handler() -> None:
    jax.ffi.register_ffi_target(TARGET, _native.kernel_handler(), platform="cpu")
    _native.set_usable_cores(usable_cores())
    compilation.edit_computations(_prepare_kernels)
    target_rules.install()


def _prepare_kernels(computation: compilation.Computation) -> compilation.Computation:
    """The steps of lowering that need the finished module, its devices or its options."""
    emitted = [kernel for kernel in computation.attached if isinstance(kernel, _EmittedKernel)]
    if not emitted:
        return computation
    _check_hbm(computation.module, emitted)
    setup = _ExecutableSetup(computation.devices, any(each.needs_pod for each in emitted)).apply()
    # These cannot be pickled, and have done their work.
    ours = (_EmittedKernel, verdicts.KernelToCompile, target_rules.KernelToCheck)
    others = [each for each in computation.attached if not isinstance(each, ours)]
    computation = computation._replace(attached=[*others, setup])
    if not setup.needs_pod:
        return computation
    computation = _assign_devices(computation)
    _mark_calls_after_collectives(computation.module, emitted)
    return computation


def has_aliasing_kernel(computation: compilation.Computation) -> bool:
    attached = computation.attached
    return any(isinstance(each, _EmittedKernel) and each.has_aliases for each in attached)


def _check_hbm(module: Any, emitted: Sequence[_EmittedKernel]) -> None:
    large = {each.digest: (each.too_large, each.options) for each in emitted if each.too_large}
    for op, numbers in value_numbering.numbered_calls(module, TARGET) if large else ():
        if found := large.get(stablehlo.ffi_text(op, "digest")):
            call, options = found
            # The first operand is the logical device.
            hbm.check_call(call, numbers[1:], options)


def _assign_devices(computation: compilation.Computation) -> compilation.Computation:
    """Tells the kernels that communicate which devices they run on."""
    numbers = _number_devices(computation.devices[0].client)
    assignment = {
        "devices": [numbers[backends.xla_id(device)] for device in computation.devices],
        "hosts": [device.process_index for device in computation.devices],
        "torus": chips.torus(
            current_options().chip, len(numbers), [device.id for device in computation.devices]
        ),
    }
    module = stablehlo.copy_of(computation.module)
    for call in stablehlo.calls_of(module, TARGET):
        stablehlo.set_ffi_attributes(call, assignment)
    return computation._replace(module=module, options=computation.options | _ONE_OP_AT_A_TIME)


def _mark_calls_after_collectives(module: Any, emitted: Sequence[_EmittedKernel]) -> None:
    """No signal of such a call can end a wait of an earlier one, whatever the kernels allow."""
    digests = {kernel.digest for kernel in emitted if kernel.needs_pod}

    def needs_pod(call: Any) -> bool:
        return stablehlo.is_call_of(call, TARGET) and stablehlo.ffi_text(call, "digest") in digests

    for call in collectives.calls_after_collectives(module, needs_pod):
        stablehlo.set_ffi_attributes(call, {"follows_collective": True})


@functools.lru_cache(maxsize=1)
def _number_devices(client: Any) -> dict[int, int]:
    """Consecutive numbers for the devices, by XLA's ids, which on several hosts have gaps."""
    numbers = {id_: i for i, id_ in enumerate(sorted(map(backends.xla_id, client.devices())))}
    first = min(map(backends.xla_id, client.local_devices()))
    _native.number_devices_from(first, numbers[first])
    return numbers


def install() -> None:
    frames.hide_our_frames()
    frames.cite_library_kernels()
    frames.cite_lines_within_rules()
    frames.keep_source_names(lambda: _call.get() is not None, _leaves_marks)
    frames.keep_parameter_names(lambda: _call.get() is not None)
    frames.keep_whole_stacks(_needs_whole_stacks)
    frames.after_dropping_a_callback(_note_dropped_callback)
    pipelines.install(_leaves_marks)
    prints.install(_leaves_marks)
    verdicts.install()
    lowering_rules.intercept_tpu_custom_call(_lower_custom_call)
    lowering_rules.drop_interpreter_effects(lambda mode: not _is_left_to_jax({"interpret": mode}))
    for primitive, tpu_rule in lowering_rules.KERNEL_PRIMITIVES.items():
        lowering_rules.override_cpu_lowering(primitive, functools.partial(_lower_kernel, tpu_rule))


def _leaves_marks() -> bool:
    """The TPU compiler must see what it would really get."""
    return _call.get() is not None and not current_options().compile


def _needs_whole_stacks() -> bool:
    call = _call.get()
    return call is not None and call.follows_lines and not call.jax_accepted


def _note_dropped_callback(at: Frame | None) -> None:
    if call := _call.get():
        call.dropped_callbacks.append(at)


def after_each_kernel(watcher: Callable[[Any, Lowered], None]) -> None:
    """`watcher` also takes the lowering's context, and may emit ops of its own."""
    _watchers.append(watcher)


def keep_whole_configs() -> None:
    """Otherwise `CONFIG` lacks the Mosaic module, which is large."""
    global _keeps_whole_configs
    _keeps_whole_configs = True


def watch_real_kernels() -> None:
    """Tells the watchers of the kernels that go to a real TPU, in a process with no emulation."""

    def lower(tpu_rule: Rule, ctx: Any, *operands: Any, **params: Any) -> Any:
        results = tpu_rule(ctx, *operands, **params)
        described, source = _import(params, operands, [r.type for r in results], frames.call_site())
        for watcher in _watchers:
            watcher(ctx, Lowered(described.kernel_name, source, operands, results))
        return results

    lowering_rules.intercept_tpu_custom_call(lower)


def _import(
    params: Mapping[str, Any], operands: Sequence[Any], results: Sequence[Any], site: Frame | None
) -> tuple[_native.CustomCall, str | _native.Finding]:
    described = _describe(params, [operand.type for operand in operands], results, site)
    return described, mosaic.import_kernel(mosaic.mosaic_module(params["config"]), described)


def _is_left_to_jax(params: Mapping[str, Any]) -> bool:
    if params.get("interpret") and current_options().keep_interpret:
        return True
    settings = (params.get(name) for name in ("interpret", "compiler_params", "mesh"))
    return any(map(lowering_rules.is_for_gpu, (*settings, *params.get("meshes", ()))))


def _lower_kernel(tpu_rule: Rule, cpu_rule: Rule, ctx: Any, *args: Any, **params: Any) -> Any:
    if _is_left_to_jax(params):
        return cpu_rule(ctx, *args, **params)
    _register_cells()
    options = current_options()
    call = _KernelContext(
        site=frames.call_site(),
        definition=refusals.definition(params),
        has_semaphores=any(map(lowering_rules.holds_semaphores, (*ctx.avals_in, *ctx.avals_out))),
        interpret=params.get("interpret"),
        follows_lines=bool(options.break_at or options.coverage) and not options.compile,
    )
    token = _call.set(call)
    try:
        with frames.keeping_source_lines(), _debug_checks():
            results = tpu_rule(ctx, *args, **params)
    except Exception as error:
        if not call.jax_accepted:
            refusals.record(error, params, call.site)
        raise
    finally:
        _call.reset(token)
    lowering_rules.pass_tokens_through(ctx)
    return results


def _register_cells() -> None:
    """A notebook's cells are in no file. IPython leaves them in linecache, without a time."""
    for file, entry in list(linecache.cache.items()):
        if len(entry) > 1 and entry[1] is None:
            _native.register_source(file, "".join(entry[2]))


def _debug_checks() -> contextlib.AbstractContextManager[Any]:
    """JAX drops pl.debug_check by default. The TPU compiler must see what it would really get."""
    options = current_options()
    forced = options.has_check("assertion") and not options.compile
    forced = forced and not lowering_rules.has_turned_off_debug_checks()
    return pl.enable_debug_checks(True) if forced else contextlib.nullcontext()


def _lower_custom_call(tpu_rule: Rule, ctx: Any, *operands: Any, **params: Any) -> Any:
    call = _call.get()
    if call is None:
        return tpu_rule(ctx, *operands, **params)
    result_types, config, frontend = stablehlo.try_tpu_custom_call(
        tpu_rule, ctx, *operands, **params
    )
    call.jax_accepted = True
    described, source = _import(params, operands, result_types, call.site)
    on_host = [i for i, aval in enumerate(ctx.avals_in) if lowering_rules.is_on_host(aval)]
    devices, options = lowering_rules.device_count(ctx), current_options()
    for_compiler = functools.partial(
        _for_compiler, call, described, config, source, on_host, devices, options
    )
    if isinstance(source, _native.Finding):
        fail(source, for_compiler)
    refusals.warn_of_callbacks(described.kernel_name, call.dropped_callbacks, call.site)
    if problem := interpret_params.problem_with(call.interpret):
        advice = "use --keep-interpret to leave this call to JAX's interpreter"
        raise_unsupported(described.kernel_name, problem, advice, call.site)
    return emit_kernel(
        ctx,
        source,
        described.kernel_name,
        operands,
        result_types,
        aliases=dict(described.aliases),
        has_side_effect=described.side_effects != _native.SideEffects.PURE,
        for_compiler=for_compiler,
        site=call.site,
        settings=interpret_params.translate(call.interpret),
        # For programs that read a call's settings out of its module.
        frontend=frontend
        | {CONFIG: config if _keeps_whole_configs else described.backend_config}
        | cost_analysis.annotation(ctx, **cost_estimate_in(described.backend_config)),
    )


def _for_compiler(
    call: _KernelContext,
    described: _native.CustomCall,
    config: str,
    source: str | _native.Finding,
    on_host: Sequence[int],
    devices: int,
    options: Options,
) -> verdicts.KernelToCompile | None:
    plain = TpuCall.of(described)
    operands, results = list(plain.operands), list(plain.results)
    # A call's config says neither which operands are on the host, nor which arrays are semaphores.
    for i in on_host:
        operands[i] = operands[i]._replace(memory_space="host")
    declared = _native.describe_kernel(source, plain.name) if isinstance(source, str) else None
    if isinstance(declared, _native.CustomCall):
        for ours, theirs in ((operands, declared.operands), (results, declared.results)):
            ours[:] = (
                a._replace(semaphores=b.semaphores) for a, b in zip(ours, theirs, strict=True)
            )
    elif call.has_semaphores:
        return None
    complete = dataclasses.replace(
        plain, backend_config=config, operands=tuple(operands), results=tuple(results)
    )
    return verdicts.KernelToCompile(complete, options, call.definition, call.site, devices)


def emit_kernel(
    ctx: Any,
    source: str,
    name: str,
    operands: Sequence[Any],
    result_types: Sequence[Any],
    *,
    aliases: Mapping[int, int],
    has_side_effect: bool,
    origin: str | None = None,
    for_compiler: _ForCompiler,
    site: Frame | None,
    settings: interpret_params.InterpretParamsCompat = interpret_params.DEFAULTS,
    frontend: Mapping[str, str] | None = None,
) -> list[Any]:
    """Emits a call of a kernel of the dialect. Plans it now, to raise `unsupported` at once.

    `origin` is the file to cite for ops that have no location of their own.
    """
    options = current_options()
    origin = origin or name
    digest = hashlib.sha256(f"{origin}\0{source}".encode()).hexdigest()
    if options.dump:
        stem = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:100]
        _dump(options.dump, f"{stem}-{digest[:8]}.mlir", source)
    needs_pod = _native.plan(digest, source, origin, options.chip)
    if isinstance(needs_pod, _native.Finding):
        fail(needs_pod, for_compiler)
    if options.coverage:
        coverage.add_kernel(digest, source, origin, options.chip)
    if options.compile and (to_compile := for_compiler()):
        compilation.attach_to_computation(ctx, to_compile)
        options = options.without_check("memory-limit")  # The compiler's own figure is exact.
    spelled = ", ".join(f"{x.type.element_type}{list(x.type.shape)}" for x in operands)
    compilation.attach_to_computation(
        ctx,
        target_rules.KernelToCheck(
            name, digest, source, origin, spelled, site, options, for_compiler
        ),
    )
    too_large = None
    if options.has_check("memory-limit"):
        types = [*(operand.type for operand in operands), *result_types]
        too_large = hbm.may_not_fit(ctx, types, source, origin, options.chip)
    emitted = _EmittedKernel(digest, options, needs_pod, bool(aliases), too_large)
    compilation.attach_to_computation(ctx, emitted)

    devices = lowering_rules.device_count(ctx)
    async_dispatch.expect_kernel(has_peers=devices > 1)
    attributes: dict[str, stablehlo.FfiValue] = {
        "kernel": source,
        "digest": digest,
        "name": origin,
        "tpu": options.chip.name,
        # The limits are checked when the computation is compiled, under its compiler options.
        "checks": options.without_check("memory-limit").checks,
        "exact": options.numerics == "exact",
        "rough": options.numerics == "rough",
        "gathers_wrap": mosaic.gathers_wrap(),
        "threads": options.threads or 0,
        "device_count": devices,
        "accepted": "\n".join(options.accept),
        "breakpoints": "\n".join(options.break_at),
        "seed": options.seed,
        "timeout_ms": math.ceil(1000 * (options.timeout or _DEFAULT_TIMEOUT)),
        "devices": [],
        "hosts": [],
        "torus": [],
        "follows_collective": False,
        "profiled": options.profile is not None,
        "schedule": _schedule_for(source, origin, options, devices),
        "keep_going": options.keep_going,
        "in_baseline": baseline.has_kernel(options.baseline, name),
        "counts_blocks": options.coverage is not None,
        "time_limit_ms": 0 if options.break_at else math.ceil(1000 * (options.time_limit or 0)),
        "unfilled": [],
        **dataclasses.asdict(settings),
    }
    results = stablehlo.ffi_call(
        TARGET,
        [logical_device(devices), *operands],
        result_types,
        attributes,
        aliases={operand + 1: result for operand, result in aliases.items()},
        has_side_effect=has_side_effect,
        frontend_attributes=frontend,
    )
    for watcher in _watchers:
        watcher(ctx, Lowered(name, source, operands, results))
    return results


def _dump(folder: Path, name: str, source: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source, encoding="utf-8")
    except OSError as error:
        message = f"Smalti cannot write a kernel to the dump folder {folder}: {error.strerror}"
        raise type(error)(message) from None


def _schedule_for(source: str, origin: str, options: Options, devices: int) -> list[int]:
    if options.profile is None or not options.profile.uses_compiler:
        return []
    return compiled_cycles.schedule_of(source, origin, options, devices)


def logical_device(devices: int) -> Any:
    """The device's index in the mesh, from which a kernel works out its axis indices."""
    if devices > 1:
        return hlo.partition_id()
    u32 = ir.IntegerType.get_unsigned(32)
    scalar = ir.RankedTensorType.get([], u32)
    return hlo.constant(ir.DenseElementsAttr.get_splat(scalar, ir.IntegerAttr.get(u32, 0)))


def _describe(
    params: Mapping[str, Any], operands: Sequence[Any], results: Sequence[Any], site: Frame | None
) -> _native.CustomCall:
    operand_spaces, result_spaces = mosaic.memory_spaces(params["config"])
    effects = params["has_side_effects"]
    if isinstance(effects, bool):
        effects = _native.SideEffects["SIDE_EFFECTING" if effects else "PURE"]
    call = _native.CustomCall()
    call.kernel_name = params["kernel_name"] or "kernel"
    call.backend_config = mosaic.backend_config(params["config"])
    call.side_effects = _native.SideEffects[effects.name]
    call.metadata = json.dumps(dict(params["metadata"])) if params["metadata"] else ""
    call.operands = _arrays(operands, operand_spaces)
    call.results = _arrays(results, result_spaces)
    call.aliases = list(params["input_output_aliases"])
    call.call_site = [_native.Frame(*site)] if site else []
    return call


def _arrays(types: Sequence[Any], spaces: Mapping[int, str]) -> list[_native.CallArray]:
    return [
        _native.CallArray(array.shape, str(array.element_type).removeprefix("u"), spaces.get(i, ""))
        for i, array in enumerate(map(ir.RankedTensorType, types))
    ]


def raise_unsupported(kernel: str, problem: str, advice: str, site: Frame | None) -> NoReturn:
    """Raises `unsupported` for a call as a whole."""
    places = [_native.Label(_native.Frame(*site), "the kernel is called here")] if site else []
    fail(_native.make_finding("unsupported", True, kernel, problem, places, advice))


def fail(finding: _native.Finding, for_compiler: _ForCompiler | None = None) -> NoReturn:
    # If a TPU would refuse the kernel too, that matters more than what Smalti lacks.
    to_compile = for_compiler() if for_compiler and current_options().compile else None
    if to_compile and (refusal := verdicts.check(to_compile, {})):
        verdicts.raise_errors([refusal])
    _native.record(finding, current_options().chip.name)
    raise verdicts.exception_for([finding])
