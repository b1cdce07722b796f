"""Keep DALI's CPU image decoder off the GPUs.

Each decoder loads every plug-in of nvImageCodec when it is made. The one for nvJPEG then starts
CUDA on the thread's current device, which for a new thread is GPU 0 on every rank.
"""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from ..availability import has_driver

_VARIABLE = "NVIMGCODEC_EXTENSIONS_PATH"
_FOR_GPUS = ("libnvjpeg", "libnvtiff")

# The variable is the only way to choose, and it holds for the whole process.
_choosing = threading.Lock()


@contextmanager
def codecs_for(gpu: int | None) -> Iterator[None]:
    """The scope in which to make a graph's operators. Without `gpu`, they find only CPU codecs."""
    if not has_driver():
        yield
        return
    with _choosing:
        if gpu is not None or _VARIABLE in os.environ or not (plugins := _cpu_plugins()):
            yield
            return
        with tempfile.TemporaryDirectory() as folder:
            for plugin in plugins:
                Path(folder, plugin.name).symlink_to(plugin)
            os.putenv(_VARIABLE, folder)
            try:
                yield
            finally:
                os.unsetenv(_VARIABLE)


def _cpu_plugins() -> list[Path]:
    package = find_spec("nvidia.nvimgcodec")
    folders = (package and package.submodule_search_locations) or ()
    plugins = (plugin for folder in folders for plugin in Path(folder).glob("extensions/*"))
    return [plugin for plugin in plugins if not plugin.name.startswith(_FOR_GPUS)]
