"""List a folder of images that has a sub-folder for each class."""

import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._errors import escaped
from .labelled import Files
from .names import IMAGE_EXTENSIONS, canonical, given_classes, some

_CLUTTER = {
    *("__macosx", "icon\r", "__pycache__", "lost+found", "@eadir", "#recycle", "#snapshot"),
    *("$recycle.bin", "system volume information", "thumbs.db", "ehthumbs.db", "desktop.ini"),
}
# Notes and annotations. Any other file that is left out might be a picture, so it is reported.
_NOTES = (
    *(".txt", ".md", ".csv", ".tsv", ".lst", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".xmp"),
    *(".aae", ".html", ".log", ".py", ".ipynb", ".sh", ".cache", "readme", "license"),
)


def image_folder(
    root: str | os.PathLike[str],
    *,
    classes: Iterable[str] | None = None,
    extensions: str | Iterable[str] = IMAGE_EXTENSIONS,
) -> Files:
    """The images under `root`, labelled by the sub-folder of `root` that each lies in.

    Samples are ``{"image": bytes, "label": int, "path": str}``, and the source's `classes` names
    the labels. They are the sub-folders in sorted order, as with torchvision's ``ImageFolder``.
    Hidden files and system clutter are ignored; anything else that is left out gives a warning.
    If no sub-folder holds an image, the images in `root` itself are listed, with the label `None`.

    Args:
        root: The folder.
        classes: The class names in label order. Pass the training set's `classes` for a
            validation folder, which then gets the same labels even if it lacks a class.
        extensions: The endings of the files to list, in any letter case.
    """
    folder = _existing_folder(root)
    fixed = None if classes is None else given_classes(classes)
    walk = _Walk(folder, _endings(extensions))
    groups = sorted(walk.groups())
    labelled = [group for group in groups if group.class_name]
    names = sorted(walk.class_names) if fixed is None else fixed
    occupied = {group.class_name for group in labelled}

    if not groups:
        raise FileNotFoundError(
            f"found no images in {escaped(folder)}; expected a layout such as "
            f"{escaped(folder / 'cat' / '1.jpg')}"
            + "".join(f"; {remark}" for remark in walk.remarks())
        )
    if unknown := sorted(occupied.difference(names)):
        raise ValueError(
            f"{escaped(folder)} has images in {some(unknown)}, but classes holds only "
            f"{some(names)}; add the missing names to classes, or move those folders out"
        )

    remarks = list(walk.remarks())
    if labelled and len(labelled) < len(groups):
        remarks.append(
            f"left out {groups[0].size:,} images that are in no class folder; move them into one"
        )
    if labelled and fixed is None and (empty := sorted(walk.class_names - occupied)):
        remarks.append(
            f"found no images in {some(empty)}, which still count as classes; "
            "pass classes= to choose the classes yourself"
        )
    for remark in remarks:
        warnings.warn(f"image_folder({str(folder)!r}) {remark}", stacklevel=2)

    if not labelled:
        return Files(str(folder), groups[0].paths, None, fixed or ())
    label_of = {name: label for label, name in enumerate(names)}
    labels = np.array([label_of[group.class_name] for group in labelled], np.int32)
    paths = b"".join(group.paths for group in labelled)
    return Files(str(folder), paths, labels.repeat([group.size for group in labelled]), names)


class _Group(NamedTuple):
    """The images that lie directly in one folder. Groups sort into the order of the samples."""

    class_name: str
    sort_key: str
    paths: bytes
    size: int


class _Walk:
    """One pass over a tree. Names stay bytes, so that the locale has no say in their order."""

    def __init__(self, root: Path, endings: tuple[str, ...]) -> None:
        self.class_names: set[str] = set()
        self._root = os.path.join(os.fsencode(root), b"")  # noqa: PTH118 (Path takes no bytes)
        self._endings = endings
        self._above = _identities([root.resolve(), *root.resolve().parents])
        self._seen = set(self._above)
        self._other_files: list[str] = []
        self._broken_links: list[str] = []
        self._repeats: list[str] = []

    def groups(self) -> Iterator[_Group]:
        pending = deque([("", self._root)])
        while pending:
            class_name, folder = pending.popleft()
            if folder != self._root and not self._enter(folder, class_name):
                continue
            images, folders = self._scan(folder)
            for entry in folders:
                item = (class_name or _text(entry.name), entry.path)
                # Links wait their turn, so that a folder is listed where it really is.
                if entry.is_symlink() and class_name:
                    pending.append(item)
                else:
                    pending.appendleft(item)
            if images:
                yield _Group(class_name, _text(folder), b"\0".join([*images, b""]), len(images))

    def remarks(self) -> Iterator[str]:
        if self._other_files:
            yield (
                f"left out files that are not named like images ({some(sorted(self._other_files))})"
                "; pass extensions= to list them"
            )
        if self._broken_links:
            yield f"left out links that lead nowhere ({some(sorted(self._broken_links))})"
        if self._repeats:
            yield f"left out links to folders that it already lists ({some(sorted(self._repeats))})"

    def _enter(self, folder: bytes, class_name: str) -> bool:
        """Whether to list `folder`: not if a link has led back to it."""
        (identity,) = _identities([folder])
        relative = self._relative(folder)
        is_class = relative == class_name
        if identity in (self._above if is_class else self._seen):
            self._repeats.append(relative)
            return False
        self._seen.add(identity)
        self.class_names.add(class_name)
        return True

    def _scan(self, folder: bytes) -> tuple[list[bytes], list["os.DirEntry[bytes]"]]:
        """The paths of the images in `folder`, relative to the root, and its sub-folders."""
        images, folders = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name.decode(errors="surrogateescape").lower()
                if name.startswith(".") or name in _CLUTTER:
                    continue
                is_broken = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110
                if not is_broken and entry.is_dir():
                    folders.append(entry)
                elif name.endswith(self._endings) and (is_broken or entry.is_file()):
                    # A broken link is listed, and so fails by name when it is read.
                    images.append(entry.path[len(self._root) :])
                elif is_broken:
                    self._broken_links.append(self._relative(entry.path))
                elif not name.endswith(_NOTES + IMAGE_EXTENSIONS):
                    self._other_files.append(self._relative(entry.path))
        images.sort()
        if not all(map(bytes.isascii, images)):
            images.sort(key=_text)
        return images, sorted(folders, key=lambda entry: (_text(entry.name), entry.name))

    def _relative(self, path: bytes) -> str:
        return _text(path[len(self._root) :])


def _existing_folder(root: str | os.PathLike[str]) -> Path:
    folder = Path(root).expanduser().absolute()
    if folder.is_file():
        raise NotADirectoryError(
            f"{escaped(folder)} is a file; to read a list of images, use file_list"
        )
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {escaped(folder)}; check the path")
    return folder


def _endings(extensions: str | Iterable[str]) -> tuple[str, ...]:
    given = [extensions] if isinstance(extensions, str) else extensions
    return tuple(f".{ending.lstrip('*.').lower()}" if ending else "" for ending in given)


def _identities(folders: Iterable[Path | bytes]) -> set[tuple[int, int]]:
    return {(status.st_dev, status.st_ino) for status in map(os.stat, folders)}


def _text(name: bytes) -> str:
    return canonical(name.decode(errors="surrogateescape"))
