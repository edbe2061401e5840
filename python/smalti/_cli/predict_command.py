"""`smalti predict`: the profile of one function, from its arguments' shapes."""

import argparse
import sys
from typing import Any

from smalti._base import exit_status
from smalti._base.flags import FLAGS, flag_of
from smalti._base.options import Options
from smalti._cli import functions, parsing
from smalti._session import session


def add_to(commands: Any) -> None:
    purpose = "profile a function without running its arithmetic"
    forms = "FILE.py:FUNCTION [--arg ARRAY]..."
    parser = parsing.add_command(commands, "predict", purpose, forms, _main)
    parser.add_argument("function", metavar="FILE.py:FUNCTION", help="it takes the arrays")
    functions.add_arguments(parser)
    for name in ("tpu", "devices"):
        parser.add_argument(flag_of(name), **FLAGS[name])
    parsing.add_profile_files(parser)
    parsing.add_compiler(parser)


def _main(args: argparse.Namespace) -> int:
    with parsing.as_usage_error(args):
        file, name = functions.split(args.function, "function, as kernels.py:attend")
        options = Options().updated(tpu=args.tpu, devices=args.devices)
        profiling = parsing.profiling(args, options, [file])
        session.start(options, report_at_exit=False)
        arguments = [functions.argument(text) for text in args.arg]
    names = functions.load(file)
    from smalti._report import profile_output
    from smalti._timing import predictor

    try:
        with parsing.as_usage_error(args):
            work = predictor.workload(functions.named(names, name, file), arguments)
        kernels, prediction = predictor.profile(work, compiler=args.compiler)
    except RuntimeError as error:
        print(f"smalti: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return exit_status.INTERRUPTED
    return 0 if profile_output.write(kernels, prediction, profiling, sys.stdout) else 1
