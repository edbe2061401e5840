"""Checks the README and docs/ against the product. docs/contributing.md gives the conventions."""

import ast
import dataclasses
import doctest
import functools
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from smalti._libtpu import tpu_compiler

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
COMMANDS = [
    f"smalti {name}" for name in ("run", "compile", "profile", "predict", "tune", "compare")
]
CALL = re.compile(r"(?<![\w/.-])(?<!install )(smalti [a-z]+\b|smalti-opt|smalti-interp)(.*)")
STATUS = "echo $?"
# On these pages, an option that stands alone is Smalti's. The others speak of other programs too.
REFERENCE = {"checks.md", "compile.md", "devices.md", "from_interpret.md", "timing.md", "usage.md"}


@dataclasses.dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    file: str  # The word after the language.
    text: str
    command: str  # As in "..., from `COMMAND`:" just above the block.

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@functools.cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def inline_tokens(page):
    return [child for token in tokens_of(page) for child in token.children or ()]


def blocks_of(page):
    prose = ""
    for token in tokens_of(page):
        if token.type == "inline":
            prose = " ".join(token.content.split())
        elif token.type == "fence":
            language, _, file = token.info.partition(" ")
            lead = re.search(r"[Ff]rom `([^`]+)`:$", prose)
            yield Block(page, token.map[0] + 1, language, file, token.content, lead and lead[1])
            prose = ""


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def each_block(*languages):
    return pytest.mark.parametrize("block", [b for b in BLOCKS if b.language in languages], ids=str)


@functools.cache
def without_network():
    prefix = ["unshare", "-rn"]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"]).returncode == 0
    return prefix if works else []


@pytest.fixture
def shell(tmp_path):
    """Runs commands in one folder, which starts with a copy of examples/."""
    if sys.version_info < (3, 12):
        pytest.skip("the pages show the output of the newest JAX, which needs Python 3.12")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    settings = {"PATH": PATH, "XDG_CACHE_HOME": str(tmp_path / ".cache"), "PYTHONUNBUFFERED": "1"}
    environment = os.environ | settings | {"TPU_SKIP_MDS_QUERY": "1"}
    for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "FORCE_COLOR"):
        environment.pop(name, None)

    def run(command):
        uses_libtpu = re.search(r"smalti[ -]compile|--compiler", command)
        if uses_libtpu and tpu_compiler.libtpu_version() is None:
            pytest.skip("libtpu is not installed")
        return subprocess.run(
            [*(without_network() if uses_libtpu else []), "bash", "-c", command],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )

    return run


def is_shown(shown, printed):
    """`...` stands for any text. Spaces at the ends of lines do not count."""
    shown, printed = (re.sub(r"(?m) +$", "", text) for text in (shown, printed))
    # Alone on its line, it may also stand for no line at all.
    shown = re.sub(r"(?m)^\.\.\.\n", "...", shown)
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def steps_of(session):
    """Each command of a `console` block, with the output that is shown for it."""
    before, *parts = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", session)
    assert parts and not before, "a session starts with `$ `"
    return list(zip(parts[::2], parts[1::2], strict=True))


def play(session, shell):
    steps = steps_of(session)
    for (command, shown), (following, status) in itertools.pairwise([*steps, ("", "")]):
        if command != STATUS:
            done = shell(command)
            assert is_shown(shown, done.stdout), f"`{command}` printed:\n{done.stdout}"
            expected = int(status) if following == STATUS else 0
            assert done.returncode == expected, f"`{command}` exited with {done.returncode}"


@each_block("console")
def test_a_session_goes_as_shown(block, shell):
    play(block.text, shell)


@each_block("text")
def test_an_excerpt_is_part_of_its_commands_output(block, shell):
    assert block.command, "end the sentence above with: from `COMMAND`:"
    printed = shell(block.command).stdout
    assert is_shown(f"...\n{block.text}...\n", printed), f"it printed:\n{printed}"


@each_block("pycon")
def test_a_python_session_goes_as_shown(block, shell, tmp_path):
    (tmp_path / "session.txt").write_text(block.text, encoding="utf-8")
    done = shell("python -m doctest -o ELLIPSIS session.txt")
    assert done.returncode == 0, done.stdout


@each_block("python")
def test_python_parses_and_is_in_the_file_that_it_names(block):
    assert ast.parse(block.text).body
    if block.file:
        assert block.text in (ROOT / block.file).read_text(encoding="utf-8")


