"""Compile xr_backend/kernels/ when a wheel is built. Without a compiler, the wheel is pure Python.

With XR_BACKEND_BUILD=strict, a warning or a missing compiler fails the build. CC and CFLAGS apply.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext

KERNELS = Path("xr_backend", "kernels")

# Arithmetic must round after each step, as NumPy's does. No value depends on the trap flags.
FLAGS = ["-std=c11", "-O3", "-ffp-contract=off", "-fno-fast-math", "-fno-trapping-math"]
FLAGS += ["-fvisibility=hidden", "-Wall", "-Wextra"]
MSVC_FLAGS = ["/std:c11", "/O2", "/fp:precise", "/W3"]


def compile_kernels(root, folder, *, strict):
    """Build the module in `folder`, and return its path."""

    class Build(build_ext):
        def build_extension(self, extension):
            own, fatal = (
                (MSVC_FLAGS, "/WX") if self.compiler.compiler_type == "msvc" else (FLAGS, "-Werror")
            )
            extension.extra_compile_args = [*own, *[fatal] * strict]
            super().build_extension(extension)

    sources = sorted(map(str, Path(root, KERNELS).glob("*.c")))
    extension = Extension("_native", sources, py_limited_api=True)
    command = Build(Distribution({"ext_modules": [extension]}))
    command.build_lib = command.build_temp = str(folder)
    command.ensure_finalized()
    command.run()
    return Path(command.get_ext_fullpath("_native")).resolve(strict=True)


class Kernels(BuildHookInterface):
    def initialize(self, version, build_data):
        self.folder = tempfile.TemporaryDirectory()
        strict = os.environ.get("XR_BACKEND_BUILD") == "strict"
        try:
            built = compile_kernels(self.root, self.folder.name, strict=strict)
        except Exception as error:
            if strict:
                raise
            print(f"The kernels were not built, so NumPy will stand in: {error}", file=sys.stderr)
            built = None
        if version == "editable":
            self.install_in_place(built)
        elif built:
            platform = self.build_config.builder.get_best_matching_tag().rpartition("-")[2]
            build_data.update(pure_python=False, tag=f"cp311-abi3-{platform}")
            build_data["force_include"][str(built)] = (KERNELS / built.name).as_posix()

    def install_in_place(self, built):
        """In one step, since another environment may be importing it. A stale one must not stay."""
        home = Path(self.root, KERNELS)
        if built:
            Path(shutil.copy(built, home / f"new.{built.name}")).replace(home / built.name)
        else:
            for stale in home.glob("_native.*"):
                stale.unlink()

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()
