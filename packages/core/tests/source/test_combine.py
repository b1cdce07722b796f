import itertools
import pickle
import sys
import threading
from collections import Counter

import cloudpickle
import numpy as np
import pytest

from dali_adapters.core import (
    Blocks,
    Loader,
    SampleError,
    buckets,
    columns,
    concat,
    image_folder,
    mix,
    split,
    subset,
)
from dali_adapters.core._source.combine.combined import Composable

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def flat(loader):
    return [sample for batch in loader for sample in batch.tolist()]


def folder(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode())
    return image_folder(root)


def test_our_sources_add_and_slice_as_lists_do():
    ours, plain = columns(np.arange(9)), list(range(9))
    for cut in np.s_[2:5], np.s_[::-2], np.s_[-3:], np.s_[5:2], np.s_[:99]:
        assert list(ours[cut]) == plain[cut]
        assert list(concat([20, 21], ours)[cut]) == [20, 21, *plain][cut]
    added = range(30, 31) + ours[7:] + range(2)
    assert list(added) == [30, 7, 8, 0, 1]
    assert added[-1] == 1
    for index in 5, -6:
        with pytest.raises(IndexError, match=f"index {index} is out of range for 5 samples"):
            added[index]


def test_a_long_sum_does_not_nest():
    one = columns(np.arange(1))
    total = sum([one] * 150, start=one)
    assert flat(Loader(total, batch_size=500)) == [0] * 151


def test_a_subset_takes_indices_or_a_mask_and_keeps_its_own_copy():
    indices = np.array([3, 0, 3])
    picked = subset(list("abcd"), indices)
    indices[:] = 1
    assert list(picked) == ["d", "a", "d"]
    assert list(subset(list("abcd"), np.arange(4) % 2 == 1)) == ["b", "d"]


@pytest.mark.parametrize(
    ("length", "fractions", "sizes"),
    [
        (47, [0.8, 0.2], [38, 9]),
        (10, [0.7, 0.2, 0.1], [7, 2, 1]),
        (10, [1 / 3] * 3, [4, 3, 3]),
        (5000, np.float32([0.9, 0.1]), [4500, 500]),
        (10, [6, 4], [6, 4]),
    ],
)
def test_a_split_has_disjoint_parts_that_are_the_whole(length, fractions, sizes):
    parts = [flat(Loader(part, batch_size=999)) for part in split(range(length), fractions)]
    assert list(map(len, parts)) == sizes
    assert sorted(itertools.chain(*parts)) == list(range(length))


