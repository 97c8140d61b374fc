"""Wheels for Windows and for Linux on Arm, cross-compiled here and tested under an emulator."""

from __future__ import annotations

import shlex
import shutil
import subprocess
from pathlib import Path

import nox

from sessions._shared import (
    OWN_PYTHON,
    PROJECT,
    ROOT,
    create_conda_prefix,
    fresh,
    group,
    prepare_compiler,
    require,
)

WORK = ROOT / "build" / "cross"
TAG = OWN_PYTHON.replace(".", "")
REQUIREMENTS = [*PROJECT["project"]["dependencies"], "pytest", "pytest-timeout", "hypothesis"]
# The files of tests/python that need no large package. The first few also run under qemu.
TOPICS = ["platforms", "spans", "old_captures", "tickets", "functions", "explain", "alerts"]
WINDOWS_TOPICS = [
    *TOPICS,
    *("accelerators", "compare_rightness", "diff", "export_chrome", "export_formats", "hotspots"),
    *("memory", "merge", "ranks", "report", "terminal", "warmup_flag"),
]
MINGW = "x86_64-w64-mingw32-g++-posix"
# Named one by one, because their dependencies include Microsoft's runtime, and wine has its own.
WINDOWS_LIBRARIES = ("bzip2", "libexpat", "libffi", "liblzma", "libsqlite", "libzlib", "openssl")


def _build(
    session: nox.Session, toolchain: str, platform: str, suffix: str, **defines: object
) -> tuple[Path, Path]:
    """The wheel, and the build tree, which has the C++ tests and is kept for the next run."""
    prepare_compiler(session)
    tree, raw = WORK / session.name / "tree", fresh(WORK / session.name / "raw")
    defines |= {
        "CMAKE_TOOLCHAIN_FILE": ROOT / "cmake" / "toolchains" / f"{toolchain}.cmake",
        "XSIGMA_STRICT": "ON",
        "BUILD_TESTING": "ON",
    }
    settings = [f"-Ccmake.define.{name}={value}" for name, value in defines.items()]
    settings.append(f"-Cbuild-dir={tree}")
    target = {"_PYTHON_HOST_PLATFORM": platform, "SETUPTOOLS_EXT_SUFFIX": suffix}
    build = ["python", "-m", "build", "--wheel", "--no-isolation", "-o", str(raw)]
    session.run(*build, *settings, env=target, silent=True)
    return next(raw.glob("*.whl")), tree


def _install(session: nox.Session, site: Path, platforms: list[str], *arguments: str) -> None:
    flags = ["--upgrade", "--only-binary=:all:", f"--target={site}"]
    flags += [f"--platform={platform}" for platform in platforms]
    session.run("pip", "install", *flags, *arguments, silent=True)


def _test(session: nox.Session, topics: list[str], *python: str | Path) -> None:
    session.run(*python, "tests/packaging/smoke.py", external=True)
    files = session.posargs or [f"tests/python/test_{topic}.py" for topic in topics]
    session.run(*python, "-m", "pytest", "-m", "not (peer or alone or host)", *files, external=True)


def _windows_python(session: nox.Session) -> Path:
    prefix = WORK / "windows" / f"python{OWN_PYTHON}"
    if not (prefix / "Lib" / "site-packages" / "hypothesis").is_dir():
        packages = [f"python={OWN_PYTHON}", *WINDOWS_LIBRARIES]
        create_conda_prefix(session, prefix, "--platform=win-64", "--no-deps", *packages)
        for twin in ("lib", "bin"):  # made for this system, and wine could take `lib` for `Lib`
            shutil.rmtree(prefix / twin, ignore_errors=True)
        # Later NumPy calls functions that wine 8 lacks. pytest needs colorama on Windows.
        extra = ["numpy==2.0.*", "colorama"]
        _install(session, prefix / "Lib" / "site-packages", ["win_amd64"], *REQUIREMENTS, *extra)
    return prefix


