"""Train with RandAugment, random erasing and mixup, on a folder with a sub-folder per class."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import torch
from nvidia.dali.auto_aug.rand_augment import rand_augment
from photos import SIZE, centre, open_photos
from torch import nn
from train_torch import Net, accuracy, train

from dali_adapters.core import vision
from dali_adapters.torch import Loader

Batch = dict[str, Any]


def augment(sample: Batch) -> Batch:
    """Colour operators take levels of 0 to 255, so normalising comes after them."""
    image = vision.decode(
        sample["image"], SIZE, crop="random", area=(0.6, 1.0), flip=True, interpolation="bicubic"
    )
    image = rand_augment(image, n=2, m=9, shape=(SIZE, SIZE))
    image = vision.erase(vision.normalize(image, layout="HWC"), p=0.25)
    return {"image": image, "label": sample["label"]}


def mixup(batch: Batch, rng: np.random.Generator, classes: int) -> Batch:
    """Blend each row with its neighbour. A resumed run gets the same `rng` for the same batch."""
    share = rng.beta(0.2, 0.2)
    rows = {**batch, "label": nn.functional.one_hot(batch["label"], classes).float()}
    return {name: share * x + (1 - share) * x.roll(1, 0) for name, x in rows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with open_photos(arguments.folder) as (training, validation, classes):
        model = Net(classes).to("cuda" if torch.cuda.is_available() else "cpu")
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        after = partial(mixup, classes=classes)
        with (
            Loader(training, graph=augment, after=after, batch_size=32, shuffle=True) as loader,
            Loader(validation, graph=centre, batch_size=64) as validation_loader,
        ):
            for epoch in range(1, arguments.epochs + 1):
                train(model, optimizer, loader, f"epoch {epoch}")
                print(f"epoch {epoch}: accuracy {accuracy(model, validation_loader):.1%}")


if __name__ == "__main__":
    main()
