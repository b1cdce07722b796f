"""torchvision's transforms pass over a graph's nodes, which must not go unnoticed."""

import warnings

import pytest
import torch
from torchvision.transforms import v2

from dali_adapters.torch import Loader

SAMPLES = [{"image": torch.zeros(1, 8, 8), "label": 0}] * 4


class Mine(v2.Identity):
    pass


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "transform", [v2.Compose([v2.RandomHorizontalFlip()]), v2.Normalize([0.5], [0.5]), Mine()]
)
def test_a_transform_in_the_graph_warns_once_whether_or_not_it_draws(transform, workers):
    loader = Loader(SAMPLES, graph=transform, batch_size=2, workers=workers)
    message = f"`graph` called torchvision's {type(transform).__name__}.*`read` or `after`"
    with pytest.warns(UserWarning, match=message) as caught:
        list(loader), list(loader)
    assert len(caught) == 1
    assert not torch.nn.modules.module._global_forward_pre_hooks


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transform_elsewhere_and_another_module_in_the_graph_do_not(workers):
    resize = v2.Resize(4)
    stages = {"read": resize, "graph": torch.nn.Identity(), "after": resize}
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert len(list(Loader(SAMPLES, batch_size=2, workers=workers, **stages))) == 2
