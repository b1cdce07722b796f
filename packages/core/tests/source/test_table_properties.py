import csv
import io
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from dali_adapters.core._source.files.table.errors import ListError
from dali_adapters.core._source.files.table.parse import Options, parse
from dali_adapters.core._source.files.table.text import decode

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

WORDS = ["cat", "Dog", "golden retriever", "tench, Tinca", 'the "big" one', "né", "猫", "it's"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]

paths = st.builds(
    "{}{}{}".format,
    st.sampled_from(["a", "cat/", "7", "é/猫"]),
    st.text("ab1 ,;|'\"#.-é", max_size=6),
    st.sampled_from([".jpg", ".PNG", ".jpeg"]),
)
integers = st.integers(-(2**63), 2**63 - 1)
floats = st.floats(allow_nan=False, allow_infinity=False)
label_kinds = st.sampled_from([integers, floats, st.sampled_from(WORDS)])
notes = st.text("xy1 ,;|\t\n\"'", max_size=6)


def read(data, files, **options):
    found = []
    labels = parse(decode(data), files.__contains__, Options(**options), found.append)
    if labels.values is None:
        return [[path] for path in found]
    rows = labels.values.reshape(len(found), -1).tolist()
    if labels.classes:
        rows = [[labels.classes[label] for label in row] for row in rows]
    return [[path, *row] for path, row in zip(found, rows, strict=True)]


@st.composite
def tables(draw, kinds=label_kinds):
    columns = [draw(kinds)] * draw(st.integers(0, 3))
    return draw(st.lists(st.tuples(paths, *columns).map(list), min_size=1, max_size=6))


@st.composite
def saved(draw, lines):
    """`lines` with empty ones between them, with any line ends and in any encoding."""
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = "".join(end * draw(st.integers(0, 1)) + line + end for line in lines)
    return text.removesuffix(draw(st.sampled_from(["", end]))).encode(
        draw(st.sampled_from(ENCODINGS))
    )


@seeded
@given(tables(), st.data())
def test_any_table_saved_by_a_spreadsheet_reads_back_the_same(table, data):
    draw = data.draw
    count = len(table[0]) - 1
    separator = draw(st.sampled_from(",;\t| "))
    decimal = draw(st.sampled_from(".,")) if separator == ";" else None
    rows = [
        [repr(c).replace(".", decimal or ".") if isinstance(c, float) else c for c in row]
        for row in table
    ]
    needs_header = count > 1 and isinstance(table[0][1], str)
    if needs_header or draw(st.booleans()):
        names = ["Label"] if count == 1 else [f"label_{n}" for n in range(count)]
        rows.insert(0, [draw(st.sampled_from(["path", "File Name", "image_id"])), *names])
        if count and separator != " " and draw(st.booleans()):
            extras = [["", "notes"], *([n, draw(notes)] for n in range(len(table)))]
            rows = [row + extra for row, extra in zip(rows, extras, strict=True)]
        order = draw(st.permutations(range(len(rows[0]))))
        rows = [[row[column] for column in order] for row in rows]
    if draw(st.booleans()):
        rows.insert(0, ["Holiday"] + [""] * (separator != " ") * (len(rows[0]) - 1))

    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]))
    lines = []
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    found = read(draw(saved(lines)), {row[0] for row in table}, decimal=decimal)
    assert repr(found) == repr(table)


@seeded
@given(tables(st.sampled_from([integers, floats])), st.sampled_from([" ", "\t", "   "]), st.data())
def test_any_dali_list_reads_back_the_same(table, gap, data):
    lines = [gap.join(map(str, row)) for row in table]
    assert repr(read(data.draw(saved(lines)), {row[0] for row in table})) == repr(table)


PIECES = [b"a.jpg", b"b.png", b"path", b"label", b"cat", b"1", b"0.5", b"\xff\xfe", b"\xc3\xa9"]
PIECES += [bytes([byte]) for byte in b"\n\n\n\r,,;\t|  \"'#[]-.\0\x1f\x81\xe9"]


@settings(seeded, max_examples=600)
@given(
    st.binary() | st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join),
    st.fixed_dictionaries(
        {},
        optional={
            "classes": st.just(["cat"]),
            "path_column": st.sampled_from([0, -1, "path"]),
            "label_columns": st.sampled_from([[], [1], ["label", 2]]),
            "label_separator": st.sampled_from(" ;"),
            "decimal": st.sampled_from(".,"),
            "skip_lines": st.integers(0, 2),
        },
    ),
)
def test_arbitrary_bytes_give_samples_or_our_own_error(data, options):
    with suppress(ListError):
        found = []
        labels = parse(decode(data), "a.jpg".__eq__, Options(**options), found.append)
        assert found
        assert labels.values is None or len(labels.values) == len(found)
