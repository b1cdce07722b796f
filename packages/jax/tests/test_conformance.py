"""JAX's adapter passes the conformance suite."""

from typing import ClassVar

import jax
import pytest

from dali_adapters.core.testing import AdapterSuite
from dali_adapters.jax import Loader


class TestJax(AdapterSuite):
    framework = "jax"
    narrows: ClassVar = {
        "int64": "int32",
        "uint64": "uint32",
        "float64": "float32",
        "complex128": "complex64",
    }

    def loader(self, source, **options):
        return Loader(source, device=self.device, **options)

    def address(self, array):
        return array.unsafe_buffer_pointer()


class TestJaxWith64Bits(TestJax):
    narrows: ClassVar = {}

    @pytest.fixture(autouse=True)
    def _with_64_bits(self):
        jax.config.update("jax_enable_x64", True)
        yield
        jax.config.update("jax_enable_x64", False)


@pytest.mark.gpu
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")
class TestJaxOnGpu(TestJax):
    device = "cuda"
