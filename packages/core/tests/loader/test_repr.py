"""What a notebook shows."""

import numpy as np

from dali_adapters.core import Loader, columns, image_folder


def test_a_source_shows_its_kind_length_and_classes(tmp_path):
    for name in "abcdefgh":
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.jpg").write_bytes(b"x")
    assert repr(image_folder(tmp_path)) == (
        f"<Files: 8 samples under '{tmp_path}', 8 classes ['a', 'b', 'c', 'd', 'e', 'f', ...]>"
    )
    assert repr(columns(np.zeros(1200))).startswith("<Columns: 1,200 samples")


def test_a_loader_shows_its_length_and_the_settings_that_were_chosen():
    loader = Loader([0] * 5000, batch_size=4, read=abs, sampler=np.arange(4000), shard=(0, 2))
    assert repr(loader) == (
        "<Loader: 500 batches from <list of 5,000>, batch_size=4, read=abs, "
        "sampler=<ndarray of 4,000>, shard=(0, 2)>"
    )


def test_showing_a_loader_uses_nothing_up():
    loader = Loader(iter(range(4)), batch_size=4, last_batch="pad")
    assert repr(loader) == "<Loader: batches from <range_iterator>, batch_size=4, last_batch='pad'>"
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3]]


def test_showing_a_loader_does_not_call_its_sampler_function():
    orders = iter([[1, 0], [0, 1]])
    loader = Loader(range(2), batch_size=2, sampler=lambda: next(orders))
    assert repr(loader) == "<Loader: batches from range(0, 2), batch_size=2, sampler=<lambda>>"
    assert next(iter(loader)).tolist() == [1, 0]
