"""Pictures with boxes and masks, for the examples that are given no data of their own."""

import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


@contextmanager
def open_scenes(root: Path | None) -> Iterator[Path]:
    """`root`, or else a folder of drawn scenes that is then deleted."""
    with tempfile.TemporaryDirectory() as scratch:
        yield root or draw_scenes(Path(scratch))


def draw_scenes(root: Path, count: int = 40) -> Path:
    """Fill `root` with images/N.jpg, masks/N.png and annotations.json: up to three rectangles."""
    rng, images = random.Random(0), []
    objects: list[dict[str, object]] = []
    for folder in ("images", "masks"):
        (root / folder).mkdir()
    for number in range(count):
        size = rng.randint(300, 400), rng.randint(240, 300)
        image, mask = Image.new("RGB", size), Image.new("L", size)
        for place, colour in enumerate(rng.sample(list(COLOURS.values()), number % 4)):
            x, y = 100 * place + rng.randint(0, 20), rng.randint(0, 120)
            width, height, category = (
                rng.randint(50, 70),
                rng.randint(60, 120),
                colour.index(255) + 1,
            )
            corners = x, y, x + width - 1, y + height - 1
            ImageDraw.Draw(image).rectangle(corners, colour)
            ImageDraw.Draw(mask).rectangle(corners, category)
            box = {"bbox": [x, y, width, height], "category_id": category}
            objects.append({"id": len(objects), "image_id": number, **box})
        image.save(root / "images" / f"{number}.jpg", quality=95, subsampling=0)
        mask.save(root / "masks" / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.jpg"})
    categories = [{"id": number, "name": name} for number, name in enumerate(COLOURS, 1)]
    content = {"images": images, "annotations": objects, "categories": categories}
    (root / "annotations.json").write_text(json.dumps(content))
    return root