def anchors_of(page):
    """As GitHub makes them."""
    anchors = set()
    for opening, title in itertools.pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            words = "".join(child.content for child in title.children)
            slug = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
            numbered = (f"{slug}-{number}" if number else slug for number in itertools.count())
            anchors.add(next(anchor for anchor in numbered if anchor not in anchors))
    return anchors


def broken_links(page):
    for token in inline_tokens(page):
        link = urlsplit(token.attrs.get("href") or token.attrs.get("src") or "")
        if not link.scheme:
            target = page.parent / unquote(link.path) if link.path else page
            if not target.exists() or (link.fragment and link.fragment not in anchors_of(target)):
                yield link.geturl()


@each_page
def test_links_resolve(page):
    assert not list(broken_links(page))


def code_of(page):
    """Its code spans, and the lines of its shell commands."""
    yield from (token.content for token in inline_tokens(page) if token.type == "code_inline")
    for block in blocks_of(page):
        if block.language == "console":
            yield from (command.replace("\\\n", "") for command, _ in steps_of(block.text))
        elif block.language in ("sh", "yaml"):
            yield from block.text.replace("\\\n", "").splitlines()


def missing_files(page):
    folders = "bench|dialect|docs|examples|interp|lowering|python|target|tests|tools"
    for code in code_of(page):
        # tests/pallas is JAX's.
        paths = re.findall(rf"(?<![\w/.$-])(?!tests/pallas)(?:{folders})/[\w/.*-]*", code)
        yield from (path for path in paths if not any(ROOT.glob(path)))


@each_page
def test_the_files_that_it_names_exist(page):
    assert not list(missing_files(page))


@functools.cache
def flags_of(command):
    """The options that its --help lists, or None if there is no such command."""
    words = [*shlex.split(command), "--help"]
    done = subprocess.run(words, env=os.environ | {"PATH": PATH}, capture_output=True, text=True)
    listed = re.findall(r"(?m)^ +(?:-\w, )?(--[\w-]+)", done.stdout)
    return set(listed) if done.returncode == 0 else None


def unknown_options_of(command, words):
    if flags_of(command) is None:
        return [command]
    if command != "smalti tune":  # What follows a program is the program's.
        words = re.split(r"\.py(?!\S)| -m ", words)[0]
    named = re.findall(r"--[a-z][\w-]*", words)
    return [f"{command} {flag}" for flag in named if flag not in flags_of(command)]


def unknown_options(page):
    of_any_command = set().union(*map(flags_of, COMMANDS))
    for line in code_of(page):
        code = line.partition(" #")[0]
        if call := CALL.search(code):
            yield from unknown_options_of(*call.groups())
        elif of_pytest := re.findall(r"--smalti\b(?!-optimize)[\w-]*", code):
            yield from set(of_pytest) - flags_of("pytest --noconftest")
        elif page.name in REFERENCE:
            yield from set(re.findall(r"^--[a-z-]+(?![\w-])", code)) - of_any_command


@each_page
def test_the_options_that_it_names_exist(page):
    assert not list(unknown_options(page))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_in_the_manual(command):
    code = " ".join(code for page in PAGES for code in code_of(page))
    assert flags_of(command) - {"--help"} <= set(re.findall(r"--[\w-]+", code))


def test_these_tests_notice_a_wrong_page(tmp_path):
    page = tmp_path / "usage.md"
    page.write_text(
        "# A `title`\n\n[a](#a-title) [b](#other) [c](gone.md) `examples/gone.py` `examples/*.py`\n"
        "`smalti run --strict --fast x.py --own` `smalti walk` `pytest --smalti-fast` `--slow`\n"
    )
    assert list(broken_links(page)) == ["#other", "gone.md"]
    assert list(missing_files(page)) == ["examples/gone.py"]
    unknown = ["smalti run --fast", "smalti walk", "--smalti-fast", "--slow"]
    assert list(unknown_options(page)) == unknown


@pytest.mark.parametrize(
    "session", ["$ echo a\nb\n", "$ echo a\n", "$ false\n", "$ true\n$ echo $?\n1\n", "echo a\n"]
)
def test_these_tests_notice_a_wrong_session(session, shell):
    with pytest.raises(AssertionError):
        play(session, shell)
