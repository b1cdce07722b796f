import datasets
import numpy as np
import pytest
from PIL import Image

from dali_adapters.core import Loader, vision


@pytest.fixture(scope="module")
def table():
    rows = {
        "image": [
            Image.new("RGB" if n % 2 else "L", (20 + n, 16), "#" + f"{20 * n:02x}" * 3)
            for n in range(10)
        ],
        "text": [f"caption {n}" for n in range(10)],
        "tags": [["a"] * (n % 3) for n in range(10)],
        "tokens": [[n] * (n % 4) for n in range(10)],
        "label": list(range(10)),
    }
    return datasets.Dataset.from_dict(rows)


def graph(sample):
    return {**sample, "image": vision.decode(sample["image"], 8, crop="random")}


@pytest.mark.parametrize("form", ["table", "processes", "undecoded", "stream"])
def test_a_table_with_text_and_pil_images_is_a_source(table, form):
    options = {
        "table": {"source": table, "shuffle": True},
        "processes": {"source": table, "processes": True, "workers": 1},
        "undecoded": {
            "source": table.cast_column("image", datasets.Image(decode=False)),
            "read": lambda row: {**row, "image": row["image"]["bytes"]},
        },
        "stream": {"source": table.to_iterable_dataset(), "shuffle": 4},
    }[form]
    seen = []
    for batch in Loader(**options, graph=graph, batch_size=4, pad={"tokens": 3}):
        labels = batch["label"].tolist()
        assert batch["text"] == [f"caption {n}" for n in labels]
        assert batch["tags"] == [["a"] * (n % 3) for n in labels]
        assert batch["tokens"].lengths.tolist() == [n % 4 for n in labels]
        assert np.array_equal(batch["image"].mean((1, 2, 3)), np.multiply(labels, 20))
        seen += labels
    assert sorted(seen) == list(range(10))


def test_without_a_graph_the_images_stay_pil_images(table):
    batch = next(iter(Loader(table, batch_size=2)))
    assert [image.size for image in batch["image"]] == [(20, 16), (21, 16)]
