"""Who starts CUDA, on a machine whose driver is a stand-in."""

import os
import subprocess
from pathlib import Path

import pytest

PRELUDE = """
        import ctypes, io
        import numpy as np
        from nvidia import dali
        from nvidia.dali import fn
        from PIL import Image
        from dali_adapters.core import Loader, pipeline_def, vision

        def is_started():
            return bool(ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "starts").value)

        def file(kind):
            Image.new("RGB", (16, 16), "white").save(saved := io.BytesIO(), kind)
            return saved.getvalue()
"""


@pytest.fixture
def run_with_driver(run_script, tmp_path, monkeypatch):
    source = Path(__file__).with_name("driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)

    def run(program):
        result = run_script(PRELUDE + program)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def test_a_loader_on_the_cpu_starts_no_cuda_and_takes_no_codec_from_others(run_with_driver):
    printed = run_with_driver("""
        files = [file(kind) for kind in ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM", "JPEG2000")]
        for graph in (lambda x: vision.decode(x, 16), fn.decoders.image):
            [batch] = Loader(files, graph=graph, batch_size=7, device="cpu")
            print(batch.min(), is_started())

        with dali.Pipeline(1, 1) as stock:
            stock.set_outputs(fn.decoders.image(fn.external_source(name="x")))
        stock.build()
        print(is_started())
    """)
    assert printed == ["255 False", "255 False", "True"]


def test_a_pipeline_that_decodes_on_a_gpu_can_fork_its_workers(run_with_driver):
    printed = run_with_driver("""
        @pipeline_def(batch_size=2, num_threads=1, device_id=1, py_start_method="fork")
        def graph():
            def source(info):
                return np.frombuffer(file("JPEG"), np.uint8)

            image = vision.decode(fn.external_source(source, batch=False, parallel=True), 8)
            print(image.device)
            return image

        graph().start_py_workers()
        print(is_started())
    """)
    assert printed == ["gpu", "False"]
