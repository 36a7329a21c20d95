"""Compiles each kernel for every instruction set that `mrfcli.kernels` can pick at import."""

import compileall
import os
import re
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("mrfcli/kernels")
GENERATED = Path("build/kernels")
SHARED_RUNTIME = "mrfcli.kernels._runtime"
INLINE_IMPORT = re.compile(r"^from mrfcli\.kernels\.inline\.(\w+) import (?:\([^)]*\)|.*)$", re.MULTILINE)
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "binding": False,
    "auto_pickle": False,
}

# No fast-math, and no fused multiply-add outside FUSED_KERNEL: every build must give the same bytes.
FUSED_KERNEL = "experts"
if sysconfig.get_platform().startswith("win"):
    COMMON_FLAGS, AVX2_FLAGS, AVX512_FLAGS = ["/O2", "/fp:precise"], ["/arch:AVX2"], ["/arch:AVX512"]
    FUSED_FLAGS = ["/fp:contract"]
else:
    COMMON_FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv"]
    AVX2_FLAGS = ["-mavx2", "-mbmi", "-mbmi2", "-mlzcnt", "-mpopcnt"]
    AVX512_FLAGS = [*AVX2_FLAGS, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
    FUSED_FLAGS = ["-ffp-contract=fast"]
# Without these, GCC unrolls the 16-channel loops of FUSED_KERNEL before it can vectorize them.
GCC_FUSED_FLAGS = [
    "--param=max-completely-peel-times=8",
    "-fno-loop-unroll-and-jam",
    "-fno-tree-loop-distribute-patterns",
]


def instruction_sets() -> dict[str, list[str]]:
    """Compiler flags by build name. MRF_KERNELS names the only one to build."""
    builds = {"baseline": []}
    if sysconfig.get_platform().endswith(("x86_64", "amd64")):
        builds |= {"x86_64_v3": AVX2_FLAGS, "x86_64_v4": AVX512_FLAGS}
    only = os.environ.get("MRF_KERNELS")
    return {only: builds[only]} if only else builds


def with_inline_helpers(source: str, pasted: set[str]) -> str:
    """Paste in what a kernel imports from `kernels.inline`: a call across modules would not vectorise."""

    def paste(match: re.Match[str]) -> str:
        if match[1] in pasted:
            return ""
        pasted.add(match[1])
        return with_inline_helpers((KERNELS / "inline" / f"{match[1]}.py").read_text("utf-8"), pasted)

    return INLINE_IMPORT.sub(paste, source)


def extensions() -> list[Extension]:
    GENERATED.mkdir(parents=True, exist_ok=True)
    modules = [Extension(SHARED_RUNTIME, [str(GENERATED / "_runtime.c")])]
    for path in sorted(KERNELS.glob("[!_]*.py")):
        source, generated = with_inline_helpers(path.read_text("utf-8"), set()), GENERATED / path.name
        if not generated.exists() or generated.read_text("utf-8") != source:
            generated.write_text(source, "utf-8")
        modules.append(Extension(f"mrfcli.kernels.{path.stem}", [str(generated)]))
    translated = cythonize(
        modules, compiler_directives=DIRECTIVES, shared_utility_qualified_name=SHARED_RUNTIME
    )
    return [
        Extension(
            module.name.replace(".kernels.", f".kernels.compiled.{build}."),
            module.sources,
            extra_compile_args=COMMON_FLAGS + flags,
        )
        for build, flags in instruction_sets().items()
        for module in translated
    ]


class BuildKernels(build_ext):
    """Builds share their C files, so they are compiled one after another, each on all cores."""

    def build_extension(self, extension: Extension) -> None:
        if extension.name.endswith(f".{FUSED_KERNEL}"):
            flags = extension.extra_compile_args
            flags += FUSED_FLAGS + (["-mfma"] if "-mavx2" in flags else [])
            flags += GCC_FUSED_FLAGS if self.is_gcc() else []
        super().build_extension(extension)

    def is_gcc(self) -> bool:
        if self.compiler.compiler_type != "unix":
            return False
        macros = subprocess.check_output([*self.compiler.compiler, "-dM", "-E", "-"], input="", text=True)
        return "__clang__" not in macros

    def build_extensions(self) -> None:
        for build in instruction_sets():
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                list(pool.map(self.build_extension, [e for e in self.extensions if f".{build}." in e.name]))

    def copy_extensions_to_source(self) -> None:
        for build in instruction_sets():
            (KERNELS / "compiled" / build).mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()
        # As pip does for a wheel. Where Python may not write bytecode, each start would compile it anew.
        compileall.compile_dir("mrfcli", quiet=1)


setup(
    packages=[*find_packages(include=["mrfcli*"]), "mrfcli.configs"],
    include_package_data=False,
    package_dir={"mrfcli.configs": "configs"},
    package_data={"": ["*.yaml", "*.npz", "*.npy", "*.html", "*.css", "*.js", "py.typed"]},
    ext_modules=extensions(),
    cmdclass={"build_ext": BuildKernels},
)
