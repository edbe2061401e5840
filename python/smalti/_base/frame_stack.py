"""Spares CPython a system call for many of JAX's function calls.

CPython keeps frames in chunks of 16 KiB. It maps one when the stack grows past a chunk, and unmaps
it on the return, which a deep recursion such as JAX's tracing does thousands of times.
"""

from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def call_in_large_chunk(function: Callable[[], _Result]) -> _Result:
    __tracebackhide__ = True
    return function()


# A frame of just over 512 KiB gets a chunk of 1 MiB, whose other half serves the calls within it.
call_in_large_chunk.__code__ = call_in_large_chunk.__code__.replace(co_stacksize=1 << 16)
