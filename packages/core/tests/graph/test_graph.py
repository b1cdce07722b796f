import threading
import time
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from nvidia.dali import fn, ops, types
from PIL import Image

from dali_adapters.core import Loader, columns, vision
from dali_adapters.core._dali.vision.host import Render

ROWS = [{"x": np.full(3, i, np.float32), "n": i, "name": f"s{i}"} for i in range(10)]


class Pair(NamedTuple):
    data: object
    name: object


def test_the_graph_is_traced_once_and_may_change_the_structure():
    traces = []

    def graph(sample):
        traces.append(sample)
        return Pair([sample["x"] * 2, {"n": sample["n"] + 1}], sample["name"]), 7, "tag"

    loader = Loader(ROWS, graph=graph, batch_size=4)
    next(iter(loader))
    pair, seven, tag = list(loader)[-1]
    assert type(pair) is Pair
    assert pair.data[0].tolist() == [[16] * 3, [18] * 3]
    assert pair.data[1]["n"].tolist() == [9, 10]
    assert (pair.name, seven.tolist(), tag) == (["s8", "s9"], [7, 7], ["tag", "tag"])
    assert len(traces) == 1


def test_an_untouched_field_never_enters_dali():
    # DALI has no complex numbers, and would give the bytes back as an array.
    rows = [{"x": 1, "z": np.array([1j]), "raw": b"ab"}] * 2
    [batch] = Loader(rows, graph=lambda s: {**s, "x": s["x"] + 1}, batch_size=2)
    assert (batch["x"].tolist(), batch["z"].tolist()) == ([2, 2], [[1j], [1j]])
    assert batch["raw"] == [b"ab", b"ab"]


def test_a_type_that_dali_lacks_is_blamed_on_the_field_and_not_on_a_sample():
    with pytest.raises(TypeError, match=r'^field "z" is complex128, which DALI'):
        list(Loader([{"z": 1j}] * 2, graph=lambda s: fn.copy(s["z"]), batch_size=2, max_errors=9))


def test_bytes_and_pil_images_are_nodes(picture):
    rows = [{"raw": b"abc"[:n], "image": picture(n, (6, 4))} for n in (0, 3)]

    def graph(sample):
        return fn.copy(sample["raw"]), fn.flip(sample["image"])

    [(raw, images)] = Loader(rows, graph=graph, batch_size=2)
    assert [row.tobytes() for row in raw] == [b"", b"abc"]
    assert np.array_equal(images[1], np.asarray(rows[1]["image"])[:, ::-1])


@pytest.mark.parametrize(
    "use", [lambda name: name == "s0", lambda name: f"{name}.png", lambda name: name or 1]
)
def test_a_handle_refuses_to_stand_for_one_value(use):
    with pytest.raises(TypeError, match=r'field "name" holds neither arrays nor bytes'):
        list(Loader(ROWS, graph=lambda sample: use(sample["name"]), batch_size=4))


def test_an_error_in_the_graph_function_is_not_taken_for_a_bad_sample():
    with pytest.raises(KeyError, match="typo"):
        list(Loader(ROWS, graph=lambda sample: sample["typo"], batch_size=4, max_errors=99))
    with pytest.raises(TypeError, match="`graph` returned None"):
        list(Loader(ROWS, graph=lambda sample: None, batch_size=4))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_no_two_fields_and_no_two_batches_share_memory(batch_size):
    def graph(sample):
        y = sample["x"] + 0
        constant = types.Constant(np.zeros(3, np.float32))
        return sample["x"], sample["x"], y, y, fn.reshape(y, shape=[3]), constant

    source = columns({"x": np.zeros((12, 3), np.float32)})
    for batch in list(Loader(source, graph=graph, batch_size=batch_size)):
        for field in batch:
            assert not field.any()
            field += 1


def test_a_graph_of_constants_follows_the_short_last_batch():
    loader = Loader(ROWS, graph=lambda _: types.Constant(np.ones(2, np.int32)), batch_size=4)
    assert [batch.shape for batch in loader] == [(4, 2), (4, 2), (2, 2)]


