"""Try DALI or one framework, and print the finding. `doctor` runs this in a process of its own."""

import io
import json
import os
import re
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from .. import Loader, vision
from .._arrays.registry import framework_names, get_adapter
from .._dali import availability

# DALI and the libraries that it requires. Each has the same paths for every CUDA version.
_BUILD = re.compile(r"nvidia-(dali|libnvcomp|nvimgcodec|nvjpeg2k|nvtiff)-(?:\w+-)?cu(?:da)?\d+")


class Finding(NamedTuple):
    """What trying one part of the installation showed."""

    status: Literal["ok", "missing", "broken"]
    detail: str


def probe(name: str) -> Finding:
    try:
        return {"dali": _dali, "gpu": _gpu}.get(name, lambda: _framework(name))()
    except Exception as error:  # A broken installation raises anything.
        return Finding("broken", f"{type(error).__name__}: {error}")


def version_of(framework: str) -> str:
    """The version of a framework whose adapter is loaded."""
    package = sys.modules.get("tensorflow" if framework == "tf" else framework)
    return getattr(package, "__version__", "installed")


def _dali() -> Finding:
    if sys.platform != "linux":
        return Finding("missing", "DALI runs on Linux only; a Loader with no graph works here")
    if clashing := _clashing_builds():
        return Finding(
            "broken",
            "builds for two CUDA versions have overwritten each other's files. Run `pip uninstall "
            f"{' '.join(clashing)}`, and then install nvidia-dali-cuda120 or nvidia-dali-cuda130",
        )
    availability.require_dali("A graph")
    file = io.BytesIO()
    Image.new("RGB", (16, 16), "white").save(file, "JPEG")
    with Loader([file.getvalue()], batch_size=1, graph=lambda x: vision.decode(x, 8)) as loader:
        (batch,) = loader
    if batch.min() < 250:
        return Finding("broken", "a white JPEG was decoded to other colours")
    dali = sys.modules["nvidia.dali"]
    build = f"{dali.__version__} for CUDA {str(dali.__cuda_version__)[:2]}"
    return Finding("ok", f"{build}, decodes a JPEG on the CPU")


def _clashing_builds() -> list[str]:
    """DALI's packages, if any of them is installed for two versions of CUDA."""
    names = {(each.name or "").lower().replace("_", "-") for each in distributions()}
    builds = {name: found[1] for name in names if (found := _BUILD.fullmatch(name))}
    return sorted(builds) if len(set(builds.values())) < len(builds) else []


def _gpu() -> Finding:
    if not availability.has_driver():
        return Finding("missing", 'no NVIDIA driver is installed, so device="auto" takes the CPU')
    if count := availability.gpu_count():
        return Finding("ok", f"DALI finds {count}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    hint = "see what nvidia-smi says" if visible is None else f"CUDA_VISIBLE_DEVICES is {visible!r}"
    return Finding("missing", f"there is an NVIDIA driver, but DALI finds no GPU; {hint}")


def _framework(name: str) -> Finding:
    if name not in framework_names() or (name == "cupy" and not find_spec(name)):
        return Finding("missing", f'to use it: pip install "dali-adapters[{name}]"')
    adapter = get_adapter(name)
    version, gpu = version_of(name), adapter.current_gpu()
    if gpu is None and name == "cupy":
        return Finding("missing", f"{version} is installed, but finds no GPU")
    array = adapter.from_numpy(np.arange(3, dtype=np.int32), gpu)
    if adapter.to_numpy(array).tolist() != [0, 1, 2]:
        return Finding("broken", f"{version} changes the values of an array")
    if gpu is not None:
        return Finding("ok", f"{version}, on GPU {gpu}")
    unused = name != "numpy" and availability.gpu_count()
    why = "; it does not find the GPU, so it may be a build without CUDA" if unused else ""
    return Finding("ok", f"{version}, on the CPU{why}")


if __name__ == "__main__":
    print("\n" + json.dumps(probe(sys.argv[1])))
