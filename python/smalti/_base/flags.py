"""The options' flags, for the command line and pytest."""

from typing import Any

# Each option's keywords for argparse. One that is not given is None.
FLAGS: dict[str, dict[str, Any]] = {
    "tpu": {"metavar": "CHIP", "help": "v4, v5e, v5p, v6e (default), 7x, or a slice like v6e-8"},
    "devices": {"metavar": "N", "type": int, "help": "how many devices in all (default: 1)"},
    "checks": {
        "metavar": "LIST",
        "help": "all (default; all but nan), none, or kinds of finding with commas",
    },
    "accept": {
        "action": "append",
        "metavar": "FINDING",
        "help": "'KIND at FILE:LINE: REASON' or 'KIND in KERNEL: REASON' is known; repeatable",
    },
    "break_at": {
        "action": "append",
        "metavar": "FILE:LINE[@i,j]",
        "help": "open pdb before that line of a kernel, at that grid point; or, for `error`, at "
        "each error; repeatable",
    },
    "strict": {"action": "store_true", "default": None, "help": "warnings fail too"},
    "seed": {"metavar": "S", "type": int, "help": "which legal interleaving to run (default: 0)"},
    "timeout": {
        "metavar": "SECONDS",
        "type": float,
        "help": "how long a kernel waits for a device that does not arrive (default: 60)",
    },
    "numerics": {
        "metavar": "MODE",
        "help": "tpu (default) rounds as a TPU does; rough also errs as one; exact is IEEE",
    },
    "threads": {"metavar": "N", "type": int, "help": "for each kernel (default: the usable cores)"},
    "keep_interpret": {
        "action": "store_true",
        "default": None,
        "help": "leave calls that ask for interpret=... to JAX",
    },
    "report": {"metavar": "FILE", "help": "write the findings and kernels as JSON"},
    "dump": {"metavar": "DIR", "help": "write each kernel as Smalti .mlir"},
    "keep_going": {
        "action": "store_true",
        "default": None,
        "help": "record each error and go on; the run still fails",
    },
    "baseline": {"metavar": "FILE", "help": "accept the findings in this baseline"},
    "write_baseline": {
        "metavar": "FILE",
        "help": "go on after errors, and save the findings as a baseline; they fail nothing",
    },
    "sarif": {"metavar": "FILE", "help": "write the findings as SARIF 2.1.0"},
    "coverage": {"metavar": "FILE", "help": "write the kernels' lines and branches as LCOV"},
    "time_limit": {
        "metavar": "SECONDS",
        "type": float,
        "help": "end a kernel call that runs for longer with a `timeout` error",
    },
    "plain_children": {
        "action": "store_true",
        "default": None,
        "help": "do not emulate TPUs in Python's child processes",
    },
}
# Those of `smalti compile` and `pytest --smalti-compile` alone.
COMPILE_FLAGS: dict[str, dict[str, Any]] = {
    "compile_timeout": {
        "metavar": "SECONDS",
        "type": int,
        "help": "how long the TPU compiler may take for one kernel (default: 600)",
    },
}


def flag_of(name: str, prefix: str = "--") -> str:
    return prefix + name.removesuffix("_at").replace("_", "-")  # `break` is a keyword.
