"""The only process that loads libtpu. It answers the questions of tpu_compiler.py."""

import dataclasses
import functools
import json
import re
import resource
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

from smalti._base import linux, tpu_call
from smalti._libtpu import schedule_dump, tpu_compiler
from smalti._libtpu.tpu_compiler import Answer, Question

_KERNEL = "smalti_kernel"
_HELPER = "smalti_semaphores"
_VMEM = 1  # XLA's number for that memory space.
_FATAL_SIGNALS = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGTRAP", "SIGTERM")


@functools.cache
def _sharding(chip: str, count: int) -> Any:
    import jax
    from jax.experimental import topologies

    name, keywords = tpu_compiler.topology(chip, count)
    devices = topologies.get_topology_desc(name, "tpu", **keywords).devices[:count]
    # libtpu's own handlers would try to file a crash report.
    for fatal in _FATAL_SIGNALS:
        signal.signal(getattr(signal, fatal), signal.SIG_DFL)
    return jax.NamedSharding(jax.sharding.Mesh(devices, ("device",)), jax.P())


def _semaphores(array: tpu_call.Array) -> Any:
    """An array of semaphores, which only a kernel can allocate."""
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu as pltpu

    kind = pltpu.SemaphoreType.DMA if array.semaphores == "dma" else pltpu.SemaphoreType.REGULAR
    spec = pl.BlockSpec(memory_space=pltpu.SEMAPHORE)
    return pl.pallas_call(lambda _: None, kind(array.shape), out_specs=spec, name=_HELPER)()


def _lower(question: Question, sharding: Any) -> Any:
    """A computation that is only this call, on each device."""
    import jax
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    from smalti._jax_compat import lowering_rules, stablehlo

    call = question.call

    def dtype(array: tpu_call.Array) -> Any:
        return jax.numpy.dtype(tpu_call.DTYPES[array.element_type])

    def placed(array: tpu_call.Array) -> Any:
        return (
            sharding.with_memory_kind("pinned_host") if array.memory_space == "host" else sharding
        )

    # XLA must keep the call even if the computation returns none of its results.
    kept = dataclasses.replace(call, side_effects="SIDE_EFFECTING")
    results = [jax.core.ShapedArray(array.shape, dtype(array)) for array in call.results]
    kernel = Primitive(_KERNEL)
    kernel.multiple_results = True
    kernel.def_effectful_abstract_eval(lambda *_: (results, lowering_rules.side_effects()))
    mlir.register_lowering(
        kernel,
        lambda ctx, *operands: stablehlo.tpu_custom_call(
            kept, operands, stablehlo.result_types(ctx)
        ),
    )
    # A semaphore cannot leave a computation.
    returned = [i for i, array in enumerate(call.results) if not array.semaphores]

    def computation(_: Any, *operands: Any) -> list[Any]:
        pairs = zip(call.operands, operands, strict=True)
        values = kernel.bind(*(_semaphores(array) if array.semaphores else x for array, x in pairs))
        return [values[i] for i in returned]

    on_each = jax.shard_map(
        computation, mesh=sharding.mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False
    )

    # The first argument ties the computation to the chip, even if the kernel has none.
    arrays = (tpu_call.Array((), "i32", ""), *call.operands)
    arguments = [jax.ShapeDtypeStruct(a.shape, dtype(a), sharding=placed(a)) for a in arrays]
    out_shardings = [placed(call.results[i]) for i in returned]
    whole = on_each if question.devices > 1 else computation
    return jax.jit(whole, out_shardings=out_shardings, keep_unused=True).lower(*arguments)


def _vmem(compiled_text: str, key: str) -> int | None:
    lists = re.findall(rf'"{key}":(\[[^\]]*\])', _kernel_line(compiled_text))
    entries = json.loads(lists[-1]) if lists else []
    sizes = [int(e.get("size", 0)) for e in entries if int(e.get("memory_space", 0)) == _VMEM]
    return sum(sizes) if sizes else None


def _kernel_line(compiled_text: str) -> str:
    lines = compiled_text.splitlines()
    calls = (line for line in lines if 'custom_call_target="tpu_custom_call"' in line)
    return next(line for line in calls if not line.lstrip().startswith(f"%{_HELPER}"))


def _answer(question: Question) -> Answer:
    import jax

    try:
        sharding = _sharding(question.chip, question.devices)
    except RuntimeError as error:
        slice_name = tpu_compiler.topology(question.chip, question.devices)[0]
        return Answer("unavailable", f"this libtpu cannot compile for TPU {slice_name}: {error}")
    lowered = _lower(question, sharding)
    try:
        text = lowered.compile(dict(question.options)).as_text()
    except Exception as error:
        # JAX may have rewritten libtpu's error, without its location.
        for link in (error, error.__cause__, error.__context__):
            if isinstance(link, jax.errors.JaxRuntimeError):
                return Answer("refused", str(link))
        raise
    return Answer(
        "accepted",
        vmem_bytes=_vmem(text, "used_scoped_memory_configs") or 0,
        vmem_limit_bytes=_vmem(text, "scoped_memory_configs"),
    )


def _serve(pipe: Connection, dumps: str) -> None:
    while True:
        try:
            question = pipe.recv()
        except EOFError:
            return
        try:
            if question is None:
                _sharding("v4", 1)  # Loads libtpu, every release of which knows this chip.
            answer = Answer("accepted") if question is None else _answer(question)
            if dumps:
                answer = dataclasses.replace(
                    answer, schedule=tuple(schedule_dump.take(dumps, _KERNEL))
                )
        except Exception as error:
            answer = Answer("unavailable", f"{type(error).__name__}: {error}")
        pipe.send(answer)


if __name__ == "__main__":
    # Before JAX is imported: a process with threads cannot change its namespaces.
    linux.unshare_network()
    linux.die_with_parent(int(sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _serve(Connection(int(sys.argv[1])), sys.argv[3])
