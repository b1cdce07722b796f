"""An external source whose samples may be structures."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from nvidia import dali
from nvidia.dali.pipeline import do_not_convert

from ..._arrays.structure import Structure, is_container_type
from .. import internals
from .fields import Fields
from .objects import OBJECT_LAYOUT
from .sources import Indexed, Sequential, is_iterable

_FOR_OBJECTS = {"layout": OBJECT_LAYOUT, "dtype": None, "ndim": None}
_READ_EARLY = (
    "external_source reads the first item early, while the graph is defined, to learn its fields. "
    "If `source` is not ready by then, use nvidia.dali.fn.external_source, or pass a single `dtype`"
)


class _Opened(NamedTuple):
    batches: Any
    fields: Fields
    structures: list[Structure]


def external_source(
    source: Any = None,
    num_outputs: int | None = None,
    *,
    cycle: str | bool | None = None,
    name: str | None = None,
    device: str = "cpu",
    layout: Any = None,
    dtype: Any = None,
    ndim: Any = None,
    batch: bool | None = True,
    batch_info: bool | None = None,
    parallel: bool | None = None,
    **kwargs: Any,
) -> Any:
    """`nvidia.dali.fn.external_source`, with the same arguments, for samples of any structure.

    Returns a node for each field, in the structure of the samples. A field holds arrays of any
    framework, numbers, `bytes` (as uint8), or other objects such as strings, which arrive as a
    list. `layout`, `dtype` and `ndim` also take a dict by field name. With ``batch=False`` the
    last short batch arrives.

    To learn the structure, this reads the source's first item at once, unless it is given a single
    `dtype`, or both `parallel` and `num_outputs`.
    """
    described = {"layout": layout, "dtype": dtype, "ndim": ndim}
    kwargs.update(device=device, parallel=parallel)
    if source is None:
        return dali.fn.external_source(
            None, num_outputs, cycle=cycle, name=name, **described, **kwargs
        )
    if name is not None and num_outputs is not None:
        raise ValueError("an external source with `num_outputs` cannot have a `name`")
    pipeline = dali.Pipeline.current()
    batch_size = None
    if batch is not None and not batch:
        if pipeline is None:
            raise RuntimeError(
                "external_source(batch=False) needs the batch size; call it inside `with pipe:`, "
                "`define_graph` or a `pipeline_def` function"
            )
        batch_size = pipeline.max_batch_size
        if parallel:
            # Each worker now reads whole batches, so all are busy only with this many ahead.
            depth = kwargs.get("prefetch_queue_depth") or 1
            kwargs["prefetch_queue_depth"] = max(depth, pipeline.py_num_workers)
    peeks = not (isinstance(dtype, dali.types.DALIDataType) or (parallel and num_outputs))
    batches, fields, structures = internals.interception.current_interception().once(
        partial(_open, source, num_outputs, cycle, batch_size, batch_info, parallel, peeks)
    )
    per_field = {
        option: _per_field(option, value, fields, by_output=num_outputs is not None)
        for option, value in described.items()
    }
    count = len(per_field["layout"])
    if count == 1:
        kwargs.update({option: values[0] for option, values in per_field.items()}, name=name)
    else:
        kwargs.update(per_field, num_outputs=count)
    nodes = dali.fn.external_source(batches, cycle=cycle, batch=True, batch_info=True, **kwargs)
    remaining = iter([nodes] if count == 1 else nodes)
    outputs = [tree.build([next(remaining) for _ in tree.names]) for tree in structures]
    return outputs[0] if num_outputs is None else outputs


do_not_convert(external_source)


def _open(
    source: Any,
    num_outputs: int | None,
    cycle: Any,
    batch_size: int | None,
    batch_info: bool | None,
    parallel: bool | None,
    peeks: bool,
) -> _Opened:
    iterable = is_iterable(source)
    if not iterable and not callable(source):
        raise TypeError(
            f"`source` is a {type(source).__name__}; pass a callable, an iterable or a generator "
            "function"
        )
    if not iterable and cycle is not None:
        raise ValueError("`cycle` applies to an iterable `source`, and this one is a callable")
    fields = Fields(num_outputs)
    split = partial(_split, fields, batch_size is not None)
    reader: Indexed | Sequential
    if not iterable and internals.sources.takes_index(source):
        reader = Indexed(source, split, batch_size, bool(batch_info))
    else:
        reader = Sequential(source, split, batch_size, cycle)
    structures = [Structure(None)] * len(fields.names)
    if peeks:
        first = _first_item(reader, keep=not parallel, is_sample=batch_size is not None)
        structures = fields.learn(first, is_sample=batch_size is not None)
        if not all(fields.names):
            raise ValueError("the samples of `source` have no fields; give them at least one")
    if isinstance(reader, Sequential) and not reader.can_reopen and cycle in (None, False, "no"):
        # As an iterator, so that nothing takes it for a source that can be started again.
        return _Opened(iter(reader), fields, structures)
    return _Opened(reader, fields, structures)


def _first_item(reader: Indexed | Sequential, *, keep: bool, is_sample: bool) -> Any:
    try:
        first = reader.peek(keep=keep)
    except StopIteration:
        raise ValueError(f"`source` is empty. {_READ_EARLY}") from None
    except Exception as error:
        raise _explained(error) from error
    # Fields that were learned from a placeholder would take later arrays for objects.
    parts = first if type(first) in (list, tuple) and not is_sample else [first]
    if all(part is None for part in parts):
        raise ValueError(f"`source` gave {first!r}. {_READ_EARLY}")
    return first


def _explained(error: Exception) -> Exception:
    """An error of the same type, where there can be one, that also names the early read."""
    message = f"`source` raised {type(error).__name__}: {error}. {_READ_EARLY}"
    try:
        return type(error)(message)
    except Exception:
        return RuntimeError(message)


def _split(fields: Fields, by_sample: bool, item: Any) -> Any:
    batches = fields.split(item, by_sample=by_sample)
    return batches[0] if len(batches) == 1 else batches


def _per_field(option: str, value: Any, fields: Fields, *, by_output: bool) -> list[Any]:
    """One of `layout`, `dtype` and `ndim`, for each field."""
    outputs = [output for output, names in enumerate(fields.names) for _ in names]
    names = [name for names in fields.names for name in names]
    if type(value) in (list, tuple):
        places = outputs if by_output else range(len(names))
        values = [value[place] if place < len(value) else None for place in places]
    elif is_container_type(type(value)):
        tree = Structure(value)
        named: Mapping[str, Any] = dict(zip(tree.names, tree.leaves(value), strict=True))
        if unknown := sorted(named.keys() - names):
            raise ValueError(f"`{option}` names the fields {unknown}, but the source has {names}")
        values = [named.get(name) for name in names]
    else:
        values = [value] * len(names)
    objects = [flag for flags in fields.holds_objects for flag in flags]
    return [_FOR_OBJECTS[option] if flag else v for v, flag in zip(values, objects, strict=True)]
