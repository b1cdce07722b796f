"""The checks. Each says what it has seen, or raises `Fault`."""

import gc
import json
import mmap
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ... import SampleError, columns, vision
from .subject import BATCH, REFERENCE, Arrays, Fault, Sample, Subject, scenes

_SIZE = 224
# DALI's decoder and resize round otherwise than the CPU's. The mean gap of an image, in levels:
_PIXEL_TOLERANCE = 3.0
_HANDED_BATCHES = 1000
# A fast GPU would keep up with one pass for each batch. A burst puts it many batches behind.
_BURST = 100
_WARM_EPOCHS, _WATCHED_EPOCHS = 3, 6
_EPOCH_REPEATS = 4  # An epoch is then 74 MiB, so a leak of its batches is far above the limit.
_GROWTH_LIMIT = 160 * 2**20


def pixels(subject: Subject) -> str:
    """Each kind of crop has the pixels that it has on the CPU."""

    def graph(sample: Sample) -> Sample:
        image = sample["image"]
        return {
            "id": sample["id"],
            "centre": vision.decode(image, _SIZE),
            "random": vision.decode(image, _SIZE, crop="random", flip=True),
            "fit": vision.decode(image, _SIZE, crop="fit", mean=1, std=1 / 255, layout="CHW"),
        }

    found, expected = (s.epoch(s.loader(scenes(), graph)) for s in (subject, REFERENCE))
    return f"within {_compare(found, expected, 'the CPU'):.2f} levels of the CPU's, on average"


def annotations(subject: Subject) -> str:
    """After a random crop and flip, box and mask lie on the patch in the pixels."""

    def graph(sample: Sample) -> Sample:
        view = vision.view(sample["image"], _SIZE, crop="random", area=(0.5, 1), flip=True)
        boxes, mask = view.boxes(sample["boxes"]), view.mask(sample["mask"])
        return {"image": view.image(), "boxes": boxes, "mask": mask}

    rows = subject.epoch(subject.loader(scenes(), graph))
    worst = 0.0
    for row, (image, boxes) in enumerate(zip(rows["image"], rows["boxes"], strict=True)):
        patch = _extent(image.min(axis=-1) > 190)
        for name, extent in (("box", boxes[0]), ("mask", _extent(rows["mask"][row] == 1))):
            worst = max(worst, gap := np.abs(extent - patch).max())
            if not gap <= 2:
                raise Fault(f"the {name} of sample {row} is at {extent}, but its pixels at {patch}")
    return f"within {worst:.1f} pixels of the image"


def handoff(subject: Subject) -> str:
    """Batches are right when a busy stream reads them, long after the loop has dropped them."""
    values = np.arange(_HANDED_BATCHES * BATCH * 256, dtype=np.float32).reshape(-1, 256)

    def graph(sample: Sample) -> Sample:
        return {"computed": sample["x"].gpu() + 1, "uploaded": sample["x"]}

    adapter, gpu = subject.adapter, subject.gpu
    sums = []
    with adapter.side_stream(gpu), subject.loader(columns({"x": values}), graph) as loader:
        # The sums queue behind passes over these 512 MiB.
        ballast = adapter.from_numpy(np.zeros(1 if gpu is None else 2**27, np.float32), gpu)
        for number, batch in enumerate(loader):
            for _ in range(0 if number % _BURST else _BURST):
                ballast = ballast + 1
            sums.append(batch["computed"] + batch["uploaded"])
        found = np.concatenate([adapter.to_numpy(each) for each in sums])
    if wrong := (found != 2 * values + 1).reshape(_HANDED_BATCHES, -1).any(axis=1).sum():
        raise Fault(f"{wrong} of {_HANDED_BATCHES:,} batches were wrong when they were read")
    return f"{_HANDED_BATCHES:,} batches are right on a busy stream"


def keeping(subject: Subject) -> str:
    """A batch that is kept stays as it arrived, through later epochs and the loader's end."""
    with subject.loader(scenes(), _training, shuffle=True) as loader:
        kept = [(batch, subject.on_host(batch)) for _ in range(3) for batch in loader]
    for number, (batch, arrived) in enumerate(kept):
        for name, now in subject.on_host(batch).items():
            if not np.array_equal(now, arrived[name]):
                raise Fault(f'"{name}" of batch {number} has changed since it arrived')
    return f"{len(kept)} batches stay as they arrived"


