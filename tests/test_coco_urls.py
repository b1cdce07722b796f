import io
import json

import fsspec
import pytest
from PIL import Image

from dali_adapters.core import Loader, coco


def test_annotations_and_images_are_read_from_urls(tmp_path):
    store, root, file = fsspec.filesystem("memory"), f"memory://{tmp_path.name}", io.BytesIO()
    Image.new("RGB", (8, 6)).save(file, "JPEG")
    document = {
        "images": [{"id": 3, "file_name": "a b.jpg", "width": 8, "height": 6}],
        "categories": [{"id": 5, "name": "cat"}],
        "annotations": [{"image_id": 3, "category_id": 5, "bbox": [1, 2, 3, 4]}],
    }
    store.pipe(f"{root}/images/a b.jpg", file.getvalue())
    store.pipe(f"{root}/instances.json", json.dumps(document).encode())

    [batch] = Loader(coco(f"{root}/instances.json", f"{root}/images"), batch_size=1)
    assert (batch["image"], batch["path"]) == ([file.getvalue()], [f"{root}/images/a b.jpg"])
    assert batch["boxes"].tolist() == [[[1, 2, 4, 6]]]
    with pytest.raises(FileNotFoundError, match="`root` must be"):
        coco(f"{root}/instances.json", root)