def test_ragged_outputs_come_as_a_list_or_padded():
    def graph(sample):
        return {"run": sample["x"][: sample["n"]]}

    [batch] = Loader(ROWS[:3], graph=graph, batch_size=3)
    assert [row.tolist() for row in batch["run"]] == [[], [1], [2, 2]]
    [batch] = Loader(ROWS[:3], graph=graph, batch_size=3, pad={"run": 3})
    assert batch["run"].values.tolist() == [[0, 0, 0], [1, 0, 0], [2, 2, 0]]
    assert batch["run"].lengths.tolist() == [0, 1, 2]


def test_the_graph_works_on_what_collate_returns():
    def collate(samples):
        return {"twice": np.array(samples) * 2, "names": list(map(str, samples))}

    def graph(sample):
        return sample["twice"] + 1, sample["names"]

    [(odd, names)] = Loader(range(3), collate=collate, graph=graph, batch_size=3)
    assert (odd.tolist(), names) == ([1, 3, 5], ["0", "1", "2"])
    with pytest.raises(ValueError, match="with 3 rows, one for each sample"):
        list(Loader(range(3), collate=lambda s: np.ones(2), graph=fn.copy, batch_size=3))


def test_gpu_operators_run_on_the_cpu(picture, encode):
    resize = ops.Resize(device="gpu", size=[4, 4])

    def graph(sample):
        return resize(fn.decoders.image(sample, device="mixed").gpu())

    [batch] = Loader([encode(picture())], graph=graph, batch_size=1, device="cpu")
    assert batch.shape == (1, 4, 4, 3)
    with pytest.raises(RuntimeError, match="jitter has no CPU version"):
        list(
            Loader(
                ROWS,
                graph=lambda s: fn.jitter(s["x"].gpu(), device="gpu"),
                batch_size=1,
                device="cpu",
            )
        )


@pytest.mark.parametrize("debug", [False, True])
def test_the_graph_may_branch_on_a_node(debug):
    def graph(sample):
        if sample["n"] > 1:  # noqa: SIM108 - the statement is what is tested
            x = sample["x"] * 10
        else:
            x = sample["x"]
        return x[0], sample["name"]

    [(x, names)] = Loader(ROWS[:4], graph=graph, batch_size=4, debug=debug)
    assert (x.tolist(), names) == ([0, 1, 20, 30], ["s0", "s1", "s2", "s3"])


def test_in_debug_mode_each_step_has_real_values_on_the_callers_thread():
    seen = []

    def graph(sample):
        noisy = sample["x"] + fn.random.normal()
        if hasattr(noisy, "get"):
            seen.append((threading.get_ident(), noisy.get().as_array(), str(sample["n"])))
        return noisy

    expected = list(Loader(ROWS, graph=graph, batch_size=4))
    batches = list(Loader(ROWS, graph=graph, batch_size=4, debug=True))
    threads, values, printed = zip(*seen, strict=True)
    assert set(threads) == {threading.get_ident()}
    for results in (batches, values):
        assert np.array_equal(np.concatenate(results), np.concatenate(expected))
    assert "[8 9]" in printed[-1].replace(",", "")


@pytest.mark.usefixtures("no_garbage_collector")
def test_dalis_threads_end_with_the_loader():
    def graph(sample):
        return sample["x"][sample["n"]]

    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    list(Loader(ROWS[:3], graph=graph, batch_size=2))
    before = threads()
    # The good rows at the start outlast the prefetch; those at the end leave a pipeline to close.
    rows = ROWS[:2] * 8 + ROWS + ROWS[:2]
    with Loader(rows, graph=graph, batch_size=2, workers=2, max_errors=9) as loader:
        batches = iter(loader)
        next(batches)
        assert threads() - before - {thread.native_id for thread in threading.enumerate()}
        list(batches)
    assert len(loader.skipped) == 7
    for _ in range(2000):  # The system may list a thread for a moment after it was joined.
        if threads() <= before:
            break
        time.sleep(0.01)
    assert threads() <= before


