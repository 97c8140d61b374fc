"""Consumers of an installation that was moved, and whose build tree is gone."""

import shlex
import shutil

import pytest
from packaging_tools import (
    CONSUMERS,
    NO_GPU,
    ROOT,
    VERSION,
    build_consumer,
    check_kineto_consumer,
    check_profiler_consumer,
    collector_log,
    configure,
    run,
    spans,
    third_party,
)

COMPILERS = {
    "gcc": {"CMAKE_C_COMPILER": "gcc", "CMAKE_CXX_COMPILER": "g++"},
    "clang": {"CMAKE_C_COMPILER": "clang", "CMAKE_CXX_COMPILER": "clang++"},
}


def install(folder, **options):
    tree, first = folder / "tree", folder / "first"
    configure(ROOT, tree, BUILD_TESTING="OFF", XSIGMA_STRICT="ON", **NO_GPU, **options)
    run("cmake", "--build", tree)
    run("cmake", "--install", tree, "--prefix", first)
    shutil.rmtree(tree)
    return first.rename(folder / "moved prefix")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("full"), XSIGMA_ENABLE_ITTAPI="ON")


@pytest.fixture(scope="module")
def bare_prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("bare"), XSIGMA_ENABLE_KINETO="OFF")


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    """Intel's reference collector."""
    source, library = third_party("ittapi"), tmp_path_factory.mktemp("itt") / "collector.so"
    includes = [f"-I{source}/include", f"-I{source}/src/ittnotify"]
    code = source / "src/ittnotify_refcol/itt_refcol_impl.c"
    run("cc", "-shared", "-fPIC", *includes, code, "-o", library)
    return library


@pytest.fixture(params=COMPILERS)
def build(request, prefix, tmp_path):
    return lambda name: build_consumer(
        name, tmp_path, CMAKE_PREFIX_PATH=prefix, **COMPILERS[request.param]
    )


def find(prefix, folder, arguments):
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\n"
        "project(finder C)\n"
        f"find_package(XSigma {arguments})\n"
        'message("found=${XSigma_FOUND} kineto=${XSigma_kineto_FOUND}")\n'
    )
    return configure(folder, folder / "tree", check=False, CMAKE_PREFIX_PATH=prefix)


def test_the_profiler_records_through_the_installed_back_end(build, tmp_path):
    check_profiler_consumer(build("profiler") / "consumer", cwd=tmp_path)


def test_raw_itt_and_jit_calls_reach_their_collectors(build, collector, prefix, tmp_path):
    tree = build("itt")
    env = {
        "INTEL_LIBITTNOTIFY64": collector,
        "INTEL_LIBITTNOTIFY_LOG_DIR": tmp_path,
        "INTEL_JIT_PROFILER64": tree / "jit_agent.so",
    }
    assert run(tree / "consumer", env=env).stdout == "loaded compiled_method\n"
    assert "domain=consumer name=raw_task" in collector_log(tmp_path)
    assert run(tree / "consumer").stdout == ""
    loaded = run("ldd", tree / "consumer").stdout
    assert f"{prefix}/lib/libittnotify.so" in loaded
    assert f"{prefix}/lib/libjitprofiling.so" in loaded


def test_libkineto_itself_can_be_driven(build, tmp_path):
    check_kineto_consumer(build("kineto") / "consumer", tmp_path)


@pytest.mark.parametrize(
    ("packages", "compiler", "source"),
    [
        (["xsigma"], ["c++", "-std=c++17"], "profiler/main.cpp"),
        (["xsigma-ittnotify", "xsigma-jitprofiling"], ["cc"], "itt/main.c"),
    ],
)
def test_pkg_config_builds_a_consumer(prefix, tmp_path, packages, compiler, source):
    env = {"PKG_CONFIG_PATH": prefix / "lib" / "pkgconfig", "LD_LIBRARY_PATH": prefix / "lib"}
    assert run("pkg-config", "--modversion", packages[0], env=env).stdout.strip() == VERSION
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", *packages, env=env).stdout)
    run(*compiler, CONSUMERS / source, *flags, "-o", tmp_path / "consumer")
    if packages == ["xsigma"]:
        check_profiler_consumer(tmp_path / "consumer", cwd=tmp_path, env=env)
    else:
        run(tmp_path / "consumer", env=env)


def test_the_installation_names_neither_the_checkout_nor_the_build(prefix):
    paths = [ROOT, prefix.parent, third_party("kineto").parent]
    for file in filter(lambda path: path.is_file(), prefix.rglob("*")):
        assert not [path for path in paths if bytes(path) in file.read_bytes()], file


def test_without_kineto_the_same_code_writes_the_host_spans(bare_prefix, tmp_path):
    tree = build_consumer("profiler", tmp_path, CMAKE_PREFIX_PATH=bare_prefix)
    assert run(tree / "consumer", cwd=tmp_path).stdout == ""
    assert {"outer", "inner"} <= spans(tmp_path / "trace.json").keys()
    assert run(tree / "consumer", "cpu", cwd=tmp_path, check=False).returncode == 1


@pytest.mark.parametrize(
    ("component", "advice"),
    [
        ("kineto", "-DXSIGMA_ENABLE_KINETO=ON"),
        ("ittapi", "-DXSIGMA_ENABLE_ITTAPI=ON"),
        ("vtune", "Its components are kineto and ittapi"),
    ],
)
def test_a_missing_component_says_how_to_get_it(bare_prefix, tmp_path, component, advice):
    result = find(bare_prefix, tmp_path, f"CONFIG REQUIRED COMPONENTS {component}")
    assert result.returncode != 0
    assert advice in result.text


def test_an_optional_component_may_be_missing(bare_prefix, tmp_path):
    result = find(bare_prefix, tmp_path, "CONFIG REQUIRED OPTIONAL_COMPONENTS kineto")
    assert "found=1 kineto=OFF" in result.text


@pytest.mark.parametrize(("version", "found"), [(f"{VERSION} EXACT", 1), ("0.2", 0), ("99", 0)])
def test_only_the_same_minor_version_is_accepted(bare_prefix, tmp_path, version, found):
    assert f"found={found}" in find(bare_prefix, tmp_path, f"{version} CONFIG QUIET").text
