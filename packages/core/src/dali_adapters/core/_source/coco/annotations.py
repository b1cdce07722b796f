"""Read an annotation file into flat arrays, as its parsed JSON can take gigabytes."""

import json
import pickle
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..files.labelled import Runs


class AnnotationError(ValueError):
    """The annotation file is not what COCO's format asks for."""


class Annotations(NamedTuple):
    """A row for each image, in the file's order; and for each image, a run of objects."""

    classes: list[str]
    category_ids: list[int]
    names: list[str]
    image_ids: NDArray[Any]
    sizes: NDArray[np.int64]
    """Width and height, or zeros where the file does not give them."""

    objects: Runs
    """For each image, its objects' rows in the arrays below."""

    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    crowd: NDArray[np.bool_]
    segmentations: Runs | None
    """Each object's, pickled by us."""


def parse(content: bytes, *, masks: bool) -> Annotations:
    """The annotations in `content`; with `masks`, their segmentations too."""

    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        segmentation = entry.pop("segmentation", None)
        if masks and segmentation:
            entry["segmentation"] = pickle.dumps(segmentation)
        return entry

    try:
        document = json.loads(content, object_hook=compact)
    except ValueError as error:
        raise AnnotationError(f"it is not JSON: {error}") from None
    try:
        return _annotations(document, masks)
    except AnnotationError:
        raise
    except (OverflowError, TypeError, ValueError) as error:
        raise AnnotationError(f"a value in it is not of the type that COCO has: {error}") from None


def _annotations(document: object, masks: bool) -> Annotations:
    images = _entries(document, "images", ["id", "file_name"])
    categories = _entries(document, "categories", ["id", "name"])
    objects = _entries(document, "annotations", ["image_id", "category_id", "bbox"])
    if not images:
        raise AnnotationError('it lists no "images"')
    categories.sort(key=lambda category: category["id"])
    image_rows, labels = _numbered(images, "images"), _numbered(categories, "categories")
    for entry in objects:
        if entry["category_id"] not in labels:
            raise AnnotationError(
                f'{_name(entry)} has category_id {entry["category_id"]!r}, which "categories" lacks'
            )
    objects = _of_listed_images(objects, image_rows)
    owners = np.array([image_rows[entry["image_id"]] for entry in objects], np.int64)
    return Annotations(
        classes=[str(category["name"]) for category in categories],
        category_ids=list(labels),
        names=list(map(_file_name, images)),
        image_ids=_ids(list(image_rows)),
        sizes=np.array([[i.get("width") or 0, i.get("height") or 0] for i in images], np.int64),
        objects=Runs(
            np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(images)).cumsum()
        ),
        boxes=_boxes(objects),
        labels=np.array([labels[entry["category_id"]] for entry in objects], np.int64),
        crowd=np.array([int(entry.get("iscrowd") or 0) for entry in objects], bool),
        segmentations=_segmentations(objects) if masks else None,
    )


def _entries(document: object, name: str, keys: Sequence[str]) -> list[dict[str, Any]]:
    if not isinstance(document, dict):
        raise AnnotationError(
            f'it holds a {type(document).__name__}, and not an object with "images"'
        )
    entries = document.get(name) or []
    for number, entry in enumerate(entries):
        for key in keys:
            if not isinstance(entry, dict) or entry.get(key) is None:
                raise AnnotationError(f'entry {number} of "{name}" has no "{key}"')
    return entries


def _numbered(entries: Sequence[dict[str, Any]], name: str) -> dict[Any, int]:
    numbers: dict[Any, int] = {}
    for number, entry in enumerate(entries):
        if numbers.setdefault(entry["id"], number) != number:
            raise AnnotationError(f'two of its "{name}" have the id {entry["id"]!r}')
    return numbers


def _ids(ids: list[int | str]) -> NDArray[Any]:
    """NumPy would make strings of numbers beside strings, and floats of some large ones."""
    compact = np.array(ids)
    return compact if compact.tolist() == ids else np.array(ids, object)


def _of_listed_images(
    objects: list[dict[str, Any]], images: dict[Any, int]
) -> list[dict[str, Any]]:
    """A part of a data set is often made by cutting down "images" alone."""
    kept = [entry for entry in objects if entry["image_id"] in images]
    if len(kept) < len(objects):
        strays = [entry for entry in objects if entry["image_id"] not in images]
        spelled = {str(known): known for known in images}
        if twin := next((each for each in strays if str(each["image_id"]) in spelled), None):
            raise AnnotationError(
                f"{_name(twin)} means the image that has the id {spelled[str(twin['image_id'])]!r} "
                'in "images"; write all ids as numbers, or all as text'
            )
        warnings.warn(
            f"{len(objects) - len(kept):,} of {len(objects):,} annotations are left out, as they "
            f'have an image_id such as {strays[0]["image_id"]!r} that "images" lacks',
            stacklevel=5,
        )
    return kept


def _file_name(image: dict[str, Any]) -> str:
    if not isinstance(name := image["file_name"], str) or "\0" in name:
        raise AnnotationError(f"image {image['id']!r} has the file_name {name!r}, which is no path")
    return name.replace("\\", "/")


def _boxes(objects: Sequence[dict[str, Any]]) -> NDArray[np.float32]:
    boxes = np.empty((len(objects), 4))
    for box, entry in zip(boxes, objects, strict=True):
        try:
            left, top, width, height = map(float, entry["bbox"])
            box[:] = left, top, left + width, top + height
        except (TypeError, ValueError):
            box[:] = np.nan
    if len(bad := np.flatnonzero(~np.isfinite(boxes).all(axis=1))):
        entry = objects[bad[0]]
        raise AnnotationError(
            f"{_name(entry)} has the bbox {entry['bbox']!r}, and not x, y, width and height"
        )
    return boxes.astype(np.float32)


def _segmentations(objects: Sequence[dict[str, Any]]) -> Runs:
    pickles = [entry.get("segmentation", b"") for entry in objects]
    if pickles and not any(pickles):
        raise AnnotationError('no annotation has a "segmentation"; leave masks=True out')
    ends = np.fromiter(map(len, pickles), np.int64, len(pickles)).cumsum()
    return Runs(np.frombuffer(b"".join(pickles), np.uint8), ends)


def _name(entry: dict[str, Any]) -> str:
    return f"annotation {entry.get('id', '')!r} of image {entry['image_id']!r}"
