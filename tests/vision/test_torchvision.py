"""`vision` against the transforms with which pretrained models were made."""

import io
from functools import partial

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from dali_adapters.core import vision
from dali_adapters.torch import Loader

SIZES = [(500, 375), (375, 500), (333, 501), (1280, 853), (640, 200), (120, 90), (256, 256)]


@pytest.fixture(scope="module")
def files():
    """JPEGs with so much grain that a shift by part of a pixel shows."""
    rng, files = np.random.default_rng(0), []
    for width, height in SIZES:
        grain = Image.fromarray(rng.integers(0, 256, (height // 4, width // 4, 3), np.uint8))
        grain.resize((width, height)).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return files


def levels_apart(files, transform, **options):
    graph = partial(vision.decode, layout="CHW", **options)
    [ours] = Loader(files, graph=graph, batch_size=len(files), device="cpu")
    theirs = torch.stack([transform(Image.open(io.BytesIO(data))) for data in files])
    return (ours.float() - theirs).abs().mean((1, 2, 3)).max().item()


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("resize", "size"), [(256, 224), (232, 224), (342, 299), (384, 384)])
def test_the_centre_crop_is_torchvisions(files, interpolation, resize, size):
    steps = [v2.Resize(resize, InterpolationMode(interpolation)), v2.CenterCrop(size), v2.ToImage()]
    options = {"size": size, "crop_pct": size / resize, "interpolation": interpolation}
    assert levels_apart(files, v2.Compose(steps), **options) < 0.5


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("size", "crop_pct"), [((224, 224), 0.95), ((192, 288), 0.875)])
def test_the_centre_crop_is_timms(files, interpolation, size, crop_pct):
    options = {"crop_pct": crop_pct, "interpolation": interpolation}
    transform = timm.data.create_transform((3, *size), normalize=False, **options)
    assert levels_apart(files, transform, size=size, **options) < 0.5


def test_boxes_and_masks_move_as_in_torchvision():
    boxes = np.array([[100, 50, 300, 200], [0, 0, 40, 40], [400, 200, 512, 384]], np.float32)
    mask = np.random.default_rng(0).integers(0, 9, (384, 512), np.uint8)
    view = vision.view(mask, 224)
    transform = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.SanitizeBoundingBoxes()])
    theirs = transform(
        {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=mask.shape),
            "image": Image.fromarray(mask),
            "labels": torch.arange(3),
        }
    )
    moved, labels = view.boxes(boxes, np.arange(3))
    np.testing.assert_allclose(moved, theirs["boxes"], atol=1e-3)
    assert labels.tolist() == theirs["labels"].tolist() == [0, 2]
    nearest = v2.Compose([v2.Resize(256, InterpolationMode.NEAREST), v2.CenterCrop(224)])
    assert np.array_equal(view.mask(mask), nearest(Image.fromarray(mask)))