@pytest.mark.parametrize("operator", ["fn.resize", "partial(vision.decode, flip=True)"])
def test_exit_and_fork_in_mid_epoch_neither_hang_nor_print(run_script, operator):
    result = run_script(f"""
        import os, sys, warnings
        from functools import partial
        import numpy as np
        from nvidia.dali import fn
        from dali_adapters.core import Loader, vision

        warnings.simplefilter("ignore", DeprecationWarning)
        images = [np.zeros((300, 300, 3), np.uint8)] * 400
        loader = Loader(images, graph=lambda x: {operator}(x, size=[200, 200]), batch_size=8)
        batches = iter(loader)
        next(batches)
        if os.fork() == 0:
            try:
                list(loader)
            except RuntimeError as error:
                print(str(error).startswith("this process was forked"))
            sys.exit()
        print(os.wait()[1], len(next(batches)))
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n0 8\n", "")


@pytest.mark.parametrize("workers", [0, 2])
def test_an_external_source_in_the_graph_is_called_once_for_each_batch(workers):
    def graph(x):
        by_batch = fn.external_source(lambda step: np.full(2, step))
        return (
            x,
            by_batch,
            fn.external_source(lambda info: np.array(info.idx_in_batch), batch=False),
        )

    batches = Loader(range(6), graph=graph, batch_size=2, workers=workers)
    assert np.array(list(batches)).tolist() == [
        [[2 * step, 2 * step + 1], [step, step], [0, 1]] for step in range(3)
    ]


def test_an_external_source_that_ends_is_an_error():
    loader = Loader(range(4), graph=lambda x: x + fn.external_source(iter(())), batch_size=2)
    with pytest.raises(RuntimeError, match=r"external_source has ended"):
        list(loader)


def conditional_expression(x):
    return x if x > 1 else -x


def loop(x):
    while x > 1:
        x = x - 1
    return x


@pytest.mark.parametrize("graph", [conditional_expression, loop, eval("lambda x: x > 1 and x < 3")])
def test_a_branch_that_dali_cannot_take_is_explained(graph):
    with pytest.raises(TypeError, match=r"^`graph` takes a node for true or false"):
        list(Loader(range(4), graph=graph, batch_size=2))


def test_a_field_may_widen_from_one_batch_to_the_next():
    loader = Loader([1, 2, 0.5], graph=lambda x: (fn.copy(x), types.Constant(3)), batch_size=2)
    assert [(x.tolist(), c.tolist()) for x, c in loader] == [([1, 2], [3, 3]), ([0.5], [3])]


def test_pil_masks_keep_their_indices_and_must_share_a_type():
    bilevel, palette = Image.new("1", (1, 1), 1), Image.new("P", (1, 1), 7)
    options = {"graph": lambda mask: fn.cast(mask, dtype=types.INT32), "max_errors": 1}
    assert [mask.item() for mask in Loader([bilevel, palette], batch_size=1, **options)] == [1, 7]
    with pytest.raises(ValueError, match="3-D bool and 3-D uint8 within one batch"):
        list(Loader([bilevel, palette], batch_size=2, **options))


def test_a_handle_inside_a_branch_is_a_clear_error():
    def graph(sample):
        if sample["n"] > 1:
            sample = {**sample, "x": sample["x"] * 2}
        return sample

    with pytest.raises(TypeError, match="assign only nodes inside a branch"):
        list(Loader(ROWS, graph=graph, batch_size=4))


def test_many_readers_do_not_mean_as_many_decoders(monkeypatch, picture, encode):
    monkeypatch.setattr("dali_adapters.core._loader.setup.usable_cpus", lambda: 2)
    together, decoding = threading.Barrier(16), set()
    data, fill = encode(picture()), Render.run

    def watched(*arguments):
        decoding.add(threading.get_ident())
        return fill(*arguments)

    monkeypatch.setattr(Render, "run", watched)
    loader = Loader(
        range(16),
        read=lambda _: (together.wait(20), data)[1],
        graph=lambda image: vision.decode(image, 8),
        batch_size=16,
        workers=16,
        device="cpu",
    )
    assert [len(batch) for batch in loader] == [16]
    assert 1 <= len(decoding) <= 2
