"""One rank of a training run. Its model has a weight for each sample, which counts the visits."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from dali_adapters.core import Blocks, tar_shards
from dali_adapters.torch import Loader

SAVE_AT, STALL_AT = 5, 8

rank, world, options = int(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
dist.init_process_group("gloo", f"file://{Path.cwd()}/store-{world}", rank=rank, world_size=world)

source = tar_shards("s3://train/s-*.tar", {"n": "cls"}, storage_options=options)
loader = Loader(source, batch_size=4 if world == 2 else 5, shuffle=Blocks(4, 16), seed=3)
model = torch.nn.Embedding.from_pretrained(torch.zeros(len(source), 1), freeze=False)
if (checkpoint := Path("checkpoint.pt")).exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])

for step, batch in enumerate(loader, 1):
    [gradient] = torch.autograd.grad(-model(batch["n"]).sum(), model.weight)
    dist.all_reduce(gradient)
    model.weight.data -= gradient
    if world == 2 and step == SAVE_AT and rank == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)
    if world == 2 and step == STALL_AT:
        print("stalled", flush=True)
        sys.stdin.read()
print(json.dumps({"steps": step, "visits": model.weight.flatten().tolist()}))
dist.destroy_process_group()
