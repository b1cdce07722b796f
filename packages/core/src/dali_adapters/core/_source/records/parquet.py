"""Parquet files. A row group is unpacked once, into an Arrow file that is then mapped."""

import bisect
import io
import itertools
import json
import mmap
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._errors import ShardError
from ..._limits import limits
from ..files.names import some
from ..store.per_process import PerProcess
from ..store.store import RETRIES, File
from ..store.streams import CHUNK, RangeFile
from ..store.urls import digest
from .framed import within_limit
from .index import TABLE, Index
from .listing import Location, Urls
from .source import Access, Records

_MAGIC = b"PAR1"
_TAIL = 8
# Each takes a file descriptor.
_MOST_MAPPED = 64
_MOST_ROWS_AT_ONCE = 65536


def parquet(
    urls: Urls,
    columns: Sequence[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache: Location | None = None,
    cache_limit: int | None = None,
    retries: int = RETRIES,
    index: Location | None = None,
) -> "ParquetRows":
    """The rows of Parquet files, each as a dict. Needs pyarrow.

    A Hugging Face image or audio column is its bytes, and its ``ClassLabel`` gives `classes`.

    Args:
        columns: Gives only these, and fetches no other.

    The other arguments are those of `tar_shards`.
    """
    return ParquetRows(Access(urls, storage_options, cache, cache_limit, retries, index), columns)


class ParquetRows(Records):
    """What `parquet` returns."""

    kind = "parquet"
    has_checksums = False

    def __init__(self, access: Access, columns: Sequence[str] | None) -> None:
        if columns is not None and (
            isinstance(columns, str) or not isinstance(columns, Sequence) or not columns
        ):
            raise TypeError(f"columns must be a list of names, not {columns!r}")
        if not find_spec("pyarrow"):
            raise ImportError('parquet needs pyarrow; run: pip install "dali-adapters[parquet]"')
        super().__init__(access, columns and list(columns))
        self._columns = list(dict.fromkeys(columns or self._summaries[0]["columns"]))
        self._group_starts = [[0, *itertools.accumulate(each["rows"])] for each in self._summaries]
        self._refuse_unlike_shards(exactly=columns is None)
        labels = self._labels_in(self._summaries[0])
        self.classes = next(iter(labels.values())) if len(labels) == 1 else labels.get("label", [])
        # What is mapped takes its room on the disk even after it has made way in the cache.
        most = min(room.pieces if (room := self.room) else _MOST_MAPPED, _MOST_MAPPED)
        self._mapped = PerProcess(partial(_Recent, max(most, 1)))

    def item(self, index: int) -> dict[str, Any]:
        shard, row = self._locate(index)
        starts = self._group_starts[shard]
        group = bisect.bisect_right(starts, row) - 1
        columns = self._mapped().get((shard, group), partial(self._map, shard, group))
        row -= starts[group]
        return {name: unwrap(column[row].as_py()) for name, column, unwrap in columns}

    def _map(self, shard: int, group: int) -> "Columns":
        import pyarrow as pa

        name = digest(f"{self._names[shard]} {group} {self._columns}")
        title = f"row group {group} of {self._files[shard]}"
        with self._unpacked.open(name, title, partial(self._chunks, shard, group)) as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        table = pa.ipc.open_stream(pa.py_buffer(memory)).read_all()
        return [(name, table[name], _unwrapper(table[name].type, name)) for name in self._columns]

    def _chunks(self, shard: int, group: int) -> Iterator[bytes]:
        """A row group as an Arrow stream."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        file, footer = self._files[shard], self._section(shard, TABLE)
        rows, size = (
            self._summaries[shard]["rows"][group],
            self._size_of(self._summaries[shard], group),
        )
        with self._blaming(file), _as_value_errors():
            if size > limits.max_unpacked_bytes:
                raise ValueError(
                    f"row group {group} has {size:,} bytes, more than limits.max_unpacked_bytes; "
                    "raise that if the size is right"
                )
            within_limit(size // rows)
            reader = pq.ParquetFile(
                RangeFile(self._store, file),
                metadata=_metadata(footer),
                pre_buffer=False,
                page_checksum_verification=True,
            )
            at_once = min(max(rows * CHUNK // max(size, 1), 1), _MOST_ROWS_AT_ONCE)
            sink, writer = io.BytesIO(), None
            for batch in reader.iter_batches(at_once, [group], self._columns, use_threads=False):
                writer = writer or pa.ipc.new_stream(sink, batch.schema)
                writer.write_batch(batch)
                rows -= len(batch)
                yield sink.getvalue()
                sink.truncate(sink.seek(0))
            if rows:
                raise ValueError(f"row group {group} does not have the rows that the footer states")
        self._store.confirm(file)

    def _index_of(self, file: File) -> Index:
        stream = RangeFile(self._store, file)
        stream.seek(max(file.size - _TAIL, 0))
        tail = stream.read()
        size = int.from_bytes(tail[:4], "little") + _TAIL
        if not tail.endswith(_MAGIC) or size > file.size:
            raise ValueError("it is cut short, or is not a Parquet file")
        stream.seek(file.size - within_limit(size))
        footer = stream.read()
        with _as_value_errors():
            return Index(_summary(_metadata(footer)), footer)

    def _packed_pieces(self) -> Iterator[tuple[int, int]]:
        for summary in self._summaries:
            for group, rows in enumerate(summary["rows"]):
                yield rows, self._size_of(summary, group)

    def _size_of(self, summary: Mapping[str, Any], group: int) -> int:
        return sum(summary["columns"][name][group] for name in self._columns)

    def _labels_in(self, summary: Mapping[str, Any]) -> dict[str, list[str]]:
        return {name: names for name, names in summary["classes"].items() if name in self._columns}

    def _refuse_unlike_shards(self, *, exactly: bool) -> None:
        first = self._files[0]
        for file, summary in zip(self._files, self._summaries, strict=True):
            present = list(summary["columns"])
            if lacking := [name for name in self._columns if name not in present]:
                raise ValueError(
                    f"{file} has no column {some(lacking)}, only {some(present, 20)}; pass columns="
                )
            if exactly and (more := [name for name in present if name not in self._columns]):
                raise ValueError(
                    f"{file} has the column {some(more)}, but {first} has not; pass columns="
                )
            if self._labels_in(summary) != self._labels_in(self._summaries[0]):
                raise ValueError(
                    f"{file} and {first} name their classes differently, so their labels "
                    "would collide"
                )


Columns = list[tuple[str, Any, Callable[[Any], Any]]]
"""The name and the Arrow array of each column of a row group, and what to do with a value."""


class _Recent:
    """The row groups that were mapped last."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._groups: dict[tuple[int, int], Columns] = {}
        self._lock = threading.Lock()

    def get(self, key: tuple[int, int], make: Callable[[], Columns]) -> Columns:
        if (columns := self._groups.get(key)) is None:
            columns = make()
            with self._lock:
                self._groups[key] = columns
                if len(self._groups) > self._most:
                    del self._groups[next(iter(self._groups))]
        return columns


@contextmanager
def _as_value_errors() -> Iterator[None]:
    """pyarrow reports damage under several classes."""
    import pyarrow as pa

    try:
        yield
    except ShardError:
        raise
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error).strip()) from None


