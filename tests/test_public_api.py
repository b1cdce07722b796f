"""What is public stays so. To record more, run ``python tests/test_public_api.py MODULE...``."""

import dataclasses
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import pytest

RECORD = Path(__file__).with_name("public_api.json")
REFERENCE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = [
    *("core", "core.adapter", "core.eager", "core.testing", "core.vision", "torch", "jax", "tf"),
    pytest.param("mxnet", marks=pytest.mark.mxnet),
]


def public(module_name):
    """Each public name of a module, and each public member that our code gives its classes."""
    module = importlib.import_module(f"dali_adapters.{module_name}")
    for name in module.__all__:
        yield name, (value := getattr(module, name))
        kind = value if isinstance(value, type) else type(value)
        for base in reversed(kind.__mro__):
            if base.__module__.startswith("dali_adapters"):
                fields = dataclasses.fields(base) if dataclasses.is_dataclass(base) else ()
                for member in [*vars(base), *(field.name for field in fields)]:
                    if not member.startswith(("_", "test_")):
                        yield f"{name}.{member}", getattr(value, member, None)


def parameters(value):
    """The signature without types, as one word for each parameter; "" if there is none."""
    is_enum = hasattr(value, "__members__")
    if not callable(value) or is_enum or (isinstance(value, type) and issubclass(value, Exception)):
        return ""
    words = []
    for parameter in inspect.signature(value).parameters.values():
        mark = ["/", "", "*", ":", "**"][parameter.kind]  # ":" marks a keyword-only parameter.
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        words.append(mark + parameter.name + default.replace(" ", ""))
    return " ".join(words)


def breaks(old, new):
    """The parameters by which a call that suited `old` would fail or mean something else."""
    old, new = old.split(), new.split()

    def kept(place, word):
        by_name = word.startswith(":")
        candidates = new if by_name or word.startswith("*") else new[place : place + 1]
        bare = word.lstrip(":/")
        return any(
            bare in (other.lstrip(":/"), other.lstrip(":/").partition("=")[0])
            and other[0] not in {":": "/", "/": ":"}.get(word[0], ":/")
            for other in candidates
        )

    known = {word.lstrip(":/") for word in old}
    lost = [word for place, word in enumerate(old) if not kept(place, word)]
    return lost + [w for w in new if not re.search(r"[=*]", w) and w.lstrip(":/") not in known]


@pytest.mark.parametrize(
    ("new", "is_break"),
    [
        ("a b=1 :c=2", False),
        ("a=0 b=1 c=2 d=3 :e=4", False),
        ("a :c=2", True),
        ("a b :c=2", True),
        ("a b=5 :c=2", True),
        ("a :b=1 :c=2", True),
        ("/a b=1 :c=2", True),
        ("a x=0 b=1 :c=2", True),
        ("a b=1 :c=2 :d", True),
    ],
)
def test_the_check_tells_a_narrower_signature_from_a_wider_one(new, is_break):
    assert bool(breaks("a b=1 :c=2", new)) == is_break


@pytest.mark.parametrize("module", MODULES)
def test_no_public_name_or_parameter_is_removed_or_narrowed(module):
    recorded = json.loads(RECORD.read_text())[module]
    present = {name: parameters(value) for name, value in public(module)}
    assert recorded.keys() - present.keys() == set()
    assert {
        name: found for name in recorded if (found := breaks(recorded[name], present[name]))
    } == {}
    assert present == recorded, "the surface has grown; record it, as this file's docstring says"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_has_a_docstring_and_is_in_the_reference(module):
    section = REFERENCE.read_text().split(f"\n## `dali_adapters.{module}`\n")[1].split("\n## ")[0]
    names = dict(public(module))
    assert [n for n in names if "." not in n and not re.search(rf"`{n}\b", section)] == []
    code = [n for n, value in names.items() if inspect.isroutine(value) or inspect.isclass(value)]
    assert [name for name in code if not inspect.getdoc(names[name])] == []


def test_the_loaders_arguments_and_methods_are_in_the_reference():
    members = [name.partition(".")[2] for name, _ in public("core") if name.startswith("Loader.")]
    assert "batch_size" in members
    assert [name for name in members if not re.search(rf"`{name}\b", REFERENCE.read_text())] == []


def test_every_recorded_member_is_named_in_the_reference():
    code = " ".join(re.findall(r"`([^`\n]+)`", REFERENCE.read_text()))
    names = [name for module in json.loads(RECORD.read_text()).values() for name in module]
    assert [name for name in names if not re.search(rf"\b{name.split('.')[-1]}\b", code)] == []


if __name__ == "__main__":
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for module_name in sys.argv[1:]:
        record[module_name] = {name: parameters(value) for name, value in public(module_name)}
    RECORD.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
