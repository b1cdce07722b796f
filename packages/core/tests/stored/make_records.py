"""Write the fixtures of `test_records.py`. A release that changes a format adds new ones."""

import gzip
import io
import json
import os
import tarfile
import tempfile
from pathlib import Path

from dali_adapters.core import Blocks, Loader, tar_shards

HERE = Path(__file__).parent
TIME = 1_700_000_000
CASES = [
    (47, 32, 1024, 40),
    (100, 4, 8, 0),
    (1003, 8, 6, 996),
    (9001, 1100, 3, 4500),
    (10**9, 32, 1024, 123456789),
]


def indices_after(state, count=12):
    blocks = Blocks(**state["order"]["blocks"])
    loader = Loader(
        range(state["length"]), batch_size=1, shuffle=blocks, seed=state["seed"], workers=0
    )
    loader.load_state_dict(state)
    batches = (batch.item() for _ in range(2) for batch in loader)
    return [next(batches) for _ in range(count)]


def write_states():
    stored = []
    for seed, (length, size, lanes, position) in enumerate(CASES):
        loader = Loader(range(length), batch_size=1, shuffle=Blocks(size, lanes), seed=seed)
        state = {**loader.state_dict(), "epoch": 2 * seed, "position": position}
        stored.append(json.dumps({"state": state, "then": indices_after(state)}))
    (HERE / "blocks-states-2.json").write_text("[\n" + ",\n".join(stored) + "\n]\n")


def write_index():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in [("a.txt", b"one"), ("a.cls", b"1"), ("b.txt", None), ("b.cls", b"2")]:
            member = tarfile.TarInfo(name)
            member.size = len(data or b"")
            if data is None:
                member.type, member.linkname = tarfile.LNKTYPE, "a.txt"
            archive.addfile(member, io.BytesIO(data))
    (HERE / "shard.tar.gz").write_bytes(packed := gzip.compress(file.getvalue(), mtime=0))
    with tempfile.TemporaryDirectory(prefix="shards-") as folder:
        (shard := Path(folder, "shard.tar.gz")).write_bytes(packed)
        os.utime(shard, (TIME, TIME))
        tar_shards(shard, cache=folder).save_index(HERE / "shard-1.index")


if __name__ == "__main__":
    write_states()
    write_index()