def test_a_split_of_sorted_data_is_random():
    held_out = [split(range(10_000), [0.9, 0.1], seed)[1] for seed in (0, 1)]
    first, second = (flat(Loader(part, batch_size=999)) for part in held_out)
    assert min(Counter(index // 1000 for index in first).values()) > 60
    assert 50 < len({*first} & {*second}) < 150


def test_a_mix_has_exact_shares_and_goes_through_each_part_before_it_repeats():
    parts = [range(1000), range(1000, 1007), range(2000, 2500)]
    loader = Loader(mix(parts, [0.7, 0.3, 0], length=500), batch_size=50)
    epochs = [flat(loader) for _ in range(6)]
    for epoch in epochs:
        assert Counter(sample // 1000 for sample in epoch) == {0: 350, 1: 150}
        assert {sum(s < 1000 for s in epoch[at : at + 10]) for at in range(490)} == {7}
    for part in parts[:2]:
        drawn = [sample for epoch in epochs for sample in epoch if sample in part]
        for start in range(0, len(drawn) - len(part), 97):
            assert sorted(drawn[start : start + len(part)]) == list(part)
    assert len({sample // 100 for sample in epochs[0] if sample < 1000}) == 10


def test_a_mix_inside_a_mix_loses_no_sample():
    inner = mix([range(100), range(100, 150)], [1, 1], length=100)
    loader = Loader(mix([inner, [-1]], [1, 1], length=100), batch_size=100)
    counts = Counter(sample for _ in range(4) for sample in flat(loader))
    assert [counts[sample] for sample in range(150)] == [1] * 100 + [2] * 50


@pytest.mark.parametrize("processes", [False, True])
def test_two_loaders_on_one_mix_do_not_disturb_each_other(processes):
    source = mix([range(50), range(50, 60)], [2, 1], length=24)
    early, late = (Loader(source, batch_size=4, processes=processes, workers=1) for _ in range(2))
    late.set_epoch(5)
    with early, late:
        together = [flat(batches) for batches in zip(*zip(early, late, strict=True), strict=True)]
    assert together == [list(source.at_epoch(0)), list(source.at_epoch(5))]
    assert together[0] == list(source) != together[1]


def test_outside_a_loader_a_mix_follows_set_epoch():
    source = mix([range(50), range(50, 60)], [2, 1], length=24)[::2]
    wanted = list(source.at_epoch(3))
    assert list(source) != wanted
    source.set_epoch(3)
    assert list(source) == list(pickle.loads(pickle.dumps(source))) == wanted


@pytest.mark.parametrize("size", [10**9, 10**13])
def test_huge_sources_are_split_and_mixed_without_being_listed(size):
    train, _ = split(range(size), [0.9, 0.1])
    source = mix([train, range(-size, 0)], [3, 1])
    loader = Loader(source, batch_size=64)
    loader.load_state_dict({**loader.state_dict(), "epoch": 10**6, "position": len(source) - 64})
    last = flat(loader)
    assert (len({*last}), sum(sample < 0 for sample in last)) == (64, 16)
    assert len(pickle.dumps(source)) < 2000


@pytest.mark.parametrize(
    ("other", "fact"),
    [
        (mix([range(60), range(40)], [1, 1]), "mix weights"),
        (mix([range(60), range(40)], [3, 1], seed=1), "mix seed"),
        (mix([range(40), range(60)], [3, 1]), "mix source lengths"),
        (range(100), "mix weights"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda source: source, lambda source: concat([0], source)])
def test_the_state_of_a_mix_is_refused_for_another(other, fact, wrap):
    state = Loader(wrap(mix([range(60), range(40)], [3, 1])), batch_size=4).state_dict()
    Loader(wrap(mix([range(60), range(40)], [0.75, 0.25])), batch_size=9).load_state_dict(state)
    with pytest.raises(ValueError, match=fact):
        Loader(wrap(other), batch_size=4).load_state_dict(state)


def test_the_state_of_a_split_is_refused_for_another():
    first, second = split(range(20), [0.5, 0.5])
    state = Loader(first, batch_size=4).state_dict()
    for other in second, split(range(20), [0.5, 0.5], seed=1)[0]:
        with pytest.raises(ValueError, match="saved with split"):
            Loader(other, batch_size=4).load_state_dict(state)
    assert Loader(concat([1], [2])[1:], batch_size=4).state_dict()["version"] == 1


def test_classes_labels_and_paths_carry_through(tmp_path):
    first = folder(tmp_path / "a", "cat/1.jpg", "dog/2.jpg")
    second = folder(tmp_path / "b", "cat/3.jpg", "dog/4.jpg")
    source = mix([split(first + second, [0.5, 0.5])[1], first[::-1]], [1, 1])
    assert source.classes == ["cat", "dog"]
    for index, sample in enumerate(source):
        assert (source.path_of(index), source.label_of(index)) == (sample["path"], sample["label"])
    (tmp_path / "b/dog/4.jpg").unlink()
    with pytest.raises(SampleError) as caught:
        list(Loader((first + second)[1:], batch_size=3))
    assert (caught.value.index, caught.value.path) == (2, str(tmp_path / "b/dog/4.jpg"))


def test_a_bad_sample_of_a_mix_is_named_as_in_its_epoch(tmp_path):
    files = folder(tmp_path, *(f"cat/{number}.jpg" for number in range(12)))
    (tmp_path / "cat/7.jpg").unlink()
    loader = Loader(mix([files], [1], length=4), batch_size=4, max_errors=1)
    skipped = [bad.path for _ in range(6) if list(loader) for bad in loader.skipped]
    assert skipped == [str(tmp_path / "cat/7.jpg")] * 2


def test_parts_with_different_classes_are_refused(tmp_path):
    first = folder(tmp_path / "a", "cat/1.jpg", "dog/2.jpg")
    second = folder(tmp_path / "b", "cat/3.jpg", "eel/4.jpg")
    with pytest.raises(ValueError, match=r"sources 0 and 2 .*\['dog', 'eel'\].*collide"):
        mix([first, [0], second[1:]], [1, 1, 1])


class Recording:
    def __init__(self, start):
        self.start, self.calls, self.threads, self.epochs = start, [], set(), []

    def __len__(self):
        return 40

    def __getitems__(self, indices):
        self.calls.append(len(indices))
        self.threads.add(threading.get_ident())
        return [self.start + index for index in indices]

    def set_epoch(self, epoch):
        self.epochs.append(epoch)


def test_a_part_keeps_its_batched_reads_its_one_thread_and_its_epochs():
    part = Recording(100)
    source = mix([split(part, [0.5, 0.5])[0], range(9)], [1, 1], length=40)
    with Loader(source, batch_size=20, workers=4) as loader:
        assert [sum(sample >= 100 for sample in flat(loader)) for _ in range(2)] == [20, 20]
    assert (part.calls, len(part.threads), part.epochs) == ([10] * 4, 1, [0, 1])
    assert not source.thread_safe
    part.thread_safe = True
    assert source.thread_safe


@pytest.mark.parametrize("width", [3, 5000])
def test_combined_columns_are_gathered_without_looking_rows_up(monkeypatch, width):
    x = np.arange(12 * width, dtype=np.int32).reshape(12, width)
    names = [f"row {number}" for number in range(12)]
    first = columns({"x": x[:5], "name": names[:5]})
    second = columns({"name": names[5:], "x": x[5:].astype(">i4")})
    source = mix([split(first + second, [0.5, 0.5])[0], second[::2]], [2, 1], length=9)
    wanted = [[sample["name"] for sample in source.at_epoch(epoch)] for epoch in range(2)]
    monkeypatch.delattr(type(first), "item")
    loader = Loader(source, batch_size=9)
    for epoch_names in wanted:
        [batch] = loader
        assert batch["name"] == epoch_names
        np.testing.assert_array_equal(batch["x"], x[[*map(names.index, epoch_names)]], strict=True)


@pytest.mark.parametrize(
    "as_source", [list, lambda rows: columns({k: [v] for k, v in rows[0].items()})]
)
@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"y": np.zeros(2)}, 'sample 1 differs in structure.*lacks field "x"'),
        ({"x": np.zeros(2, np.float32)}, 'field "x" of sample 1: it is float32'),
    ],
)
def test_parts_whose_samples_differ_are_named(as_source, other, message):
    with pytest.raises(ValueError, match=message):
        list(Loader(concat(as_source([{"x": np.zeros(2)}]), as_source([other])), batch_size=2))


def test_an_edit_of_a_part_reaches_an_epoch_that_began_early():
    part = list(range(40))
    source = mix([part], [1], length=4)
    loader = Loader(source, batch_size=4, overlap_epochs=True, prefetch=1)
    flat(loader), flat(loader)
    part[source.at_epoch(2)[0]] = -1
    assert flat(loader)[0] == -1


def test_a_part_that_changes_its_length_is_reported():
    part = [1, 2]
    loader = Loader(concat(part, [3])[1:], batch_size=2)
    part.append(4)
    with pytest.raises(ValueError, match="had 2 samples when it was combined, and now has 3"):
        list(loader)


class Remote(Composable):
    """Counts a request for each run of neighbours that it is asked to fetch."""

    fetches_ahead = is_fixed = True

    def __init__(self, length):
        self.length, self.requests, self.fetched = length, 0, []

    def __len__(self):
        return self.length

    def fetch_ahead(self, indices):
        self.requests += 1 + np.count_nonzero(np.diff(np.unique(indices)) > 1)
        self.fetched += indices.tolist()
        return indices.tolist()

    def item(self, index):
        return index


@pytest.mark.parametrize(
    ("combine", "count", "most_requests"),
    [
        (lambda a, b: a + b[100:] + range(50), 8900, 8900 / 32 * 1.3),
        (lambda a, b: mix([a, b], [3, 1], length=6400), 6400, 6400 / 32 * 3.3),
    ],
)
def test_blocks_fetch_each_sample_of_the_parts_once_and_in_runs(combine, count, most_requests):
    parts = Remote(5000), Remote(4000)
    source = combine(*parts)
    for rank in range(2):
        loader = Loader(source, batch_size=16, shuffle=Blocks(32, 32), shard=(rank, 2), workers=0)
        loader.set_epoch(1)
        list(loader)
    assert sum(len({*part.fetched}) for part in parts) == count
    assert sum(len(part.fetched) for part in parts) <= 1.1 * count
    assert sum(part.requests for part in parts) <= most_requests


def test_holds_come_back_in_the_order_of_their_indices():
    source = mix([Remote(50), Remote(9)], [1, 1]).at_epoch(2)
    indices = np.array([7, 0, 7, 30, 2])
    assert source.fetch_ahead(indices) == [source[index] for index in indices]


def test_splitting_a_mix_warns():
    with pytest.warns(UserWarning, match="split each source first"):
        split(mix([range(9)], [1])[:8], [0.5, 0.5])


def test_so_do_a_subset_and_buckets_that_were_chosen_for_the_samples_of_one_epoch():
    mixed = concat(mix([range(3)], [1]), range(1))
    with pytest.warns(UserWarning, match="pick from each source first"):
        subset(mixed, [sample > 0 for sample in mixed])
    with pytest.warns(UserWarning, match="can exceed max_tokens"):
        Loader(mixed, batches=buckets(list(mixed), max_tokens=4))


TEN = range(10)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: mix([TEN, TEN], [1, -1]), ValueError, "not negative, but one is -1"),
        (lambda: mix([TEN, TEN], [1, np.nan]), ValueError, "finite"),
        (lambda: mix([TEN, TEN], [0, 0.0]), ValueError, "all zero"),
        (lambda: mix([TEN, TEN], [1]), ValueError, "1 weights for 2 sources"),
        (lambda: mix([TEN, TEN], [99, 1]), ValueError, "source 1 would be empty.*length=100"),
        (lambda: mix([TEN, []], [1, 1]), ValueError, r"source 1 \(a list\) is empty"),
        (lambda: mix([TEN], [1], length=0), ValueError, "length must be at least 1"),
        (lambda: mix([TEN], ["1"]), TypeError, "weights must be numbers"),
        (lambda: mix({"a": TEN}, [1]), TypeError, "a list of sources"),
        (lambda: split(TEN, [0.8, 0.1]), ValueError, "add up to 0.9"),
        (lambda: split(TEN, [80, 20]), ValueError, "add up to 100"),
        (lambda: split(TEN, [1.1, -0.1]), ValueError, "not negative"),
        (lambda: split(TEN, [0.99, 0.01]), ValueError, "part 1 of the split would be empty"),
        (lambda: split(TEN, 0.8), TypeError, "a list of numbers"),
        (lambda: subset(TEN, [0, 10]), IndexError, "index 10 is out of range.*0 to 9"),
        (lambda: subset(TEN, [-1]), IndexError, "index -1 is out of range"),
        (lambda: subset(TEN, range(11)), IndexError, "index 10 is out of range"),
        (lambda: subset(TEN, []), ValueError, "would be empty"),
        (lambda: subset(TEN, [1.5]), TypeError, "must be integers"),
        (lambda: subset(TEN, [True, False]), TypeError, "a mask of 10 bools"),
        (lambda: subset(TEN, {1, 2}), TypeError, "not a set"),
        (lambda: concat(), ValueError, "no sources"),
        (lambda: concat(TEN, iter(TEN)), TypeError, "source 1 .* is a stream"),
        (lambda: concat([columns(np.arange(3))] * 2), TypeError, r"concat\(\*sources\)"),
        (lambda: concat([range(3), range(4)]), TypeError, r"concat\(\*sources\)"),
        (lambda: concat([type("Dataset", (), {})()] * 2), TypeError, r"concat\(\*sources\)"),
        (lambda: concat("photos", TEN), TypeError, "image_folder"),
    ],
)
def test_a_wrong_argument_says_what_to_do(make, error, message):
    with pytest.raises(error, match=message):
        make()
