"""The arguments of a loader, checked."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar, get_args

from .._arguments import integer
from .._collate.padding import PadLike, checked_pad, checked_ragged
from .._order.choose import BatchesLike, SamplerLike, Shuffle, checked_shuffle
from .._order.ranks import checked_shard
from .._order.schedule import LastBatch
from .device import check_device
from .spelling import refuse_foreign_names

_Settings = TypeVar("_Settings", bound="Settings")


@dataclass(frozen=True, eq=False, repr=False)
class Settings:
    """Every loader's arguments. Being a dataclass, it passes its signature on to subclasses."""

    source: Any
    """A `Source`, which has ``len`` and indexing; an iterable; or a function that returns one."""

    _: KW_ONLY

    batch_size: int | None = None
    """Samples in a batch, for each process. Needed unless `batches` is given."""

    read: Callable[..., Any] | None = None
    """Turns an item of the source into a sample. Plain Python, run in workers.

    A required parameter named ``rng``, here or in `after`, gets a repeatable NumPy generator.
    """

    collate: Callable[[list[Any]], Any] | None = None
    """Turns a list of samples into a batch, in place of the field-by-field default."""

    graph: Callable[[Any], Any] | None = None
    """Turns a sample of DataNodes into a structure of DataNodes. Traced once, run by DALI."""

    after: Callable[..., Any] | None = None
    """Turns what would be yielded into what is. Sees native tensors, on the caller's thread."""

    shuffle: Shuffle = False
    """True for a whole permutation in each epoch; an int for a buffer of that size; or `Blocks`."""

    seed: int = 0
    """Decides the order and the augmentation. The same on every rank."""

    sampler: SamplerLike | None = None
    """The order of all ranks together: indices, or a function from the epoch to indices."""

    batches: BatchesLike | None = None
    """In place of `batch_size`, `shuffle` and `sampler`: the batches of all ranks together.

    Lists of indices, or a function from the epoch to them, such as `buckets` returns.
    """

    last_batch: LastBatch = "partial"
    """What becomes of an incomplete last step: ``"partial"``, ``"drop"`` or ``"pad"``."""

    pad: Mapping[str, PadLike] | None = None
    """Fields to deliver as `Padded`: each with a length, None for the longest row, or a `Pad`."""

    ragged: Collection[str] | None = None
    """Fields to deliver as a list of tensors, even where their rows have one shape."""

    shard: tuple[int, int] | None = None
    """This process's rank and the number of ranks. None asks the framework."""

    device: str = "auto"
    """``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``."""

    workers: int | None = None
    """How many samples are read at once; no more are decoded at once than there are CPUs.

    None follows the CPUs and the source. With 0, all work is done on the caller's thread.
    """

    processes: bool = False
    """Whether to read in processes, for a `read` that holds the GIL."""

    prefetch: int = 2
    """How many batches are kept ready. With 0, each is made when it is asked for."""

    overlap_epochs: bool | None = None
    """Whether to start on the next epoch's batches while this one ends.

    None does so for our own file and record sources, if there is no `read` or `collate`.
    """

    max_errors: int = 0
    """How many bad samples this rank may skip in an epoch."""

    with_info: bool = False
    """Whether to yield ``(batch, info)``."""

    debug: bool = False
    """Whether to run `graph` at every step, on the caller's thread, with values to look at."""

    def __new__(cls: type[_Settings], *placed: object, **named: object) -> _Settings:
        refuse_foreign_names(cls, len(placed), named)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            self._set("batch_size", integer("batch_size", self.batch_size, least=1))
        self._set("seed", integer("seed", self.seed))
        self._set("prefetch", integer("prefetch", self.prefetch, least=0))
        self._set("max_errors", integer("max_errors", self.max_errors, least=0))
        if self.workers is not None:
            self._set("workers", integer("workers", self.workers, least=0))
        self._set("shuffle", checked_shuffle(self.shuffle))
        self._set("device", check_device(self.device))
        self._set("pad", checked_pad(self.pad))
        self._set("ragged", checked_ragged(self.ragged, self.pad or ()))
        self._set("shard", None if self.shard is None else checked_shard(self.shard, "shard"))
        for name in ("read", "collate", "graph", "after"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise TypeError(f"{name} must be a function or None, not {getattr(self, name)!r}")
        if self.overlap_epochs not in (True, False, None):
            raise TypeError(
                f"overlap_epochs must be True, False or None, not {self.overlap_epochs!r}"
            )
        for name in ("processes", "with_info", "debug"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.last_batch not in get_args(LastBatch):
            raise ValueError(
                f'last_batch must be "partial", "drop" or "pad", not {self.last_batch!r}'
            )
        if self.processes and self.workers == 0:
            raise ValueError(
                "processes=True needs workers; leave `workers` out, or make it positive"
            )

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


# Up to 3.11, Python takes an inherited __new__ for the signature of a subclass.
vars(Settings.__new__)["__wrapped__"] = Settings.__init__
