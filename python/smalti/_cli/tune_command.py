"""`smalti tune`: a search whose factory, space and arguments are given on the command line."""

import argparse
import ast
import re
import sys
from typing import Any

from smalti._base import chips, exit_status, wording
from smalti._base.flags import FLAGS, flag_of
from smalti._base.options import Options
from smalti._cli import functions, parsing
from smalti._session import session

_CONSTANTS: dict[str, Any] = {"true": True, "false": False, "none": None}


def add_to(commands: Any) -> None:
    forms = "FILE.py:FACTORY NAME=VALUE,VALUE... [--arg ARRAY]..."
    parser = parsing.add_command(
        commands, "tune", "rank block sizes by predicted time", forms, _main
    )
    parser.add_argument(
        "factory",
        metavar="FILE.py:FACTORY",
        help="it takes the settings by name, and returns a function",
    )
    parser.add_argument(
        "space", nargs="+", metavar="NAME=VALUES", help="a setting's values, with commas"
    )
    functions.add_arguments(parser)
    parser.add_argument(
        "--reference", metavar="NAME", help="the file's function that gives the right result"
    )
    for name in ("tpu", "devices", "numerics"):
        parser.add_argument(flag_of(name), **FLAGS[name])
    parsing.add_tolerance(parser)
    parsing.add_compiler(parser)


class _WordsAsConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(_CONSTANTS.get(node.id.lower(), node.id))


def _value(text: str) -> Any:
    """A Python literal, in which words need no quotes, or else the text itself."""
    try:
        return ast.literal_eval(_WordsAsConstants().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, TypeError, ValueError):
        return text


def _values(text: str) -> list[Any]:
    # A comma within brackets or quotes belongs to its value.
    values, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [_value(value.strip()) for value in values if value.strip()]


def _space(words: list[str]) -> dict[str, list[Any]]:
    space = {}
    for word in words:
        name, _, values = word.partition("=")
        if not name.isidentifier() or not _values(values):
            raise ValueError(f"{word!r} is not a setting with its values, such as block=128,256")
        if name in space:
            raise ValueError(f"the setting {name} is given twice")
        space[name] = _values(values)
    return space


def _main(args: argparse.Namespace) -> int:
    with parsing.as_usage_error(args):
        file, name = functions.split(args.factory, "factory, as kernels.py:make")
        space = _space(args.space)
        options = Options().updated(tpu=args.tpu, devices=args.devices, numerics=args.numerics)
        chips.figures_of(options.chip)
        session.start(options, report_at_exit=False)
        arguments = [functions.argument(text) for text in args.arg]
    names = functions.load(file)
    from smalti._timing import tuner

    try:
        with parsing.as_usage_error(args):
            tuning = tuner.tune(
                functions.named(names, name, file),
                space,
                arguments,
                reference=functions.named(names, args.reference, file) if args.reference else None,
                tolerance=parsing.tolerance(args),
                compiler=args.compiler,
                executor=None,
                progress=sys.stderr.isatty(),
            )
    except RuntimeError as error:
        print(f"smalti: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return exit_status.INTERRUPTED
    print(f"{tuning}\nbest: {wording.printable(wording.settings(tuning.best))}")
    return 0
