"""PyTorch's adapter passes the conformance suite."""

import pytest
import torch

from dali_adapters.core.testing import AdapterSuite
from dali_adapters.torch import Loader


class TestTorch(AdapterSuite):
    framework = "torch"

    def loader(self, source, **options):
        return Loader(source, device=self.device, **options)

    def as_numpy(self, array):
        return array.cpu().numpy()

    def address(self, array):
        return array.data_ptr()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
class TestTorchOnGpu(TestTorch):
    device = "cuda"
