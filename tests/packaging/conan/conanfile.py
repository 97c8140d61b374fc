"""Conan's test package: it builds and runs the same consumers as the find_package tests."""

import json
import os
from io import StringIO

from conan import ConanFile
from conan.tools.build import can_run
from conan.tools.cmake import CMake, CMakeDeps, CMakeToolchain, cmake_layout
from conan.tools.files import load


class XSigmaTest(ConanFile):
    settings = ("os", "arch", "compiler", "build_type")

    def requirements(self):
        self.requires(self.tested_reference_str)

    def layout(self):
        cmake_layout(self)

    def components(self):
        options = self.dependencies["xsigma"].options
        return [name for name in ("kineto", "ittapi") if options.get_safe(f"enable_{name}")]

    def generate(self):
        toolchain = CMakeToolchain(self)
        toolchain.variables["COMPONENTS"] = ";".join(self.components())
        toolchain.generate()
        CMakeDeps(self).generate()

    def build(self):
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def run_consumer(self, name):
        output = StringIO()
        program = os.path.abspath(os.path.join(self.cpp.build.bindir, name))
        self.run(f'"{program}"', env="conanrun", stdout=output)
        return output.getvalue()

    def traced(self):
        return {event["name"] for event in json.loads(load(self, "trace.json"))["traceEvents"]}

    def test(self):
        if not can_run(self):
            return
        components = self.components()
        macros = [word for word in self.run_consumer("profiler").split() if "XSIGMA" in word]
        assert macros == [f"XSIGMA_HAS_{name.upper()}" for name in components], macros
        assert {"outer", "inner"} <= self.traced()
        if "kineto" in components:
            self.run_consumer("kineto")
            assert "own_operator" in self.traced()
        if "ittapi" in components:
            self.run_consumer("itt")
