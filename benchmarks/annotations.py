"""Made-up boxes and masks for the photos, and the recipes that use them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from .job import Job
from .photos import shrink_photos

DENSE_SIZE = 512
"""The side of the result in detection and segmentation."""

CROPS = [(224, (0.4, 1.0))] * 2 + [(96, (0.05, 0.4))] * 6
"""The side and the range of areas of each view, as in DINO."""

_OBJECTS = 7  # The mean of COCO.
_CLASSES = 20


def annotated_photos(photos: Path, folder: Path) -> None:
    """For each photo, boxes and a palette PNG with an ellipse in each box."""
    shrink_photos(photos, folder)
    files, rng = sorted(folder.iterdir()), np.random.default_rng(0)
    (folder / "labels").mkdir()
    for file in files:
        with Image.open(file) as photo:
            mask = Image.new("P", photo.size)
        mask.putpalette(rng.bytes(3 * 256))
        corners = np.sort(rng.uniform(0, mask.size, (_OBJECTS, 2, 2)), 1)
        objects = []
        for (start, end), label in zip(corners, rng.integers(_CLASSES, size=_OBJECTS), strict=True):
            ImageDraw.Draw(mask).ellipse((*start, *end), int(label) + 1)
            objects.append({"bbox": [*start, *(end - start)], "category_id": int(label) + 1})
        mask.save(mask_of(file))
        record = {"width": mask.width, "height": mask.height, "objects": objects}
        mask_of(file).with_suffix(".json").write_text(json.dumps(record))


def mask_of(photo: str | Path) -> Path:
    return Path(photo).parent / "labels" / Path(photo).with_suffix(".png").name


def coco_file(job: Job) -> Path:
    """Write the COCO annotations of the job's samples."""
    images, objects = [], []
    for number, file in enumerate(job.files()):
        record = json.loads(mask_of(file).with_suffix(".json").read_text())
        objects += [{**o, "image_id": number, "iscrowd": 0} for o in record.pop("objects")]
        images.append({**record, "id": number, "file_name": Path(file).name})
    content = {
        "images": images,
        "annotations": [{**o, "id": number} for number, o in enumerate(objects)],
        "categories": [{"id": n + 1, "name": f"class {n}"} for n in range(_CLASSES)],
    }
    path = Path(job.folder, "labels", "instances.json")
    path.write_text(json.dumps(content))
    return path
