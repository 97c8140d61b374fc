"""The GPU back ends: each built as its wheel, and tested as far as the machine allows."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import nox

from sessions._shared import PROJECT, ROOT, conda_prefix, fresh, group, prepare_compiler, require
from sessions._vendor_parts import debian_headers, rocm_from_parts

WORK = ROOT / "build" / "gpu"
RUNTIME = PROJECT["project"]["dependencies"]


def _build_requirements(name: str) -> list[str]:
    project = nox.project.load_toml(ROOT / "wheels" / name / "pyproject.toml")
    return [*group("build"), *project["build-system"]["requires"]]


def _build_wheel(session: nox.Session, name: str, wheelhouse: Path, *targets: str) -> Path:
    """Build optix or a back end, and perhaps tests with it. Returns the tree, which is kept."""
    prepare_compiler(session)
    tree = WORK / session.name / name
    settings = [f"build-dir={tree}", "cmake.define.XSIGMA_STRICT=ON"]
    if targets:
        settings += ["cmake.define.BUILD_TESTING=ON", f"build.targets={';'.join(targets)}"]
    source = ROOT if name == "optix" else ROOT / "wheels" / name
    command = ["pip", "wheel", "--no-deps", "--no-build-isolation", "-w", str(wheelhouse)]
    session.run(*command, *(f"-C{setting}" for setting in settings), source, silent=True)
    return tree


def _install_ours(session: nox.Session, wheelhouse: Path) -> None:
    wheels = map(str, wheelhouse.glob("optix*.whl"))
    session.install("--no-index", "--no-deps", "--force-reinstall", *wheels)


def _test_cuda(session: nox.Session, name: str, cupti: str) -> None:
    session.install("--no-compile", *_build_requirements(name), *RUNTIME, "pytest", "pytest-xdist")
    wheelhouse = fresh(WORK / session.name / "wheelhouse")
    _build_wheel(session, "optix", wheelhouse)
    tree = _build_wheel(session, name, wheelhouse, "xsigma_cuda_injection", "stand_ins")
    _install_ours(session, wheelhouse)
    session.run("pip", "download", "-d", wheelhouse, *RUNTIME, cupti, silent=True)

    tests = ["tests/gpu/test_cuda_wheel.py", "tests/gpu/test_stand_in.py"]
    if shutil.which("nvcc"):
        tests.append("tests/gpu/test_device.py::test_the_cpp_program_compiles")
    folders = {"OPTIX_STAND_INS": str(tree / "stand-in"), "OPTIX_WHEELHOUSE": str(wheelhouse)}
    session.run("pytest", "-n2", "--dist=worksteal", *tests, *session.posargs, env=folders)


@nox.session
def cuda(session: nox.Session) -> None:
    """Build the cuda13 wheel, install it as a user would, and test it over a stand-in CUPTI."""
    _test_cuda(session, "cuda13", "nvidia-cuda-cupti<14")


@nox.session
def cuda12(session: nox.Session) -> None:
    """The same as cuda, for CUDA 12."""
    _test_cuda(session, "cuda12", "nvidia-cuda-cupti-cu12")


def _test_without_device(session: nox.Session, name: str) -> None:
    tree = _build_wheel(session, name, fresh(WORK / name / "wheelhouse"), "test_no_device")
    session.run("ctest", "--test-dir", tree, "-R", "no_device", "--no-tests=error", "--verbose")


@nox.session
def xpu(session: nox.Session) -> None:
    """Build the xpu wheel, from spare parts if there is no oneAPI, and load it with no device."""
    session.install(*_build_requirements("xpu"))
    if "ONEAPI_ROOT" not in os.environ:
        parts = conda_prefix(session, "xpu", "intel-pti=0.10.1", "intel-sycl-rt")
        session.env["ONEAPI_ROOT"] = str(parts)
    if not Path("/usr/include/level_zero").is_dir():
        session.env["CPATH"] = str(debian_headers(session, "libze-dev"))
    _test_without_device(session, "xpu")


@nox.session
def rocm(session: nox.Session) -> None:
    """Build the rocm wheel, from spare parts if there is no ROCm, and load it with no device."""
    session.install(*_build_requirements("rocm"))
    if "ROCM_PATH" not in os.environ and not Path("/opt/rocm").is_dir():
        parts = rocm_from_parts(session)
        session.env.update(ROCM_PATH=str(parts), LD_LIBRARY_PATH=str(parts / "lib"))
    _test_without_device(session, "rocm")


@nox.session
def gpu(session: nox.Session) -> None:
    """Test on an NVIDIA GPU. `-- fetch` only fills build/gpu/downloads; after that, no network."""
    downloads = WORK / "downloads"
    requirements = [*_build_requirements("cuda13"), *RUNTIME, "pytest", "cupy-cuda13x", "torch"]
    session.env["XSIGMA_CACHE_DIR"] = str(downloads / "sources")
    if "fetch" in session.posargs or not (downloads / "complete").exists():
        session.install(*group("build"))  # fetching ittapi needs setuptools
        for pin in ROOT.glob("ThirdParty/*/pin.json"):
            session.run("python", ROOT / "cmake" / "fetch_sources.py", pin, silent=True)
        session.run("pip", "download", "-d", downloads, *requirements, silent=True)
        (downloads / "complete").touch()
    if "fetch" in session.posargs:
        return

    require(session, {"nvcc": "nvidia-cuda-toolkit", "nvidia-smi": "nvidia-smi"})
    session.env["XSIGMA_OFFLINE"] = "ON"
    session.install("--no-index", "--find-links", str(downloads), *requirements)
    wheelhouse = fresh(WORK / session.name / "wheelhouse")
    _build_wheel(session, "optix", wheelhouse)
    _build_wheel(session, "cuda13", wheelhouse)
    _install_ours(session, wheelhouse)
    session.run("pytest", "tests/gpu/test_device.py")
    session.run("python", "tests/gpu/device/overhead.py")
