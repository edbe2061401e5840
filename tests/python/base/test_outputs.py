"""No output replaces a file of another kind, and one that cannot be written is named at once."""

import os
import zipfile
from pathlib import Path

import pytest

import smalti
from smalti import _cli
from smalti._base import outputs
from smalti._base.options import Options, Profiling, current_options
from smalti._report import profile_output
from smalti._report.recording import Recording
from smalti._report.report import Report
from smalti._session import session

DATA = Path(__file__).parents[1] / "data"
SOURCE = "raise AssertionError('a week of work')\n"
OPTIONS = [
    "run --report",
    "run --schedules=2 --report",
    "run --hosts=2 --report",
    "profile --report",
    "profile --trace",
    "profile --html",
    "compare --emulate=v6e --record",
]
each_option = pytest.mark.parametrize("option", OPTIONS)
# Permissions do not stop root.
unwritable = pytest.mark.parametrize("folder", ["/proc", "/proc/new/kernels", "train.py"])


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(SOURCE)
    Path("data.txt").write_text("1\n")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refusal(capsys):
    """The message for a command, which must be wrong usage and change no file."""

    def of(command):
        before = files()
        with pytest.raises(SystemExit, match=r"^2$"):
            _cli.main(command.split())
        assert files() == before
        return capsys.readouterr().err.splitlines()[-1]

    return of


def suffix_for(option):
    return {"--html": ".html", "--record": ".zip"}.get(option.split()[-1], ".json")


@each_option
@pytest.mark.parametrize("name", ["train.py", "train", "TRAIN.PY", "kernel.mlir", "notes.txt"])
def test_an_option_that_is_taken_for_a_switch_loses_nothing(refusal, option, name):
    Path(name).write_text(SOURCE)
    assert f"{name}: it would replace a file that is not a " in refusal(f"{option} {name} data.txt")


@each_option
def test_nor_does_a_link_an_empty_module_or_a_zipped_program(refusal, option):
    link = Path("link").with_suffix(suffix_for(option))
    link.symlink_to("train.py")
    Path("__init__.py").touch()
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("__main__.py", SOURCE)
    for name in (link, "__init__.py", "app.zip"):
        assert "it would replace" in refusal(f"{option} {name} data.txt")


@each_option
@pytest.mark.parametrize("word", ["{}", "./{}", "--settings={}"])
def test_a_file_that_the_program_is_given_stays(refusal, option, word):
    name = f"input{suffix_for(option)}"
    Path(name).write_text('{"version": 1}')
    assert "the program is given" in refusal(f"{option} {name} train.py {word.format(name)}")


def test_one_bad_output_stops_the_others_from_being_made(refusal):
    assert "not a trace" in refusal("profile --report r.json --dump d --trace train.py data.txt")
    assert "not a report" in refusal("run --dump d --report train.py data.txt")
    assert "of their own" in refusal("profile --report r.json --trace ./r.json train.py")


def test_an_earlier_output_is_replaced_whatever_its_name():
    report, trace, page, recording = map(Path, "abcd")
    Report().write(report)
    assert profile_output.show(Profiling(trace=trace, page=page))
    Recording.read(DATA / "recording_v1.zip").write(recording)
    kinds = [outputs.REPORT, outputs.TRACE, outputs.PAGE, outputs.RECORDING]
    paths = dict(zip(kinds, [report, trace, page, recording], strict=True))
    for kind, own in paths.items():
        outputs.prepare_file(own, kind, [str(own)])
        for other in set(paths.values()) - {own}:
            with pytest.raises(FileExistsError):
                outputs.prepare_file(other, kind)


@pytest.mark.parametrize(("name", "text"), [("empty", ""), ("old.json", "old"), ("OLD.JSON", "{")])
def test_so_is_an_empty_file_or_one_that_is_named_as_a_report(name, text):
    Path(name).write_text(text)
    session.prepare_outputs(Options().updated(report=name), ["train.py"])
    assert Report.read(Path(name)) == Report()


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd"])
def test_a_stream_keeps_what_it_has(folder):
    with open("log", "ab", buffering=0) as log:
        log.write(b"earlier\n")
        stream = Path(folder, str(log.fileno()))
        for kind in (outputs.REPORT, outputs.TRACE, outputs.RECORDING):
            outputs.prepare_file(stream, kind)
        Report().write(stream)
        assert profile_output.show(Profiling(trace=stream))
        Recording.read(DATA / "recording_v1.zip").write(stream)
    text = Path("log").read_bytes()
    assert text.startswith(b'earlier\n{\n  "version"')
    assert b"traceEvents" in text
    assert len(Recording.read(Path("log")).calls) == 2


@each_option
def test_a_file_that_cannot_be_made(refusal, option):
    assert "to /proc/out: no file can be made" in refusal(f"{option} /proc/out train.py")
    assert "it is a folder" in refusal(f"{option} . train.py")


@unwritable
def test_a_dump_folder_that_cannot_be_written(refusal, folder):
    message = f"cannot write the kernels to {os.path.abspath(folder)}: "
    assert message in refusal(f"run --dump {folder} train.py")
    before = current_options()
    with pytest.raises(OSError, match=message):
        smalti.enable(dump=folder)
    with pytest.raises(OSError, match=message), smalti.options(dump=folder):
        pass
    assert current_options() == before


def test_enable_keeps_a_program():
    with pytest.raises(FileExistsError, match="not a report"):
        smalti.enable(report="train.py")
    assert Path("train.py").read_text() == SOURCE


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--smalti-report", "test_a.py"], "*test_a.py: it would replace a file that is not a*"),
        (["--smalti-dump=/proc"], "*cannot write the kernels to /proc: *"),
    ],
)
def test_pytest_says_the_same(pytester, flags, message):
    suite = pytester.makepyfile(test_a="def test_a(): pass")
    result = pytester.runpytest_inprocess("--smalti=v6e", *flags)
    assert (result.ret, suite.read_text()) == (pytest.ExitCode.USAGE_ERROR, "def test_a(): pass")
    result.stderr.fnmatch_lines([message])