def _metadata(footer: bytes) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.read_metadata(pa.BufferReader(_MAGIC + footer))


def _summary(metadata: Any) -> dict[str, Any]:
    """The rows of each group, each column's bytes in each, and the names of any classes."""
    schema = metadata.schema.to_arrow_schema()
    if len(set(schema.names)) < len(schema.names):
        raise ValueError(f"two of its columns have one name: {some(schema.names, 20)}")
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    sizes = {name: [0] * len(groups) for name in schema.names}
    for leaf in range(metadata.num_columns):
        path = metadata.schema.column(leaf).path
        name = max((name for name in sizes if f"{path}.".startswith(f"{name}.")), key=len)
        for number, group in enumerate(groups):
            sizes[name][number] += group.column(leaf).total_uncompressed_size
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    features = described.get("info", {}).get("features") or {}
    classes = {
        name: feature["names"]
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and "names" in feature
    }
    rows = [group.num_rows for group in groups]
    if min(rows, default=0) < 0 or sum(rows) != metadata.num_rows:
        raise ValueError("its footer is damaged")
    return {"count": sum(rows), "rows": rows, "columns": sizes, "classes": classes}


def _unwrapper(kind: Any, column: str) -> Callable[[Any], Any]:
    """What gives the bytes of Hugging Face's files, and a tensor's shape, at any depth."""
    import pyarrow as pa

    if pa.types.is_struct(kind) and {field.name for field in kind} == {"bytes", "path"}:
        return partial(_bytes_in, column)
    if isinstance(kind, pa.FixedShapeTensorType):
        return partial(_tensor, kind)
    if pa.types.is_struct(kind):
        inside = {field.name: _unwrapper(field.type, column) for field in kind}
        if set(inside.values()) - {_unchanged}:
            return lambda cell: cell and {name: inside[name](cell[name]) for name in cell}
    is_list = isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))
    if is_list and (inner := _unwrapper(kind.value_type, column)) is not _unchanged:
        return lambda values: values and list(map(inner, values))
    return _unchanged


def _bytes_in(column: str, file: Mapping[str, Any] | None) -> bytes | None:
    if file and file["bytes"] is None:
        raise ValueError(f"its {column!r} holds no bytes, only the path {file['path']!r}")
    return file["bytes"] if file else None


def _tensor(kind: Any, values: list[Any] | None) -> NDArray[Any] | None:
    """pyarrow gives a flat list, in the order in which it is stored."""
    if values is None:
        return None
    stored = np.array(values, kind.value_type.to_pandas_dtype()).reshape(kind.shape)
    return stored.transpose(kind.permutation or range(stored.ndim))


def _unchanged(value: Any) -> Any:
    return value
