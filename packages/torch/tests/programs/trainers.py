"""One of two ranks under Accelerate, the Hugging Face Trainer and Fabric: `trainers.py FOLDER`."""

import json
import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from transformers import Trainer, TrainingArguments

from dali_adapters.torch import Loader

FOLDER, RANK = Path(sys.argv[1]), int(os.environ["RANK"])


def lists(batches):
    return [batch.tolist() for batch in batches]


def shuffled(size=47, batch_size=4, **settings):
    return Loader(range(size), batch_size=batch_size, shuffle=True, **settings)


def fabric():
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2, plugins=LightningEnvironment())
    fabric.launch()
    data = fabric.setup_dataloaders(shuffled(17).dataloader())
    epochs = [lists(data), lists(data)]
    batches = iter(data)
    head = next(batches).tolist()
    fabric.save(FOLDER / "fabric.ckpt", {"data": data})
    resumed = fabric.setup_dataloaders(shuffled(17).dataloader())
    fabric.load(FOLDER / "fabric.ckpt", {"data": resumed})
    return [*epochs, [head, *lists(resumed)], lists(resumed)]


def gathered():
    accelerator, results = Accelerator(cpu=True), {}
    for size in (1, 5, 16, 17, 18, 19, 22, 23):
        for last_batch in ("partial", "pad"):
            settings = {"last_batch": last_batch, "shard": (RANK, 2)}
            for kind, loader in {
                "indexed": Loader(range(size), batch_size=4, **settings),
                "stream": Loader(iter(range(size)), batch_size=4, **settings),
                "batches": Loader(range(size), batches=torch.arange(size).split(4), **settings),
            }.items():
                tensors, objects = [], []
                for batch in accelerator.prepare(loader.dataloader(even_batches=True)):
                    tensors += accelerator.gather_for_metrics(batch).tolist()
                    objects += accelerator.gather_for_metrics(batch.tolist())
                results[f"{size} {last_batch} {kind}"] = tensors, objects
    return results


def evened():
    accelerator, results = Accelerator(cpu=True), {}
    for even in (None, True, False):
        data = accelerator.prepare(Loader(range(17), batch_size=4).dataloader(even_batches=even))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            batches = lists(data)
        results[str(even)] = batches, [str(warning.message) for warning in caught]
    return results


def saved_state():
    accelerator = Accelerator(cpu=True)
    data = accelerator.prepare(shuffled().dataloader(even_batches=False))
    first, batches = lists(data), iter(data)
    head = [next(batches).tolist() for _ in range(2)]
    accelerator.save_state(FOLDER / "state")
    accelerator.wait_for_everyone()
    batches.close()

    accelerator = Accelerator(cpu=True)
    data = accelerator.prepare(shuffled().dataloader(even_batches=False))
    accelerator.load_state(FOLDER / "state")
    return [first, head + lists(data), lists(data)]


def sharded_again():
    accelerator, errors = Accelerator(cpu=True), []
    for again in (prepare_data_loader, lambda x: accelerator.prepare(skip_first_batches(x, 1))):
        try:
            list(again(shuffled().dataloader()))
        except (RuntimeError, ValueError) as error:
            errors.append(str(error))
    return errors


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained = []

    def forward(self, ids, labels):
        if self.training:
            self.trained.append(ids.tolist())
        loss = (self.weight * torch.rand(len(ids)) - labels).square().mean()
        return {"loss": loss, "logits": ids}


def run_trainer(resume=None):
    reads = []

    def read(index):
        reads.append(index)
        return {"ids": index, "labels": float(index)}

    class OurTrainer(Trainer):
        def get_train_dataloader(self):
            return shuffled(read=read).dataloader(even_batches=False)

        def get_eval_dataloader(self, eval_dataset=None):
            rows = [{"ids": index, "labels": 0.0} for index in range(19)]
            return Loader(rows, batch_size=4).dataloader(even_batches=True)

    arguments = TrainingArguments(
        FOLDER / ("resumed" if resume else "unbroken"),
        use_cpu=True,
        num_train_epochs=3,
        gradient_accumulation_steps=2,
        learning_rate=0.1,
        save_steps=1,
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
        report_to="none",
    )
    model = Model()
    trainer = OurTrainer(model, arguments, compute_metrics=lambda p: {"ids": p[0].tolist()})
    trainer.train(str(FOLDER / "unbroken" / f"checkpoint-{resume}") if resume else None)
    return {
        "trained": model.trained,
        "reads": sorted(reads),
        "weight": model.weight.item(),
        "evaluated": trainer.evaluate()["eval_ids"],
    }


def trainer():
    # `transformers` refuses to load a checkpoint with an older torch.
    steps = (0, 1, 3, 5) if torch.__version__ >= "2.6" else (0,)
    return {step: run_trainer(step) for step in steps}


if __name__ == "__main__":
    dist.init_process_group("gloo", f"file://{FOLDER / 'store'}", rank=RANK, world_size=2)
    jobs = fabric, gathered, evened, saved_state, sharded_again, trainer
    (FOLDER / f"{RANK}.json").write_text(json.dumps({job.__name__: job() for job in jobs}))
    dist.barrier()
