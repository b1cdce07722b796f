"""NVIDIA's iterator protocol, for any framework."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...._arrays.adapter import Adapter
from ...availability import require_dali
from .policy import LastBatchPolicy, resolve_policy

_Self = TypeVar("_Self", bound="PipelineIterator")


class PipelineBatch(NamedTuple):
    """One pipeline's part of a step."""

    outputs: tuple[Any, ...]
    """A value for each name: a native tensor, a list of them if the samples differ in shape, a
    list of objects, or a structure of those. It is on DALI's device, and belongs to the caller."""

    pad: int
    """Under PARTIAL with ``trim=False``, how many rows at the end are filler. Otherwise 0."""


class PipelineIterator:
    """The base of every adapter's iterator over DALI pipelines, ours or NVIDIA's.

    A subclass gives `__init__` NVIDIA's signature for its framework and passes the arguments on,
    with its adapter and `output_map`: a distinct name for each output, or None to number them.
    It may override `assemble`, which turns a step into what is yielded. By default that is a
    ``{name: value}`` dict for each pipeline. `assemble` is first called after `__init__`.

    Under PARTIAL the last batch is cut to the epoch's rows, and with `size` a pipeline that has
    none is left out. With ``trim=False`` batches stay whole, and `PipelineBatch.pad` counts.

    `iter()` and `reset()` in mid-epoch start a whole epoch. `len()` raises `TypeError` without
    `size` or `reader_name`. `state_dict` and `load_state_dict` exist only where the pipelines have
    ``enable_checkpointing=True``, because trainers call them whenever they exist.

    Programs use the private attributes of NVIDIA's iterators, such as `_size`, `_counter` and
    `_pipes`. They are here too, with NVIDIA's values.
    """

    state_dict: Callable[[], dict[str, Any]]
    load_state_dict: Callable[[Mapping[str, Any]], None]

    def __init__(
        self,
        adapter: Adapter,
        pipelines: Any,
        output_map: Sequence[str] | None,
        *,
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: Any = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        trim: bool = True,
    ) -> None:
        if isinstance(output_map, str):
            raise TypeError(f'output_map is a str; pass a list of names, such as ["{output_map}"]')
        if output_map is not None and not 0 < len(set(output_map)) == len(output_map):
            raise ValueError(f"output_map is {output_map}; give each output a distinct name")
        if auto_reset not in (True, False, None, "yes", "no"):
            raise ValueError(f'auto_reset is {auto_reset!r}; pass True, False, "yes" or "no"')
        policy = resolve_policy(last_batch_policy, fill_last_batch)
        require_dali(type(self).__name__)
        from .handoff import Handoff
        from .stepper import Stepper

        self.output_map = output_map
        self.__names = None if output_map is None else list(output_map)
        self._auto_reset = "yes" if auto_reset in (True, "yes") else "no"
        self.__trim = trim
        self.__keeps_empty = bool(reader_name)
        self.__stepper = Stepper(
            list(pipelines) if isinstance(pipelines, (list, tuple)) else [pipelines],
            Handoff(adapter, self.__names),
            size=int(size),
            reader=reader_name,
            padded=last_batch_padded,
            policy=policy.name,
            prepare_first=prepare_first_batch,
        )
        self.batch_size = self.__stepper.batch_size
        if self.__stepper.counter.checkpointing:
            # A subclass may define its own.
            for name in ("state_dict", "load_state_dict"):
                if not hasattr(type(self), name):
                    setattr(self, name, getattr(self.__stepper, name))

    def assemble(self, batches: list[PipelineBatch]) -> Any:
        """What a step yields, given each pipeline's batch."""
        names: Sequence[Any] = self.__names or range(len(batches[0].outputs))
        return [dict(zip(names, batch.outputs, strict=True)) for batch in batches]

    def __next__(self) -> Any:
        try:
            parts = self.__stepper.step()
        except StopIteration:
            if self._auto_reset == "yes":
                self.reset()
            raise
        return self.__assembled(parts)

    def peek(self) -> Any:
        """The next step, which is not used up. Raises StopIteration at the end of an epoch."""
        return self.__assembled(self.__stepper.peek())

    def __assembled(self, parts: Sequence[Any]) -> Any:
        batches = []
        for (structure, columns), rows, pad in parts:
            if pad and self.__trim:
                if pad == rows and not self.__keeps_empty:
                    continue
                columns, pad = [column[: rows - pad] for column in columns], 0
            batches.append(PipelineBatch(tuple(structure.build(columns).values()), pad))
        return self.assemble(batches)

    def next(self) -> Any:
        """The next step."""
        return self.__next__()

    def __iter__(self: _Self) -> _Self:
        if self.__stepper.started:
            self.reset()
        return self

    def reset(self) -> None:
        """Start a new epoch. In mid-epoch this may run the rest of the present one first."""
        self.__stepper.reset()

    @property
    def size(self) -> int:
        """The samples in this epoch as NVIDIA's iterators count them, or -1 if unknown."""
        return int(self.__stepper.counter.size)

    def __len__(self) -> int:
        if not self.__stepper.is_sized:
            raise TypeError("the iterator has no length; give it `reader_name` or `size`")
        return self.__stepper.counter.steps_of(self)

    def __bool__(self) -> bool:
        return True

    def checkpoints(self) -> list[bytes]:
        """A checkpoint for each pipeline, to pass as its `checkpoint` argument."""
        return self.__stepper.checkpoints()

    @property
    def _first_batch(self) -> Any:
        return self.__stepper.ahead and self.__assembled(self.__stepper.ahead)

    @_first_batch.setter
    def _first_batch(self, batch: None) -> None:
        """A program that takes the prepared batch for itself sets this to None."""
        if batch is not None:
            raise AttributeError("a batch cannot be put back; to look at the next, call peek()")
        if getattr(self, "_first_batch", None) is not None:
            self.__stepper.step()

    def __bookkeeping(self, name: str) -> dict[str, Any] | None:
        """The attributes of NVIDIA's base iterator, if `name` is one that is not kept here."""
        stepper = vars(self).get("_PipelineIterator__stepper")
        is_kept_here = name in vars(self) or hasattr(type(self), name) or name == "_ever_consumed"
        if stepper is None or is_kept_here or not name.startswith("_"):
            return None
        return vars(stepper.counter) if name in vars(stepper.counter) else None

    def __setattr__(self, name: str, value: Any) -> None:
        if bookkeeping := self.__bookkeeping(name):
            bookkeeping[name] = value
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "_ever_consumed":
            return self.__stepper.has_stepped
        if bookkeeping := self.__bookkeeping(name):
            return bookkeeping[name]
        hint = ""
        if name in ("state_dict", "load_state_dict"):
            hint = "; create the pipelines with enable_checkpointing=True to get it"
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")
