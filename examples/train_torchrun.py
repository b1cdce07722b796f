"""Train on several processes, and continue from a checkpoint on any number of them.

torchrun --nproc-per-node 2 examples/train_torchrun.py --checkpoint run.pt
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from photos import augment, centre, open_photos
from torch import nn
from train_torch import Net

from dali_adapters.torch import Loader


def save(parts: dict[str, Any], path: Path) -> None:
    """Every rank has the same states, the loader's too, so one of them writes."""
    if dist.get_rank() == 0:
        unfinished = path.with_name(f"{path.name}.partial")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        unfinished.replace(path)  # A kill while writing must not cost the last checkpoint.


@torch.no_grad()
def validate(model: nn.Module, loader: Loader, device: torch.device) -> tuple[int, int]:
    """How many samples the model gets right on all ranks, and how many there are."""
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch, info in loader:
        right = model(batch["image"]).argmax(1) == batch["label"]
        counts += torch.stack([right[info.mask].sum(), info.mask.sum()])
    dist.all_reduce(counts)
    return int(counts[0]), int(counts[1])


def run(arguments: argparse.Namespace, device: torch.device) -> None:
    """Train what is left of the epochs."""
    torch.manual_seed(0)
    with (
        open_photos(arguments.folder) as (training, validation, classes),
        Loader(training, graph=augment, batch_size=16, shuffle=True) as loader,
        Loader(validation, graph=centre, batch_size=64, with_info=True) as validation_loader,
    ):
        net = Net(classes).to(device)
        optimizer = torch.optim.AdamW(net.parameters(), lr=3e-3)
        parts: dict[str, Any] = {"model": net, "optimizer": optimizer, "loader": loader}
        if arguments.checkpoint and arguments.checkpoint.exists():
            for name, state in torch.load(arguments.checkpoint, map_location=device).items():
                parts[name].load_state_dict(state)
        model: nn.Module = nn.parallel.DistributedDataParallel(net)

        for epoch in range(loader.state_dict()["epoch"], arguments.epochs):
            model.train()
            for step, batch in enumerate(loader, 1):
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                if arguments.checkpoint and step % 10 == 0:
                    save(parts, arguments.checkpoint)
            if arguments.checkpoint:
                save(parts, arguments.checkpoint)
            right, total = validate(net, validation_loader, device)
            if dist.get_rank() == 0:
                print(f"epoch {epoch + 1}: accuracy {right / total:.1%} on {total} images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--checkpoint", type=Path, help="saved to, and continued from if it exists")
    arguments = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        run(arguments, device)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