def bad_jpegs(subject: Subject) -> str:
    """A bad file is named, or skipped, and spoils no other."""
    whole: bytes = scenes()[0]["image"]
    table = whole.index(b"\xff\xc4") + 5  # The lengths of the first Huffman table's codes.
    damaged = {5: whole[:table] + b"\xff" * 16 + whole[table + 16 :], 18: whole[: len(whole) // 2]}
    samples = [{**s, "image": damaged.get(n, s["image"])} for n, s in enumerate(scenes())]
    try:
        subject.epoch(subject.loader(samples, _training))
    except SampleError as error:
        if error.index != min(damaged):
            raise Fault(f"sample {min(damaged)} is bad, but the error is: {error}") from error
    else:
        raise Fault("a damaged JPEG was delivered")
    found = subject.epoch(subject.loader(samples, _training, max_errors=len(damaged)))
    good = REFERENCE.epoch(REFERENCE.loader(scenes(), _training))
    expected = {name: np.delete(rows, list(damaged), axis=0) for name, rows in good.items()}
    _compare(found, expected, "the good files")
    return "a damaged and a truncated file are named, or skipped"


def resume(subject: Subject) -> str:
    """A new loader continues from a saved state with the samples and crops of the first."""
    first, second = (subject.loader(scenes(), _training, shuffle=True) for _ in range(2))
    unbroken = subject.epoch(first)
    first.set_epoch(0)
    done = BATCH * len(list(islice(first, 1)))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rest = {name: rows[done:] for name, rows in unbroken.items()}
    _compare(subject.epoch(second), rest, "an unbroken run")
    return "continues as the unbroken run does"


def memory(subject: Subject) -> str:
    """Once it is warm, a loader takes no more memory from one epoch to the next."""

    def graph(sample: Sample) -> Sample:
        return {"image": vision.decode(sample["image"], _SIZE, crop="random", dtype="float32")}

    marks = []
    with subject.loader(scenes() * _EPOCH_REPEATS, graph, shuffle=True) as loader:
        for epochs in (_WARM_EPOCHS, _WATCHED_EPOCHS):
            for batch in (batch for _ in range(epochs) for batch in loader):
                subject.adapter.to_numpy(batch["image"])
            marks.append(_memory_in_use(subject.gpu))
    growth = {place: marks[1][place] - used for place, used in marks[0].items()}
    amounts = " and ".join(f"{size / 2**20:+.0f} MiB {place}" for place, size in growth.items())
    if max(growth.values()) > _GROWTH_LIMIT:
        raise Fault(f"grows: {amounts} in {_WATCHED_EPOCHS} epochs")
    return f"{amounts} in {_WATCHED_EPOCHS} epochs"


CHECKS: dict[str, Callable[[Subject], str]] = {
    check.__name__: check
    for check in (pixels, annotations, handoff, keeping, bad_jpegs, resume, memory)
}


def _training(sample: Sample) -> Sample:
    image = vision.decode(sample["image"], _SIZE, crop="random", flip=True)
    return {"id": sample["id"], "image": image}


def _compare(found: Arrays, expected: Arrays, other: str) -> float:
    """The mean gap of the image that differs most."""
    if not np.array_equal(found["id"], expected["id"]):
        raise Fault(f"the samples are {found['id'].astype(int)}, which differs from {other}")
    worst = 0.0
    for name in sorted(expected.keys() - {"id"}):
        ours, theirs = found[name], expected[name]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise Fault(f'"{name}" is {ours.dtype} {ours.shape}, not {theirs.dtype} {theirs.shape}')
        gaps = np.abs(ours.astype(np.float32) - theirs).mean(axis=(1, 2, 3))
        if not gaps.max() <= _PIXEL_TOLERANCE:
            raise Fault(
                f'"{name}" of sample {found["id"][gaps.argmax()]:.0f} differs from {other} by '
                f"{gaps.max():.1f} levels on average"
            )
        worst = max(worst, gaps.max())
    return worst


def _extent(inside: NDArray[np.bool_]) -> NDArray[np.float64]:
    """The box around the true pixels."""
    ys, xs = np.nonzero(inside)
    corners = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if xs.size else [np.nan] * 4
    return np.array(corners, np.float64)


def _memory_in_use(gpu: int | None) -> dict[str, int]:
    from ..._dali import internals

    gc.collect()
    used = {"on the host": int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE}
    if gpu is not None:
        used["on the GPU (all processes)"] = internals.cuda.memory_in_use(gpu)
    return used
