from pathlib import Path

from projects import failed_tests

SUITE = """
    import concurrent.futures, multiprocessing, os, subprocess, sys
    import pytest

    def faulty():
        from sample_kernels import X, clear_row
        clear_row(X, 8).block_until_ready()

    def unread():
        from sample_kernels import X, drop_an_error
        drop_an_error(X)

    def right():
        import jax
        from sample_kernels import X, double
        return jax.devices()[0].device_kind, jax.device_count(), float(double(X)[0, 1])

    def python(code, **options):
        command = [sys.executable, "-c", "import sys, test_it; " + code]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)

    @pytest.mark.parametrize("how", ["fork", "forkserver"])
    def test_unread(how):
        process = multiprocessing.get_context(how).Process(target=unread)
        process.start()
        process.join()

    def test_status_ignored():
        python("test_it.faulty()")

    @pytest.fixture(scope="module")
    def pool():
        spawn = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
            yield pool

    @pytest.mark.parametrize("time", [1, 2])
    def test_future_ignored(pool, time):
        concurrent.futures.wait([pool.submit(faulty)])

    def test_same_worker_later(pool):
        assert pool.submit(right).result() == ("TPU v5 lite", 2, 2)

    def test_quiet():
        assert python("print('smalti' in sys.modules)").stdout == b"False\\n"
        assert python("test_it.right()").stdout == b""

    @pytest.mark.smalti(accept="out-of-bounds in row_clearer: known")
    def test_marker():
        python("test_it.faulty()", check=True)

    BACKEND = "import jax; print(jax.default_backend())"

    @pytest.mark.smalti(plain_children=True)
    def test_opted_out():
        assert python(BACKEND).stdout == b"cpu\\n"

    def test_one_opted_out():
        assert python(BACKEND, env=os.environ | {"SMALTI_PARENT": ""}).stdout == b"cpu\\n"

    def test_on_its_own():
        done = python("import jax, smalti; smalti.enable(); test_it.unread()")
        assert done.returncode == 1 and b"emulated TPU v6e: 1 kernel" in done.stdout
"""


def test_a_childs_findings_fail_the_test_that_started_it(project):
    project.write("test_it.py", SUITE)
    done = project.pytest("--smalti=v5e", "--smalti-devices=2", "--smalti-report=report.json")
    assert failed_tests(done) == {
        "test_unread[fork]",
        "test_unread[forkserver]",
        "test_status_ignored",
        "test_future_ignored[1]",
        "test_future_ignored[2]",
    }, done.stdout
    report = project.json("report.json")
    assert report["findings"][0]["test"] == "test_it.py::test_unread[fork]"
    assert "child process" in report["findings"][0]["text"]
    assert {k["name"]: k["calls"] for k in report["kernels"]} == {"doubler": 2, "row_clearer": 6}
    assert [each["reason"] for each in report["accepted"]] == ["known"]


def test_a_spawned_child_that_enables_smalti_again_still_reports(project, monkeypatch):
    source = """
        import multiprocessing, smalti
        smalti.enable(strict=True, coverage="kernels.info")

        def work(_):
            from sample_kernels import X, half_written
            half_written(X).block_until_ready()

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(work, range(3))
    """
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").absolute()))
    done = project.python(project.write("main.py", source))
    assert done.returncode == 1
    assert done.stdout.count("warning[uninitialized]") == done.stdout.count("emulated TPU") == 1
    assert "1 kernel, 3 calls, 0 errors, 1 warning" in done.stdout
    assert Path("kernels.info").read_text().count(",3\n") == 2
    assert not list(Path("temporary").iterdir())
