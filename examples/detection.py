"""Detection data: a varying number of boxes for each image, mirrored along with it."""

import io
from typing import Any

import numpy as np
from nvidia.dali import fn
from PIL import Image, ImageDraw

from dali_adapters.core import Loader, vision

SIZE = 128
MOST_BOXES = 4


def read(index: int) -> dict[str, Any]:
    """Draw a picture with up to four white boxes. Real code would open a file here."""
    rng = np.random.default_rng(index)
    corners = rng.uniform(0, 0.7, (index % (MOST_BOXES + 1), 2))
    boxes = np.hstack([corners, corners + 0.25]).astype(np.float32)  # left, top, right, bottom
    picture, file = Image.new("RGB", (320, 240)), io.BytesIO()
    for box in boxes:
        ImageDraw.Draw(picture).rectangle(tuple(box * (picture.size * 2)), "white")
    picture.save(file, "JPEG")
    target = {"boxes": boxes, "classes": rng.integers(10, size=len(boxes))}
    return {"image": file.getvalue(), "target": target, "name": f"picture {index}"}


def augment(sample: dict[str, Any]) -> dict[str, Any]:
    """One coin mirrors both. The boxes are shares of the image, so resizing leaves them right."""
    mirror = fn.random.coin_flip()
    image = fn.flip(vision.decode(sample["image"], SIZE, crop=None), horizontal=mirror)
    boxes = fn.bb_flip(sample["target"]["boxes"], ltrb=True, horizontal=mirror)
    target = {**sample["target"], "boxes": boxes}
    return {**sample, "image": image, "target": target, "mirrored": mirror}


def main() -> None:
    pad = {"target.boxes": MOST_BOXES, "target.classes": MOST_BOXES}
    brightness, mirrored = [], 0
    for batch in Loader(range(40), read=read, graph=augment, batch_size=8, shuffle=True, pad=pad):
        boxes = batch["target"]["boxes"]
        print("images", batch["image"].shape, "boxes", boxes.values.shape, "of", boxes.lengths)
        mirrored += batch["mirrored"].sum()
        for image, rows, count in zip(batch["image"], boxes.values, boxes.lengths, strict=True):
            for left, top, right, bottom in (rows[:count] * SIZE).round().astype(int):
                brightness.append(image[top:bottom, left:right].mean() / 255)
    darkest = f"the darkest of {len(brightness)} boxes is {min(brightness):.0%} white"
    print(f"{mirrored} images mirrored; {darkest}")


if __name__ == "__main__":
    main()
