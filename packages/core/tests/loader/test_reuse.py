"""Items wait in queues while their source refills its buffers and moves about in its files."""

import array
import collections
import ctypes
import dataclasses
import io
import itertools
import mmap
import sys
import tarfile
import threading
import time
import types
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from PIL import Image, ImageSequence

from dali_adapters.core import Loader

# Worker processes cannot import a test module.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

pytestmark = pytest.mark.filterwarnings("ignore:the loop is waiting")


def flat(loader):
    return [value for batch in loader for value in batch.tolist()]


def colour(image):
    return image.convert("L").getpixel((0, 0))


class Record:
    def __init__(self):
        self.values = np.zeros(1, int)


class Slotted:
    __slots__ = ("values",)
    __init__ = Record.__init__


class Holder:
    def __init__(self, inner):
        self.inner = inner


class Tokens(list): ...


class Pair(tuple): ...


class Wrapped(collections.abc.MutableMapping):
    def __init__(self):
        self.inner = {0: 0}

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __iter__(self):
        return iter(self.inner)

    __delitem__ = __len__ = None


def itself(value):
    return value


# How to make each, and where its number goes.
BUFFERS = {
    "ndarray": (lambda: np.zeros(1, int), itself),
    "bytearray": (lambda: bytearray(1), itself),
    "memoryview": (lambda: memoryview(bytearray(8)).cast("q"), itself),
    "array": (lambda: array.array("i", [0]), itself),
    "ctypes": (ctypes.c_int * 1, itself),
    "mmap": (lambda: mmap.mmap(-1, 1), itself),
    "BytesIO": (lambda: io.BytesIO(b"0"), io.BytesIO.getbuffer),
    "deque": (lambda: collections.deque([0]), itself),
    "list subclass": (lambda: Tokens([0]), itself),
    "UserDict": (lambda: collections.UserDict({0: 0}), itself),
    "mapping": (Wrapped, itself),
    "mapping proxy": (lambda: types.MappingProxyType({0: [0]}), lambda each: each[0]),
    "namespace": (lambda: types.SimpleNamespace(values=[0]), lambda each: each.values),
    "object": (Record, lambda each: each.values),
    "slots": (Slotted, lambda each: each.values),
    "object in an object": (lambda: Holder(Record()), lambda each: each.inner.values),
    "arrays in an object": (lambda: Holder([np.zeros(1, int)]), lambda each: each.inner[0]),
    "tuple subclass": (lambda: Pair([np.zeros(1, int)]), lambda each: each[0]),
}


@pytest.mark.parametrize("name", BUFFERS)
def test_a_stream_may_refill_any_buffer(name):
    make, place = BUFFERS[name]

    def refill():
        buffer = make()
        for number in range(8):
            place(buffer)[0] = number
            yield {"in": [buffer]}

    loader = Loader(refill, read=lambda item: int(place(item["in"][0])[0]), batch_size=4)
    assert flat(loader) == list(range(8))


def test_a_stream_may_paint_on_one_image():
    def refill():
        canvas = Image.new("L", (1, 1))
        for number in range(8):
            canvas.putpixel((0, 0), number)
            yield canvas

    assert flat(Loader(refill, read=colour, batch_size=4)) == list(range(8))


def test_what_is_no_buffer_comes_from_a_stream_as_itself():
    class Table(Record):
        def __getitem__(self, index): ...

    class Task: ...

    shared = Task(), Table(), threading.Lock(), Path("a"), len, sys, Task
    [batch] = Loader(lambda: iter([shared]), batch_size=1)
    assert all(got is given for [got], given in zip(batch, shared, strict=True))


def test_a_stream_that_refills_an_object_which_is_not_copied_is_refused():
    def refill():
        item = type("Row", (), {})()
        for item.number in range(4):
            yield item

    with pytest.raises(ValueError, match="item 1 of the stream: it is the same Row"):
        list(Loader(refill, read=lambda item: item.number, batch_size=4))


def test_so_is_one_that_refills_a_list_in_such_an_object():
    def refill():
        item = type("Row", (), {})()
        item.words = [0]
        for item.words[0] in range(4):
            yield item

    with pytest.raises(ValueError, match="of the stream: it is the same Row"):
        list(Loader(refill, read=lambda item: item.words[0], batch_size=4))


def test_such_an_object_beside_other_fields_warns_once():
    def refill():
        item = type("Row", (), {})()
        for item.number in range(4):
            yield {"row": item}, 0

    with pytest.warns(UserWarning, match="holds the same Row as the item before") as caught:
        list(Loader(refill, batch_size=4))
    assert len(caught) == 1


class Lazy:
    def __init__(self):
        self.name, self.text = "a/b", None

    def __str__(self):
        self.text = self.cached = self.text or self.name[:]
        return self.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [lambda: Path("a", "b"), Lazy])
@pytest.mark.parametrize("wrap", [itself, lambda each: [each]])
def test_an_object_may_come_again_after_read_has_filled_its_caches(make, wrap):
    items = itertools.repeat(wrap(make()), 12)
    loader = Loader(items, read=lambda item: str(np.ravel(item)[0]), batch_size=1, workers=0)
    assert list(loader) == [["a/b"]] * 12


