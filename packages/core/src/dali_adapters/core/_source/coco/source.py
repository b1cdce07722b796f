"""The source of a data set in COCO's format."""

import hashlib
import os
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import escaped
from ..combine.combined import Composable
from ..files.labelled import Files
from ..files.remote import RemoteFiles, joined
from ..store.store import RETRIES, Store, located
from ..store.urls import is_url, shown
from .annotations import AnnotationError, Annotations, parse
from .masks import draw_masks, require_pycocotools
from .orientation import aligned

_PROBES = 100


class Coco(Composable):
    """Labels index `classes`, and `category_ids` leads from them back to the file's ids."""

    def __init__(self, files: Files, found: Annotations, upright: bool | None, digest: str) -> None:
        self.classes = found.classes
        self.category_ids = found.category_ids
        self._files = files
        self._found = found._replace(names=[])  # The files hold them in less memory.
        self._upright = upright
        self._stamp = f"{digest} {upright} {found.segmentations is not None}"

    def __len__(self) -> int:
        return len(self._files)

    def item(self, index: int) -> dict[str, Any]:
        return self._sample(index, self._files[index])

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        rows = list(map(self._position, indices))
        return list(map(self._sample, rows, self._files.__getitems__(rows)))

    def path_of(self, index: int) -> str:
        """The path of a sample's image. Touches no file."""
        return self._files.path_of(index)

    def parts(self) -> Sequence[Any]:
        return [self._files]

    def stamps(self, indices: Sequence[int]) -> list[str]:
        files = zip(self._files.stamps(indices), indices, strict=True)
        return [f"{file} {index} {self._stamp}" for file, index in files]

    def _origin(self) -> str:
        return f" under {self._files.root!r}"

    def _sample(self, index: int, file: dict[str, Any]) -> dict[str, Any]:
        found, rows = self._found, self._found.objects[index]
        image, size = aligned(file["image"], tuple(found.sizes[index].tolist()), self._upright)
        sample = {
            "image": image,
            "boxes": found.boxes[rows],
            "labels": found.labels[rows],
            "crowd": found.crowd[rows],
            "image_id": found.image_ids.item(index),
            "path": file["path"],
        }
        if found.segmentations is not None:
            packed = [found.segmentations[row].tobytes() for row in rows.tolist()]
            sample["masks"] = draw_masks([pickle.loads(p) if p else [] for p in packed], *size)
        return sample


def coco(
    annotations: str | os.PathLike[str],
    root: str | os.PathLike[str],
    masks: bool = False,
    *,
    upright: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    retries: int = RETRIES,
) -> Coco:
    """The images of a COCO annotation file, in its order, each with its objects.

    A sample has ``"image"`` (bytes), ``"boxes"`` (float32 x0 y0 x1 y1, in pixels), ``"labels"``
    (positions in the source's `classes`), ``"crowd"``, ``"image_id"`` and ``"path"``.

    Args:
        annotations: The path or URL of the JSON file.
        root: The folder or URL that its file names start from.
        masks: Whether to add ``"masks"``, uint8 of shape (objects, height, width).
        upright: Whether photos with an EXIF turn were annotated after that turn. None goes by
            their width and height; where those cannot tell, it takes them as stored, and warns.
        storage_options: What fsspec needs to reach URLs.
        retries: How often a failed request is made again.
    """
    if masks not in (True, False) or upright not in (True, False, None):
        raise TypeError(f"masks and upright must be True or False, not {masks!r} and {upright!r}")
    if masks:
        require_pycocotools()
    file, folder, store = located(annotations), located(root), Store(storage_options, retries)
    content, title = store.read(file), escaped(shown(file))
    try:
        found = parse(content, masks=masks)
    except AnnotationError as error:
        raise AnnotationError(f"{title}: {error}") from None
    names = os.fsencode("\0".join([*found.names, ""]))
    if is_url(folder) or b"://" in names:
        files: Files = RemoteFiles(folder, names, None, (), store)
    else:
        files = Files(folder, names, None)
    # A missing file is a bad sample, found when it is read. If all are missing, root is wrong.
    probes = found.names[:: max(1, len(files) // _PROBES)]
    if not any(store.has(joined(folder, name)) for name in probes):
        raise FileNotFoundError(
            f"{title} names files that do not exist, such as {escaped(files.path_of(0))}; "
            "`root` must be the folder that its file names start from"
        )
    return Coco(files, found, upright, hashlib.sha256(content).hexdigest()[:32])
