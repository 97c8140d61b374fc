"""A small C++ library and program to sample, built as wheels are: with no frame pointers."""

import shutil
import subprocess
import sys

import pytest

needs_sampler = pytest.mark.skipif(sys.platform != "linux", reason="sampling needs Linux")

SOURCE = """
#include <chrono>
namespace demo {
__attribute__((noinline)) void inner(int n) { for (volatile int i = 0; i < n; i = i + 1); }
__attribute__((noinline)) void outer(int ms) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(ms);
    while (std::chrono::steady_clock::now() < end) inner(1000000);
}
}
extern "C" int burn(int ms) { demo::outer(ms); return 1; }
int main() { return burn(500) - 1; }
"""


def build(output, *flags):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    command = ["c++", "-xc++", "-", "-O2", "-fomit-frame-pointer", "-fPIC", "-o", output, *flags]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return output


def skip_without_perf():
    probe = ["perf", "record", "-e", "cpu-clock:u", "-o", "-", "true"]
    if not shutil.which("perf") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("perf is not installed, or not permitted")
