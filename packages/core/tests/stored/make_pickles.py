"""Writes the pickles that later releases must load: ``python make_pickles.py pickles-0.1.0.pkl``.

Run it with the release in question, and with NumPy 1, whose pickles every NumPy loads.
"""

import functools
import os
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

from dali_adapters.core import LastBatchPolicy, Loader, columns, file_list, image_folder

FILES = {"cat/a.jpg": b"a", "cat/b.jpg": b"bb", "dog/c.jpg": b"ccc"}


def write_files(folder):
    for name, data in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)


def objects(folder):
    write_files(folder)
    (folder / "list.txt").write_text("cat/a.jpg 3\ndog/c.jpg 5\n")
    files = {"image_folder": image_folder(folder), "file_list": file_list(folder / "list.txt")}
    for source in files.values():
        source.root = os.curdir
    table = columns({"x": np.arange(10), "rows": [[1] * (n + 1) for n in range(10)]})
    loader = Loader(table, batch_size=4, shuffle=True, seed=3, pad={"rows": None}, with_info=True)
    list(loader)
    loader.load_state_dict({**loader.state_dict(), "position": 4})
    return {
        **files,
        "columns": table,
        "loader": pickle.loads(pickle.dumps(loader)),
        "batches": list(loader),
        "sampled": Loader(range(6), batch_size=2, sampler=[5, 1, 3]),
        "policy": LastBatchPolicy.PARTIAL,
        "functions": [functools.partial(image_folder), functools.partial(file_list)],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Path(sys.argv[1]).write_bytes(pickle.dumps(objects(Path(temporary)), protocol=4))
