"""Train and validate a small CNN on a folder of photos, with a sub-folder for each class."""

import argparse
import time

import torch
from photos import augment, centre, open_photos
from torch import nn
from tqdm import tqdm

from dali_adapters.torch import Loader


class Net(nn.Module):
    """Takes images as the shared graphs give them, with the channels last."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        blocks = [
            nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.GroupNorm(4, outputs), nn.ReLU())
            for inputs, outputs in [(3, 16), (16, 32), (32, 64)]
        ]
        head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes)
        self.layers = nn.Sequential(*blocks, *head)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.layers(images.permute(0, 3, 1, 2))
        return logits


def train(model: nn.Module, optimizer: torch.optim.Optimizer, loader: Loader, title: str) -> float:
    """Train for one epoch, and give the images per second."""
    model.train()
    images, began = 0, time.perf_counter()
    for batch in (progress := tqdm(loader, desc=title, leave=False)):
        loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        images += len(batch["label"])
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    return images / (time.perf_counter() - began)


@torch.no_grad()
def accuracy(model: nn.Module, loader: Loader) -> float:
    """The share of samples whose label the model gets right."""
    model.eval()
    right = [model(batch["image"]).argmax(1) == batch["label"] for batch in loader]
    return torch.cat(right).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with open_photos(arguments.folder) as (training, validation, classes):
        model = Net(classes).to("cuda" if torch.cuda.is_available() else "cpu")
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        with (
            Loader(training, graph=augment, batch_size=32, shuffle=True) as train_loader,
            Loader(validation, graph=centre, batch_size=64) as validation_loader,
        ):
            for epoch in range(1, arguments.epochs + 1):
                speed = train(model, optimizer, train_loader, f"epoch {epoch}")
                score = accuracy(model, validation_loader)
                print(f"epoch {epoch}: accuracy {score:.1%}, {speed:,.0f} images per second")


if __name__ == "__main__":
    main()
