"""One rank of a gloo job: `ranks.py FOLDER JOB...`. Each job's result goes to a JSON file."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from nvidia.dali import fn
from torch.utils.data import DistributedSampler

from dali_adapters.torch import Loader

FOLDER = Path(sys.argv[1])
RANK, WORLD = int(os.environ["TEST_RANK"]), int(os.environ["TEST_WORLD"])
SIZES = (17, 25, 47)

# Made before the process group, and with none of torchrun's variables to go by.
EARLY = {size: Loader(range(size), batch_size=4, shuffle=True) for size in SIZES}


def lists(loader):
    return [batch.tolist() for batch in loader]


def epochs():
    results = {}
    for size, loader in EARLY.items():
        batches, totals = [], torch.zeros(2, dtype=torch.float64)
        for batch in loader:
            step = torch.tensor([batch.square().sum(), len(batch)])
            dist.all_reduce(step)  # Hangs or fails unless all ranks take the same steps.
            totals += step
            batches.append(batch.tolist())
        results[size] = {
            "len": len(loader),
            "epochs": [batches, lists(loader)],
            "metric": (totals[0] / totals[1]).item(),
        }
    return results


def orders():
    sampler = DistributedSampler(range(24))
    sampled = Loader(range(24), batch_size=4, sampler=sampler)
    return {
        "stream": lists(Loader(lambda: iter(range(25)), batch_size=4, shuffle=8)),
        "explicit": lists(Loader(range(6), batch_size=4, shard=(0, 1))),
        "global sampler": lists(Loader(range(24), batch_size=4, sampler=range(23, 10, -1))),
        "distributed sampler": [[lists(sampled), list(sampler)] for _ in range(2)],
    }


def sample(index):
    return {"id": index, "x": np.sin(np.arange(3, dtype=np.float32) + index)}


def jitter(sample):
    return {**sample, "x": sample["x"] + fn.random.normal(shape=[3])}


def train(batch_size=4, resume=False, doomed=False):
    torch.manual_seed(0)
    net = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    loader = Loader(range(47), read=sample, graph=jitter, batch_size=batch_size, shuffle=True)
    parts = {"net": net, "optimizer": optimizer, "loader": loader}
    if resume:
        for name, state in torch.load(FOLDER / "run.pt").items():
            parts[name].load_state_dict(state)
    model, steps = torch.nn.parallel.DistributedDataParallel(net), []
    for _ in range(loader.state_dict()["epoch"], 3):
        for batch in loader:
            optimizer.zero_grad()
            (model(batch["x"])[:, 0] - batch["id"] / 47).square().mean().backward()
            optimizer.step()
            steps.append(list(zip(batch["id"].tolist(), batch["x"].tolist(), strict=True)))
            if doomed and len(steps) == 8 and RANK == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states, FOLDER / "run.pt")
            if doomed and len(steps) == 10:
                (FOLDER / f"doomed.{RANK}").touch()
                time.sleep(600)
    return {"steps": steps, "weights": [weight.tolist() for weight in net.parameters()]}


def lightning(batch_size=4, resume=None):
    import lightning.pytorch as pl
    from lightning.pytorch.plugins.environments import LightningEnvironment
    from torchmetrics import MeanMetric

    trained = []

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))
            self.metric = MeanMetric()

        def training_step(self, batch):
            trained.append(batch.tolist())
            return (self.weight - batch).square().mean()

        def validation_step(self, batch):
            self.metric.update(batch.square())
            self.log("metric", self.metric)

        def predict_step(self, batch):
            return batch.tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    os.environ["LOCAL_RANK"] = str(RANK)  # Tells Lightning that the processes exist already.
    keep = 0 if resume else -1
    saver = pl.callbacks.ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=2, save_top_k=keep)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=WORLD,
        strategy="ddp",
        plugins=LightningEnvironment(),
        max_epochs=2,
        callbacks=saver,
        logger=False,
        enable_progress_bar=False,
    )
    model, held_out = Model(), Loader(range(17), batch_size=4)
    loader = Loader(range(47), batch_size=batch_size, shuffle=True)
    trainer.fit(model, loader, held_out, ckpt_path=resume)
    return {
        "trained": trained,
        "weight": model.weight.item(),
        "metric": trainer.callback_metrics["metric"].item(),
        "predicted": trainer.predict(model, held_out),
    }


JOBS = {
    "epochs": epochs,
    "orders": orders,
    "unbroken": train,
    "doomed": lambda: train(doomed=True),
    "resumed": lambda: train(resume=True),
    "elastic": lambda: train(batch_size=5, resume=True),
    "lightning": lightning,
    "lightning resumed": lambda: lightning(resume=FOLDER / "step=2.ckpt"),
    "lightning elastic": lambda: lightning(batch_size=5, resume=FOLDER / "step=4.ckpt"),
}

dist.init_process_group("gloo", rank=RANK, world_size=WORLD)
for job in sys.argv[2:]:
    (FOLDER / f"{job}.{WORLD}.{RANK}.json").write_text(json.dumps(JOBS[job]()))
dist.barrier()
dist.destroy_process_group()
