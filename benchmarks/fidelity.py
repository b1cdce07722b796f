"""Compare the centre crop with a pretrained model's own transform, in pixels and in predictions."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode, v2

from dali_adapters.core import image_folder, vision
from dali_adapters.torch import Loader

MOST_LEVELS = 1
LEAST_AGREEMENT = 46 / 47


def ours(photos: Path, **options: Any) -> torch.Tensor:
    def graph(sample: dict[str, Any]) -> Any:
        return vision.decode(sample["image"], layout="CHW", **options)

    return torch.cat(list(Loader(image_folder(photos), graph=graph, batch_size=16, device="cpu")))


def theirs(photos: Path, transform: Callable[[Image.Image], torch.Tensor]) -> torch.Tensor:
    folder = image_folder(photos)
    images = (ImageOps.exif_transpose(Image.open(folder.path_of(n))) for n in range(len(folder)))
    return torch.stack([transform(image.convert("RGB")) for image in images])


def pixels_agree(photos: Path) -> bool:
    print("| | Mean difference of the worst photo, in levels | Largest difference |")
    print("| --- | ---: | ---: |")
    worst = 0.0
    for kind in ("bilinear", "bicubic"):
        steps = [v2.Resize(256, InterpolationMode(kind)), v2.CenterCrop(224), v2.ToImage()]
        of_timm = timm.data.create_transform(
            224, crop_pct=0.95, interpolation=kind, normalize=False
        )
        transforms = {"torchvision": (v2.Compose(steps), 0.875), "timm": (of_timm, 0.95)}
        for name, (transform, crop_pct) in transforms.items():
            pixels = ours(photos, size=224, crop_pct=crop_pct, interpolation=kind)
            gaps = (pixels.float() - theirs(photos, transform)).abs()
            mean = gaps.mean((1, 2, 3)).max().item()
            print(f"| {name}, {kind} | {mean:.2f} | {gaps.max():.0f} |")
            worst = max(worst, mean)
    return worst <= MOST_LEVELS


@torch.no_grad()
def predictions_agree(photos: Path, name: str) -> bool:
    model = timm.create_model(name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    options = {key: config[key] for key in ("crop_pct", "interpolation", "mean", "std")}
    inputs = ours(photos, size=config["input_size"][1:], **options)
    expected = theirs(photos, timm.data.create_transform(**config))
    same = model(inputs).argmax(1) == model(expected).argmax(1)
    print(f"\n{name} gives the same class for {same.sum()} of {len(same)} photos")
    return bool(same.sum().item() / len(same) >= LEAST_AGREEMENT)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.fidelity", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with a sub-folder for each class")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a pretrained model of timm")
    arguments = parser.parse_args()
    results = pixels_agree(arguments.photos), predictions_agree(arguments.photos, arguments.model)
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
