"""Train with Lightning. Its checkpoints hold the loader's position, also within an epoch."""

import argparse
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from photos import augment, centre, open_photos
from torch import nn
from torchmetrics.classification import MulticlassAccuracy
from train_torch import Net

from dali_adapters.torch import DataModule, Loader


class Classifier(pl.LightningModule):
    """Nothing here knows about the loader."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.net = Net(classes)
        # Unlike log(sync_dist=True), this is exact when the ranks get unequal numbers of samples.
        self.accuracy = MulticlassAccuracy(classes, average="micro")

    def training_step(self, batch: dict[str, Any]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.net(batch["image"]), batch["label"])

    def validation_step(self, batch: dict[str, Any]) -> None:
        self.accuracy.update(self.net(batch["image"]), batch["label"])
        self.log("accuracy", self.accuracy, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--checkpoints", type=Path, help="a folder to save to and continue from")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    folder = arguments.checkpoints
    trainer = pl.Trainer(
        max_epochs=arguments.epochs,
        devices=arguments.devices,
        logger=False,
        enable_checkpointing=bool(folder),
        callbacks=ModelCheckpoint(folder, every_n_train_steps=10, save_last=True) if folder else [],
    )
    with open_photos(arguments.folder) as (training, validation, classes):
        data = DataModule(
            train=Loader(training, graph=augment, batch_size=32, shuffle=True),
            val=Loader(validation, graph=centre, batch_size=64),
        )
        model = Classifier(classes)
        trainer.fit(model, data, ckpt_path="last" if folder else None)
        [metrics] = trainer.validate(model, data, verbose=False)
    if trainer.is_global_zero:
        print(f"step {trainer.global_step}: accuracy {metrics['accuracy']:.1%}")


if __name__ == "__main__":
    main()
