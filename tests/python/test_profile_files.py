import cProfile
import gzip
import io
import pstats
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import optix

COLLAPSED = """\
main;work;work;_ZN4llvm5Value4dumpEv 7
main;work 2
main;load (io.py:12);read (libc.so.6) 1
main;work 2
"""
GPERFTOOLS_TEXT = """\
Using local file ./a.out.
Total: 10 samples
       7  70.0%  70.0%        7  70.0% std::sort (inline)
       3  30.0% 100.0%       10 100.0% main
"""
GO_TEXT = """\
File: server
Type: cpu
Showing nodes accounting for 1.51s, 75.50% of 2s total
Dropped 3 nodes (cum <= 0.01s)
      flat  flat%   sum%        cum   cum%
     1.50s 75.00% 75.00%      1.50s 75.00%  runtime.mallocgc
      10ms   0.5% 75.50%         2s   100%  main.(*Server).run
         0     0% 75.50%     0.25s 12.50%  main.main
"""


def shares(path):
    samples = optix.load(path).summary().samples
    return samples.total, {f.name: (f.self, f.cumulative) for f in samples.functions}


@pytest.fixture
def read(tmp_path):
    def save_and_read(content):
        path = tmp_path / "profile"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return shares(path)

    return save_and_read


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


@pytest.fixture(scope="module")
def cprofile(tmp_path_factory):
    path = tmp_path_factory.mktemp("cprofile") / "fib.prof"
    with cProfile.Profile() as profiler:
        sorted([fib(20)])
    profiler.dump_stats(path)
    return path


def test_collapsed_stacks_count_recursion_once_and_are_demangled(read):
    assert read(COLLAPSED) == (
        12,
        {
            "llvm::Value::dump": (7, 7),
            "work": (4, 11),
            "read": (1, 1),
            "main": (0, 12),
            "load": (0, 1),
        },
    )


def test_samples_with_an_empty_stack_count(read):
    assert read("main (a.py:1) 3\n 2\n") == (5, {"main": (3, 3), "(no frames)": (2, 2)})
    with pytest.raises(optix.OptixError, match="not in a format"):
        read(" 1\n 2\n")


def test_gperftools_text_keeps_both_columns(read):
    assert read(GPERFTOOLS_TEXT) == (10, {"std::sort (inline)": (7, 7), "main": (3, 10)})


def test_go_text_is_in_nanoseconds(read):
    total, functions = read(GO_TEXT)
    assert total == 2_000_000_000
    assert functions["main.(*Server).run"] == (10_000_000, 2_000_000_000)
    assert functions["main.main"] == (0, 250_000_000)


@pytest.mark.parametrize("text", [COLLAPSED, GPERFTOOLS_TEXT, GO_TEXT], ids=["folded", "cc", "go"])
def test_text_profiles_read_the_same_however_they_were_saved(read, text):
    coloured = "".join(f"  \x1b[32m{line}\x1b[0m\r\n" for line in text.splitlines())
    logged = f"py-spy> Wrote data. Samples: 12 Errors: 0\n{text}done\n"
    for saved in ("\ufeff" + coloured, text.encode("utf-16"), gzip.compress(text.encode()), logged):
        assert read(saved) == read(text)


@pytest.mark.parametrize("text", [GPERFTOOLS_TEXT, GO_TEXT], ids=["cc", "go"])
def test_a_table_is_found_anywhere_in_a_long_log(read, text):
    log = "[1/2] Building CXX object a.o; 50% of all\n" * 5000
    assert read(log + text + log) == read(text)


def test_the_first_stack_may_be_very_long(read):
    assert read("main;" + "walk<tree>;" * 10_000 + "leaf 3\nmain 1\n") == (
        4,
        {"leaf": (3, 3), "main": (1, 4), "walk<tree>": (0, 3)},
    )


@pytest.mark.parametrize("text", ["chapter 1 of 2\nsee page 3\n", "a;b;c\n1;2;3\n", "x = 1; y = 2"])
def test_other_text_is_not_taken_for_stacks(read, text):
    with pytest.raises(optix.OptixError, match="not in a format"):
        read(text)


def test_cprofile_agrees_with_pstats(cprofile):
    samples = optix.load(cprofile).summary().samples
    assert samples.unit == "ns"
    assert {f.name: (f.calls, f.self, f.cumulative) for f in samples.functions} == {
        name: (calls, round(own * 1e9), round(cumulative * 1e9))
        for (*_, name), (_, calls, own, cumulative, _) in pstats.Stats(str(cprofile)).stats.items()
    }


def test_what_pstats_prints_agrees_with_its_file(cprofile, read):
    printed = io.StringIO()
    pstats.Stats(str(cprofile), stream=printed).print_stats()
    functions, exact = read(printed.getvalue())[1], shares(cprofile)[1]
    assert functions.keys() == exact.keys()
    assert functions["fib"] == pytest.approx(exact["fib"], abs=1e6)


@settings(
    max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(st.integers(0, 700), st.binary(max_size=5), st.booleans())
def test_a_damaged_cprofile_file_is_read_or_refused(cprofile, read, at, junk, cut):
    whole = cprofile.read_bytes()
    try:
        _, functions = read(whole[:at] + junk + (b"" if cut else whole[at + len(junk) :]))
    except optix.OptixError:
        return
    assert 0 < len(functions) <= 5


def test_real_pprof_text_gives_the_known_answer(data):
    total, functions = shares(data / "compile" / "gperftools_cpu_text.txt")
    assert (total, functions["fib"], functions["burn"]) == (125, (41, 41), (6, 47))


def test_gperftools_profile_is_named_from_its_binary(execute, script, tmp_path):
    source = script(
        """
        #include <ctime>
        namespace demo {
        __attribute__((noinline)) void burn(int n) { for (volatile int i = 0; i < n; i = i + 1); }
        }
        int main() { while (std::clock() < CLOCKS_PER_SEC / 4) demo::burn(1000000); }
        """,
        "burn.cpp",
    )
    flags = ["-O1", "-g", "-Wl,--no-as-needed", "-lprofiler"]
    if not shutil.which("c++") or execute("c++", source, *flags, status=None).returncode:
        pytest.skip("libgoogle-perftools-dev is not installed")
    printed = execute("./a.out", env={"CPUPROFILE": "cpu.prof"}).stderr
    total, functions = shares(tmp_path / "cpu.prof")
    assert f"bytes = {total}/" in printed
    assert functions["demo::burn"][0] > 0.8 * total
    assert functions["main"][1] > 0.9 * total

    moved = tmp_path / "elsewhere"
    moved.mkdir()
    (tmp_path / "cpu.prof").rename(moved / "cpu.prof")
    (tmp_path / "a.out").rename(moved / "a.out")
    assert shares(moved / "cpu.prof") == (total, functions)

    (moved / "a.out").unlink()
    summary = optix.load(moved / "cpu.prof").summary()
    assert summary.samples.functions[0].name == "[a.out]"
    assert "copy it beside the profile" in summary.warnings[0]
