"""The compiled inner loops.

The `.py` files here are sources in Cython's pure-Python mode and are never imported: the package's search
path is pointed at the build that suits this processor. MRF_KERNELS=baseline picks the portable one.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from mrfcli.errors import MrfError

_COMPILED = Path(__file__).parent / "compiled"
# Before Ice Lake, AVX-512 slows the clock by more than it gains.
_V3_FEATURES = ("AVX2", "BMI2", "FMA3")
_REQUIRED_FEATURES = {"x86_64_v4": (*_V3_FEATURES, "AVX512_ICL"), "x86_64_v3": _V3_FEATURES, "baseline": ()}


def list_supported_builds(cpu_features: Mapping[str, bool]) -> list[str]:
    """Return the builds that a processor can run, fastest first."""
    return [name for name, features in _REQUIRED_FEATURES.items() if all(map(cpu_features.get, features))]


USABLE_BUILDS = [
    name
    for name in list_supported_builds(__cpu_features__)
    if name == "baseline" or (_COMPILED / name).is_dir()
]
BUILD = os.environ.get("MRF_KERNELS") or USABLE_BUILDS[0]

if not (_COMPILED / BUILD).is_dir():
    raise MrfError(f"the {BUILD} kernels are not compiled; run 'pip install -e .' in the project's folder")
__path__ = [str(_COMPILED / BUILD)]