@nox.session
def windows(session: nox.Session) -> None:
    """Build the Windows wheel with mingw-w64, and test it under wine. Arguments go to pytest."""
    require(session, {MINGW: "g++-mingw-w64-x86-64-posix", "wine": "wine wine64"})
    session.install(*group("build"), "build", "delvewheel", "pytest")
    prefix = _windows_python(session)
    raw, tree = _build(
        session,
        "mingw-w64",
        "win-amd64",
        f".cp{TAG}-win_amd64.pyd",
        CMAKE_FIND_ROOT_PATH=prefix,
        Python_INCLUDE_DIR=prefix / "include",
        Python_LIBRARY=prefix / "libs" / f"python{TAG}.lib",
    )

    runtimes = [
        Path(subprocess.check_output([MINGW, f"-print-file-name={name}"], text=True).strip())
        for name in ("libstdc++-6.dll", "libwinpthread-1.dll")
    ]
    folders = [str(path.parent.resolve()) for path in runtimes]
    repaired = fresh(WORK / "windows" / "wheelhouse")
    repair = PROJECT["tool"]["cibuildwheel"]["windows"]["repair-wheel-command"]
    command = [word.format(dest_dir=repaired, wheel=raw) for word in shlex.split(repair)]
    session.run(*command, "--add-path", ":".join(folders), silent=True)
    (wheel,) = repaired.glob("*.whl")
    _install(session, prefix / "Lib" / "site-packages", ["win_amd64"], "--no-deps", str(wheel))

    session.env["WINEPREFIX"] = str(WORK / "windows" / "wine")
    session.env["WINEDEBUG"] = "-all"
    session.env["WINEDLLOVERRIDES"] = "mscoree,mshtml="  # or it offers .NET and a browser
    if not (WORK / "windows" / "wine").exists():
        session.run("wine", "winecfg", "-v", "win10", external=True, silent=True)
    if not session.posargs:
        session.env["WINEPATH"] = ";".join(f"Z:{folder}" for folder in folders)
        session.run("ctest", "--test-dir", tree, "--output-on-failure", "--no-tests=error")
        session.run(
            "pytest", "tests/packaging/test_windows.py", env={"XSIGMA_MINGW_TREE": str(tree)}
        )
    # Without the compiler's DLLs, which the wheel must bring.
    session.env["WINEPATH"] = f"Z:{prefix / 'Library' / 'bin'}"
    # Through a pipe, because under wine Python does not start with its output in a file.
    _test(
        session,
        WINDOWS_TOPICS,
        "bash",
        "-c",
        'set -o pipefail; wine "$@" 2>&1 | cat',
        "-",
        prefix / "python.exe",
    )


def _arm_python(session: nox.Session, platforms: list[str]) -> Path:
    """A script that starts Python under qemu, and is its sys.executable, so children work too."""
    prefix = WORK / "arm" / f"python{OWN_PYTHON}"
    script = prefix / "bin" / "emulated-python"
    if not script.is_file():
        create_conda_prefix(session, prefix, "--platform=linux-aarch64", f"python={OWN_PYTHON}")
        site = prefix / "lib" / f"python{OWN_PYTHON}" / "site-packages"
        _install(session, site, platforms, *REQUIREMENTS, "uvloop")
        real = shlex.quote(str(prefix / "bin" / "python"))
        qemu = 'qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -0 "$0"'
        script.write_text(f'#!/bin/sh\nexec {qemu} {real} "$@"\n')
        script.chmod(0o755)
    return script


@nox.session
def arm(session: nox.Session) -> None:
    """Build the wheel for Linux on Arm, and test it under qemu. Arguments go to pytest."""
    require(
        session, {"aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu", "qemu-aarch64": "qemu-user"}
    )
    session.install(*group("build"), "build")
    platforms = [f"{name}_aarch64" for name in ("linux", "manylinux_2_28", "manylinux2014")]
    python = _arm_python(session, platforms)
    prefix = python.parents[1]
    wheel, tree = _build(
        session,
        "aarch64",
        "linux-aarch64",
        f".cpython-{TAG}-aarch64-linux-gnu.so",
        Python_INCLUDE_DIR=prefix / "include" / f"python{OWN_PYTHON}",
    )
    site = prefix / "lib" / f"python{OWN_PYTHON}" / "site-packages"
    _install(session, site, platforms, "--no-deps", str(wheel))
    if not session.posargs:
        # qemu-user cannot run these two: one starts itself, and one forks with threads.
        flags = ["--output-on-failure", "--no-tests=error", "-E", "^test_(itt|backend)$"]
        session.run("ctest", "--test-dir", tree, *flags)
    _test(session, TOPICS, python)
