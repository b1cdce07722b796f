import threading
import time

import numpy as np
import pytest

from dali_adapters.core import Loader, columns


class Recorder:
    """A `read` that tells when a number of samples have been read."""

    def __init__(self):
        self.items = []
        self._changed = threading.Condition()

    def __call__(self, item):
        with self._changed:
            self.items.append(item)
            self._changed.notify_all()
        return item

    def reaches(self, count, seconds=20):
        with self._changed:
            return self._changed.wait_for(lambda: len(self.items) >= count, seconds)


@pytest.mark.parametrize("source", [range(1000), lambda: iter(range(1000))], ids=type)
def test_batches_are_made_during_the_training_step_and_no_more_than_prefetch(source):
    read = Recorder()
    batches = iter(Loader(source, read=read, batch_size=4, workers=2, prefetch=3))
    next(batches)
    assert read.reaches(16)
    assert not read.reaches(17, seconds=0.1)


def test_workers_read_at_the_same_time_even_in_small_batches():
    together = threading.Barrier(6)
    loader = Loader(range(6), read=lambda _: together.wait(20), batch_size=1, workers=6)
    assert sorted(batch.item() for batch in loader) == list(range(6))


def test_slow_samples_do_not_change_the_order():
    loader = Loader(
        range(40), read=lambda i: time.sleep(i * 7 % 5 / 1000) or i, batch_size=8, workers=8
    )
    assert np.concatenate(list(loader)).tolist() == list(range(40))


def test_without_workers_and_prefetch_all_happens_on_the_callers_thread():
    loader = Loader(
        range(4), read=lambda _: threading.get_ident(), batch_size=2, workers=0, prefetch=0
    )
    assert set(np.concatenate(list(loader)).tolist()) == {threading.get_ident()}


@pytest.mark.parametrize(("overlap", "early"), [(True, 8), (False, 0)])
def test_from_the_second_epoch_on_the_next_one_is_started_early(overlap, early):
    read = Recorder()
    loader = Loader(range(20), read=read, batch_size=4, workers=2, overlap_epochs=overlap)
    list(loader)
    assert not read.reaches(21, seconds=0.1)
    for epochs in (2, 3):
        list(loader)
        assert read.reaches(20 * epochs + early)
        assert not read.reaches(20 * epochs + early + 1, seconds=0.1)


class Scaled:
    factor = 1

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index * self.factor


def test_what_was_started_early_is_dropped_when_the_source_changes():
    items, grown, dataset, array = [0, 1, 2, 3], [0, 1, 2, 3], Scaled(), np.arange(4)
    loaders = [
        Loader(source, batch_size=2, overlap_epochs=True)
        for source in (items, grown, dataset, columns(array))
    ]
    for loader in loaders * 2:
        list(loader)
    items[0] = array[0] = 9
    grown.append(4)
    dataset.factor = 2
    epochs = [np.concatenate(list(loader)).tolist() for loader in loaders]
    assert epochs == [[9, 1, 2, 3], [0, 1, 2, 3, 4], [0, 2, 4, 6], [9, 1, 2, 3]]


class Wrapper:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


@pytest.mark.parametrize("items", [list, np.array])
@pytest.mark.parametrize("source", [lambda items: items, Wrapper, columns])
def test_by_default_a_shuffle_in_place_between_epochs_loses_nothing(items, source):
    numbers = items(range(20))
    loader = Loader(source(numbers), batch_size=4)
    for epoch in range(4):
        np.random.default_rng(epoch).shuffle(numbers)
        assert np.concatenate(list(loader)).tolist() == list(numbers)


def test_an_edit_inside_an_item_is_seen_in_the_next_epoch():
    rows = [{"label": 0, "x": np.zeros(2)} for _ in range(8)]
    loader = Loader(rows, batch_size=2)
    list(loader), list(loader)
    rows[0]["label"] = 1
    assert [batch["label"][0] for batch in loader] == [1, 0, 0, 0]
    rows[0]["x"] += 1
    assert [batch["x"][0, 0] for batch in loader] == [1, 0, 0, 0]


def test_the_loop_makes_light_batches_itself_only_while_it_does_nothing_else(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    loader = Loader(range(300), read=lambda i: (i, threading.get_ident()), batch_size=1)
    seen, here = [], []
    for number, thread in loader:
        seen.append(number.item())
        here.append(thread.item() == threading.get_ident())
        clock[0] += 0.01 * (len(seen) >= 200)
    assert seen == list(range(300))
    assert (any(here[:20]), all(here[100:200]), any(here[210:])) == (False, True, False)


def test_what_was_started_early_is_dropped_when_another_epoch_is_set():
    loader, twin = (Loader(range(20), batch_size=4, shuffle=True) for _ in range(2))
    list(loader), list(loader)
    loader.set_epoch(0)
    assert np.array_equal(list(loader), list(twin))


@pytest.mark.usefixtures("no_garbage_collector")
def test_stats_name_the_stage_that_the_loop_waits_for():
    loader = Loader(range(10), read=lambda i: time.sleep(0.02) or i, batch_size=4, last_batch="pad")
    assert str(loader.stats()) == "No batch has been delivered yet."
    list(loader)
    stats = loader.stats()
    assert stats.samples == 10
    assert stats.stages["read"] >= 0.2
    assert stats.samples_per_second == 10 / stats.seconds
    assert stats.bottleneck == "read"
    assert "Bottleneck: read; raise `workers`" in str(stats)


def test_stats_clear_the_loader_when_the_loop_hardly_waits():
    loader = Loader(range(10), batch_size=5)
    list(loader)
    stats = loader.stats()
    idle = type(stats)(stats.samples, seconds=100.0, waited=1.0, stages=stats.stages)
    assert (idle.wait_share, idle.bottleneck) == (0.01, None)
    assert "Bottleneck: the training step" in str(idle)
