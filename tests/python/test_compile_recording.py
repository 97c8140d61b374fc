import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native_code import needs_sampler
from test_compiler_reports import BANNER, LLVM, LLVM_READ, MLIR, MLIR_READ, reports

from optix._record.compilers.report_filter import ReportFilter

pytestmark = needs_sampler

STATISTICS = f"{BANNER}\n  ... Statistics Collected ...\n{BANNER}\n\n 3 licm - hoisted\n".encode()
OTHER = [
    b"plain\n",
    b"\n",
    b"\r 50% [===",
    b"\xff\0\x1b[31m",
    BANNER.encode() + b"\n\n\n",
    STATISTICS,
]

# The parts of Triton that optix relies on. tests/python/test_triton.py checks the real one.
STAND_IN = {
    "__init__.py": "from . import backends, knobs\nfrom .compiler.compiler import compile",
    "knobs.py": "class Knobs:\n    listener = None\ncompilation = Knobs()",
    "backends.py": """
        import types
        class Backend:
            def add_stages(self, stages, src):
                stages.update(src.stages)
        backends = {"only": types.SimpleNamespace(compiler=Backend)}
    """,
    "compiler/compiler.py": """
        from triton import backends, knobs
        def compile(src):
            listener, stages, metadata_group = knobs.compilation.listener, {}, {}
            backends.Backend().add_stages(stages, src)
            for name, stage in stages.items():
                metadata_group[f"k.{name}"] = f"k.{name}"
                with open(f"k.{name}", "w") as file:
                    file.write(stage(None, {}))
            listener(src=src, metadata_group=metadata_group, cache_hit=False)
    """,
}
KERNEL = """
import os, sys, time, types
import triton

def make_ttir(module, metadata):
    os.write(2, open("mlir.txt", "rb").read().replace(b"0.6500 (", b"0.9900 ("))
    time.sleep(0.02)
    return "module {\\n  %a = arith.addi %b, %c : i32\\n  tt.return\\n}\\n"

def make_llir(module, metadata):
    os.write(2, open("llvm.txt", "rb").read())
    time.sleep(0.6)
    if "die" in sys.argv:
        os.kill(os.getpid(), 9)
    flood = "  %1 = extractelement <2 x i8> %0, i64 0\\n" * 3
    return "define void @k() {\\n" + flood + "  ret void\\n}"

def mine(**reported):
    print("heard", reported["src"].name)

triton.knobs.compilation.listener = mine
assert triton.knobs.compilation.listener is mine
triton.compile(types.SimpleNamespace(name="k", stages={"ttir": make_ttir, "llir": make_llir}))
"""


@pytest.fixture
def kernel(script, tmp_path):
    (tmp_path / "triton" / "compiler").mkdir(parents=True)
    for name, source in STAND_IN.items():
        script(source, f"triton/{name}")
    script(MLIR, "mlir.txt")
    script(LLVM, "llvm.txt")
    return script(KERNEL)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*OTHER, MLIR.encode(), LLVM.encode()]), max_size=6),
    st.integers(1, 99),
)
def test_the_filter_takes_out_reports_and_nothing_else(pieces, step):
    passed, kept = [], []
    stream, report_filter = b"".join(pieces), ReportFilter(passed.append, kept.append)
    for start in range(0, len(stream), step):
        report_filter.feed(stream[start : start + step])
    report_filter.flush()
    assert b"".join(passed) == b"".join(piece for piece in pieces if piece in OTHER)
    assert kept == [piece.rstrip() + b"\n" for piece in pieces if piece not in OTHER]


def test_other_output_passes_through_untouched(script, tmp_path):
    first, last = b"".join(OTHER) + b"x" * 200_000, b"last words ==="
    (tmp_path / "text").write_bytes(first + MLIR.encode() + LLVM.encode() + last)
    source = """
        import os, sys
        print(*(os.environ[f"{name}_ENABLE_TIMING"] for name in ("MLIR", "LLVM")))
        sys.stderr.buffer.write(open("text", "rb").read())
        sys.exit(3)
    """
    command = [sys.executable, "-m", "optix", "run", "--compile", script(source)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert (result.returncode, result.stdout) == (3, b"1 1\n")
    assert result.stderr.startswith(first + last)
    assert reports(tmp_path / "run.optix") == [MLIR_READ, LLVM_READ]


def test_a_terminal_stays_one_and_a_session_puts_everything_back(script, tmp_path):
    source = """
        import os, optix
        before = dict(os.environ), os.fstat(2)
        with optix.profile(compile=True):
            os.write(2, f"{os.isatty(2)}\\n".encode())
        assert before[0] == os.environ and os.path.samestat(before[1], os.fstat(2))
    """
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        subprocess.run([sys.executable, script(source)], stderr=stderr, check=True, timeout=120)
        assert shown.read(1000) == b"True\r\n"


def test_a_kernel_goes_from_stage_to_pass_to_function(cli, kernel):
    result = cli("run", "--compile", kernel)
    assert result.stdout == "heard k\n"
    assert "extractelement 3" in result.stderr
    (report,) = json.loads(cli("report", "run.optix", "--json").stdout)["compile"]
    stages = {stage["name"]: stage for stage in report["stages"]}
    assert (report["title"], list(stages)) == ("k", ["setup", "source", "ttir", "llir"])
    assert sum(stage["total_ns"] for stage in stages.values()) == report["total_ns"]
    ttir, llir = stages["ttir"], stages["llir"]
    assert (ttir["passes"][0]["name"], llir["passes"][0]["name"]) == (
        "Canonicalizer",
        "InstCombinePass",
    )
    assert ttir["total_ns"] - ttir["unattributed_ns"] == 10_000_000
    assert llir["total_ns"] - llir["unattributed_ns"] == 50_000_000
    assert [row["name"] for row in ttir["ir"]["commonest"]] == ["arith.addi", "tt.return"]
    assert (llir["ir"]["bytes"], llir["ir"]["operations"]) == (154, 4)
    assert llir["python"][0]["name"] == "make_llir"


def test_a_killed_compilation_shows_the_stage_that_it_was_in(cli, kernel):
    result = cli("run", "--compile", kernel, "die", status=-signal.SIGKILL)
    assert "Kernel k (unfinished)" in result.stderr
    (report,) = json.loads(cli("report", "run.optix", "--json").stdout)["compile"]
    *_, ttir, last = report["stages"]
    assert ttir["ir"]["operations"] == 2
    assert (last["name"], last["python"][0]["name"]) == ("llir", "make_llir")


@pytest.mark.parametrize(
    ("command", "source", "a_pass"),
    [
        (["mlir-opt-19", "--cse"], "func.func @f() { return }", "CSE"),
        (["opt-19", "-S", "-O2"], "define void @f() { ret void }", "InstCombinePass"),
    ],
    ids=["mlir-opt", "opt"],
)
def test_a_compiler_run_directly_has_its_timing_switched_on(
    cli, execute, tmp_path, command, source, a_pass
):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = cli("run", "--compile", "--", *command, input=source)
    assert result.stdout == execute(*command, input=source).stdout
    assert "Wall Time" not in result.stderr
    assert a_pass in [row[0] for row in reports(tmp_path / "run.optix")[0][3]]
