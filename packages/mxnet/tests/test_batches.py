import numpy as np
import pytest

from dali_adapters.core import Pad, buckets, mix
from dali_adapters.mxnet import Loader

SAMPLES = [{"x": np.full(n, n, np.int32)} for n in range(1, 9)]


def test_gluon_gets_batches_by_length():
    batches = buckets(range(1, 9), max_tokens=12)
    loader = Loader(SAMPLES, batches=batches, pad={"x": Pad(value=-1)})
    for batch, indices in zip(loader, batches(0), strict=True):
        rows = [[i + 1] * (i + 1) + [-1] * (max(indices) - i) for i in indices]
        assert batch["x"].values.asnumpy().tolist() == rows


def test_a_module_gets_a_mix():
    source = mix([SAMPLES[:2], SAMPLES[2:]], [1, 1])
    data = Loader(source, batch_size=8, pad={"x": 8}).data_iter("x.lengths")
    epochs = [batch.data[0].asnumpy().tolist() for _ in range(2) for batch in data]
    assert epochs == [[len(sample["x"]) for sample in source.at_epoch(n)] for n in range(2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": [[0]]}, "pass `batch_size`, with `sampler`"),
        ({"batch_size": 1, "ragged": ["x"]}, "name it in `pad`, and not in `ragged`"),
    ],
)
def test_what_a_module_cannot_take_says_what_to_pass(options, message):
    with pytest.raises(ValueError, match=message):
        Loader(SAMPLES, **options).data_iter()
