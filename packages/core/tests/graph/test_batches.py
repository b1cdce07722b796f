import numpy as np
import pytest
from nvidia.dali import fn

from dali_adapters.core import Loader, Pad, vision


@pytest.mark.parametrize("world", [1, 3])
def test_a_sample_is_augmented_as_at_any_batch_size(picture, encode, world):
    photos = [encode(picture(seed, (24, 20))) for seed in range(4)] * 15

    def augment(photo):
        image = vision.decode(photo, 8, crop="random", flip=True)
        return fn.brightness(image, brightness=fn.random.uniform(range=[0.5, 1.5]))

    wanted = np.concatenate(list(Loader(photos, graph=augment, batch_size=7)))
    batches = np.split(np.arange(60), [1, 4, 41, 43, 50, 52])
    found = np.zeros_like(wanted)
    for rank in range(world):
        options = {"batches": batches, "shard": (rank, world), "with_info": True}
        for images, info in Loader(photos, graph=augment, **options):
            found[info.indices] = images
    np.testing.assert_array_equal(found, wanted)


def test_pad_and_ragged_apply_to_what_the_graph_gives():
    rows = [np.full(length, length, np.int32) for length in (2, 2, 1, 3)]
    options = {"pad": {"a": Pad(3, value=-1)}, "ragged": ["b"], "batch_size": 2}
    first, second = Loader(rows, graph=lambda row: {"a": row + 1, "b": row * 2}, **options)
    assert second["a"].values.tolist() == [[2, -1, -1], [4, 4, 4]]
    assert type(first["b"]) is type(second["b"]) is list
    assert [row.tolist() for row in first["b"] + second["b"]] == [[4, 4], [4, 4], [2], [6, 6, 6]]
