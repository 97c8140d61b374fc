"""Windows consumers of the mingw-w64 build, under wine. `nox -s windows` prepares for them."""

import os
from pathlib import Path

import pytest
from packaging_tools import ROOT, build_consumer, check_profiler_consumer, collector_log, run

TREE = Path(os.environ.get("XSIGMA_MINGW_TREE", ""))
pytestmark = pytest.mark.skipif(not TREE.name, reason="run by nox -s windows")


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", TREE, "--prefix", folder)
    return folder


@pytest.fixture
def build(prefix, tmp_path):
    return lambda name: build_consumer(
        name,
        tmp_path,
        CMAKE_TOOLCHAIN_FILE=ROOT / "cmake/toolchains/mingw-w64.cmake",
        XSigma_DIR=prefix / "lib/cmake/XSigma",
        # MSVC has no auto-import, which would hide a missing dllimport. libstdc++'s DLL needs it.
        CMAKE_EXE_LINKER_FLAGS="-Wl,--disable-auto-import -static-libstdc++",
    )


@pytest.fixture
def env(prefix, tmp_path):
    return {
        "WINEPATH": f"{windows_path(prefix / 'lib')};{os.environ['WINEPATH']}",
        "INTEL_LIBITTNOTIFY64": windows_path(TREE / "bin/xsigma_itt_reference_collector.dll"),
        "INTEL_LIBITTNOTIFY_LOG_DIR": windows_path(tmp_path),
    }


def test_raw_calls_go_through_the_dlls_to_their_collectors(build, env, tmp_path):
    tree = build("itt")
    imports = run("x86_64-w64-mingw32-objdump", "-p", tree / "consumer.exe").stdout
    assert "DLL Name: libittnotify.dll" in imports
    env["INTEL_JIT_PROFILER64"] = windows_path(tree / "jit_agent.dll")
    assert run("wine", tree / "consumer.exe", env=env).stdout == "loaded compiled_method\n"
    assert "domain=consumer name=raw_task" in collector_log(tmp_path)


def test_spans_reach_a_kineto_trace_and_the_collector(build, env, tmp_path):
    check_profiler_consumer("wine", build("profiler") / "consumer.exe", cwd=tmp_path, env=env)
    log = collector_log(tmp_path)
    assert log.index("name=outer taskid") < log.index("name=inner taskid")


def test_a_c_program_writes_its_trace_as_it_exits(build, env, tmp_path):
    program = build("c") / "consumer.exe"
    for _ in range(5):  # Windows kills the other threads, wherever they are, before a DLL's atexit
        (tmp_path / "trace.json").unlink(missing_ok=True)
        run("wine", program, cwd=tmp_path, env=env, timeout=60)
        assert '"inner"' in (tmp_path / "trace.json").read_text()
