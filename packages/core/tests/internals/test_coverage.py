import ast
import re
from pathlib import Path

from dali_adapters.core._dali import internals

NOT_DALIS = {"Lock", "Py_IncRef"}
OURS = {"_instance", "_on_define", "_on_defined", "_on_feed", "_on_launch"}


def nodes(sources):
    return [node for source in sources for node in ast.walk(ast.parse(source))]


def attributes_and_imports(sources):
    found = nodes(sources)
    imports = (
        node for node in found if isinstance(node, ast.ImportFrom) and "nvidia" in str(node.module)
    )
    return {node.attr for node in found if isinstance(node, ast.Attribute)} | {
        alias.name for node in imports for alias in node.names if alias.name.startswith("_")
    }


def untested(sources, tests):
    private = {n for n in attributes_and_imports(sources) if re.match("_[a-zA-Z]|[A-Z][a-z]", n)}
    return private - NOT_DALIS - OURS - attributes_and_imports(tests)


def texts(folder):
    return [file.read_text() for file in sorted(folder.glob("*.py"))]


def test_the_code_of_a_test_uses_every_internal():
    assert untested(texts(Path(internals.__file__).parent), texts(Path(__file__).parent)) == set()


def test_a_name_in_a_comment_or_a_string_is_no_use():
    assert untested(["pipe._new"], ["# pipe._new", "'pipe._new'"]) == {"_new"}
    assert untested(["pipe._new"], ["assert pipe._new"]) == set()
