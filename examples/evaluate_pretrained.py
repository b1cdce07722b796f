"""Evaluate a pretrained timm model with its own preprocessing, on a folder like ImageNet's."""

import argparse
from typing import Any

import timm
import torch
from tqdm import tqdm

from dali_adapters.core import image_folder, vision
from dali_adapters.torch import Loader


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="with a sub-folder for each class, in the model's order")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    arguments = parser.parse_args()

    model = timm.create_model(arguments.model, pretrained=True).eval()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    config = timm.data.resolve_model_data_config(model)
    if config["crop_mode"] != "center":
        parser.error(f"this model crops by {config['crop_mode']!r}, and not the centre")
    options = {name: config[name] for name in ("crop_pct", "interpolation", "mean", "std")}

    def preprocess(sample: dict[str, Any]) -> dict[str, Any]:
        image = vision.decode(sample["image"], config["input_size"][1:], layout="CHW", **options)
        return {"image": image, "label": sample["label"]}

    loader = Loader(image_folder(arguments.folder), graph=preprocess, batch_size=64)
    hits = torch.cat(
        [model(b["image"]).topk(5).indices == b["label"][:, None] for b in tqdm(loader)]
    )
    print(f"of {len(hits)} images, top-1: {hits[:, 0].sum()}, top-5: {hits.sum()}")


if __name__ == "__main__":
    main()
