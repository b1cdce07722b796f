"""Fit under `ddp_spawn`, which pickles the loaders and the hooks: `spawned.py FOLDER`."""

import json
import sys
from pathlib import Path

import lightning.pytorch as pl
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch.utils.data import DataLoader

from dali_adapters.torch import DataPipeline, Loader


class Hooks(DataPipeline):
    def pre_collate(self, sample):
        return sample + 100

    def device_post_collate(self, batch):
        return -batch


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.loader = Loader(range(17), batch_size=4, shuffle=True)
        self.seen = {"train": [], "val": []}

    def train_dataloader(self):
        return self.loader

    def val_dataloader(self):
        return DataLoader(range(8), batch_size=2, collate_fn=torch.tensor)

    def training_step(self, batch):
        self.seen["train"] += batch.tolist()
        return self.weight.square()

    def validation_step(self, batch):
        self.seen["val"] += batch.tolist()

    def on_train_end(self):
        Path(sys.argv[1], f"spawned.2.{self.global_rank}.json").write_text(json.dumps(self.seen))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    model = Hooks().attach(Model())
    next(iter(model.loader))  # A loader that has threads running must pickle as well.
    pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp_spawn",
        plugins=LightningEnvironment(),
        max_epochs=1,
        num_sanity_val_steps=0,
        default_root_dir=sys.argv[1],
        logger=False,
        enable_progress_bar=False,
    ).fit(model)