def test_a_stream_of_groups_gives_each_its_members():
    groups = itertools.groupby(range(6), lambda number: number // 2)
    [batch] = Loader(groups, read=lambda item: list(item[1]), batch_size=4)
    assert batch.tolist() == [[0, 1], [2, 3], [4, 5]]


def write_pages(path):
    first, *rest = (Image.new("L", (4, 4), 10 * page) for page in range(8))
    first.save(path, save_all=True, append_images=rest, lossless=True)
    return path


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_a_stream_of_frames_gives_each_frame(tmp_path, suffix):
    with Image.open(write_pages(tmp_path / f"pages.{suffix}")) as pages:
        loader = Loader(lambda: ImageSequence.Iterator(pages), read=colour, batch_size=4)
        assert flat(loader) == flat(loader) == list(range(0, 80, 10))


class Pages:
    def __init__(self, image):
        self.image = image

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.image.seek(index)
        return self.image


@pytest.mark.parametrize("order", [range(8), [3, 3, 0, 5, 0, 7]])
def test_a_data_set_of_frames_gives_each_frame(tmp_path, order):
    with Image.open(write_pages(tmp_path / "pages.tif")) as pages:
        loader = Loader(Pages(pages), read=colour, sampler=order, batch_size=4)
        assert flat(loader) == [10 * page for page in order]


def test_an_animation_keeps_its_frames(tmp_path):
    data = write_pages(tmp_path / "clip.gif").read_bytes()

    def read(clip):
        return sum(map(colour, ImageSequence.Iterator(clip)))

    assert flat(Loader(lambda: [Image.open(io.BytesIO(data))], read=read, batch_size=1)) == [280]


def test_an_image_that_a_stream_has_closed_is_still_decoded_by_a_worker(tmp_path):
    def stream():
        for number in range(4):
            Image.new("L", (4, 4), number).save(tmp_path / "latest.png")
            with Image.open(tmp_path / "latest.png") as image:
                yield image

    def read(image):
        assert (bool(image.tile), image.format) == (True, "PNG")
        return colour(image)

    assert flat(Loader(stream, read=read, batch_size=4)) == [0, 1, 2, 3]


class SlowFile(io.BytesIO):
    """Lets another thread in between a seek and the read that follows it."""

    def read(self, *size):
        time.sleep(0.0001)
        return super().read(*size)


@pytest.fixture
def members():
    file = SlowFile()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for number in range(64):
            image = io.BytesIO()
            Image.new("L", (100, 100), number).save(image, "BMP")
            member = tarfile.TarInfo(f"{number}.bmp")
            member.size = image.tell()
            tar.addfile(member, io.BytesIO(image.getvalue()))
    file.seek(0)
    with tarfile.open(fileobj=file) as tar:
        yield lambda index: tar.extractfile(f"{index}.bmp")


class DataSet:
    def __init__(self, item, length=64):
        self.item, self.length = item, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.item(index)


@pytest.mark.parametrize("opened", [Image.open, itself])
@pytest.mark.parametrize(
    "source",
    [DataSet, lambda item: map(item, range(64)), lambda item: list(map(item, range(64)))],
    ids=["data set", "stream", "list"],
)
def test_items_that_read_one_open_file_later_get_their_own_bytes(members, opened, source):
    def read(item):
        return colour(Image.open(item["x"]) if opened is itself else item["x"])

    loader = Loader(source(lambda i: {"x": opened(members(i))}), read=read, batch_size=8, workers=8)
    assert flat(loader) == list(range(64))


def test_a_stream_may_yield_the_members_of_a_tar_file_that_cannot_seek():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as tar:
        for number in range(8):
            member = tarfile.TarInfo(str(number))
            member.size = 50_000
            tar.addfile(member, io.BytesIO(bytes([number]) * member.size))

    def stream():
        with tarfile.open(fileobj=io.BytesIO(file.getvalue()), mode="r|gz") as tar:
            yield from map(tar.extractfile, tar)

    assert flat(Loader(stream, read=lambda each: each.read()[-1], batch_size=4)) == list(range(8))


@pytest.mark.parametrize(
    "options", [{}, {"workers": 0}, {"processes": True, "workers": 1}], ids=str
)
def test_a_data_set_may_refill_one_buffer(options):
    buffer = np.zeros((), int)

    def refill(index):
        buffer[...] = index
        return buffer

    assert flat(Loader(DataSet(refill, 16), batch_size=4, **options)) == list(range(16))


def test_getitems_may_refill_one_batch():
    class Batched(DataSet):
        rows = np.zeros((4, 1), int)

        def __getitems__(self, indices):
            self.rows[:, 0] = indices
            return list(self.rows)

    batches = list(
        Loader(Batched(None, 32), read=lambda row: time.sleep(0.001) or row, batch_size=4)
    )
    assert np.concatenate(batches).ravel().tolist() == list(range(32))


def test_a_table_that_a_data_sets_items_share_is_not_copied_for_each():
    @dataclasses.dataclass
    class Item:
        table: np.ndarray

    table = np.zeros(100)
    loader = Loader(DataSet(lambda _: Item(table)), read=lambda x: x.table is table, batch_size=8)
    assert all(flat(loader)[1:])
