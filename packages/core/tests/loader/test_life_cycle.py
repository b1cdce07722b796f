import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from dali_adapters.core import Loader


def resources():
    gc.collect()
    process = psutil.Process()
    return {
        "threads": threading.active_count(),
        "descriptors": process.num_fds(),
        "children": process.children(),
    }


def by_break(make):
    loader = make()
    for _ in loader:
        break
    return loader


def by_close(make):
    loader = make()
    list(loader), list(loader)
    batches = iter(loader)
    next(batches)
    loader.close()
    return loader, batches


def by_interrupt(make):
    loader = make()
    with pytest.raises(KeyboardInterrupt):
        for _ in loader:
            raise KeyboardInterrupt
    return loader


def by_forgetting(make):
    loader = make()
    list(loader), list(loader)


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("end", [by_break, by_close, by_interrupt, by_forgetting])
def test_nothing_is_left_behind_or_printed(end, processes, capfd):
    before = resources()
    kept = end(
        lambda: Loader(range(40), read=np.ones, batch_size=4, workers=2, processes=processes)
    )
    assert resources() == before, kept
    assert capfd.readouterr() == ("", "")


def test_a_loader_that_its_own_read_refers_to_is_collected():
    class Module:
        def __init__(self):
            self.loader = Loader(range(8), read=self.read, batch_size=4, workers=1)

        def read(self, item):
            return item

    before = resources()
    module = Module()
    list(module.loader), list(module.loader)
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("dali")]
    del module
    for _ in range(200):  # The batches that were started early hold it until they are done.
        gc.collect()
        threads[0].join(0.05)
        if resources() == before:
            break
    assert resources() == before


def test_an_iterator_of_a_closed_loader_raises_and_a_new_one_works():
    with Loader(range(40), batch_size=4) as loader:
        batches = iter(loader)
        next(batches)
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)
    assert len(list(loader)) == 10


def test_threads_that_share_a_loader_each_get_a_whole_epoch():
    loader = Loader(range(200), batch_size=4, shuffle=True)
    with ThreadPoolExecutor(4) as pool:
        epochs = list(pool.map(lambda _: np.concatenate(list(loader)), range(12)))
    assert all(sorted(epoch.tolist()) == list(range(200)) for epoch in epochs)


@pytest.mark.parametrize("processes", [False, True])
def test_ctrl_c_and_exit_do_not_wait_for_a_stuck_read(run_script, processes):
    result = run_script(f"""
        import os, signal, time
        from dali_adapters.core import Loader
        from dali_adapters.core._loader import engine

        engine._JOIN_SECONDS = 0.1
        signal.signal(signal.SIGINT, signal.default_int_handler)
        parent = os.getpid()

        def read(item):
            if item == 4:
                time.sleep(0.2)
                os.kill(parent, signal.SIGINT)
                time.sleep(3600)
            return item

        running = iter(Loader(range(100), batch_size=2))
        next(running)
        try:
            list(Loader(range(8), read=read, batch_size=2, workers=1, processes={processes}))
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "interrupted\n", "")


def test_a_forked_child_can_start_an_epoch_but_not_continue_one(run_script):
    result = run_script("""
        import os, sys, warnings
        from dali_adapters.core import Loader

        warnings.simplefilter("ignore", DeprecationWarning)
        loader = Loader(range(40), batch_size=4)
        batches = iter(loader)
        next(batches)
        list(loader), list(loader)
        if os.fork() == 0:
            print(len(list(loader)))
            try:
                next(batches)
            except RuntimeError as error:
                print(error)
            sys.exit()
        print(os.wait()[1], len(list(batches)))
    """)
    message = "this iterator was made before a fork; make a new one with iter()"
    assert (result.stdout, result.stderr) == (f"10\n{message}\n0 9\n", "")


def test_ctrl_c_at_any_point_of_an_epochs_start_is_a_keyboard_interrupt(no_garbage_collector):
    def interrupted_at(target):
        calls = itertools.count()

        def interrupt(frame, event, _):
            # Python handles a signal where a function begins, and where a built-in one returns.
            ours = frame.f_code.co_filename.endswith(("engine.py", "epochs.py", "_threads.py"))
            if ours and event in ("call", "c_return") and next(calls) == target:
                raise KeyboardInterrupt

        with Loader(range(8), read=abs, batch_size=4, workers=1, prefetch=1) as loader:
            batches = iter(loader)
            sys.setprofile(interrupt)
            try:
                next(batches)
            except KeyboardInterrupt:
                assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
                return True
            finally:
                sys.setprofile(None)
        return False

    assert sum(itertools.takewhile(bool, map(interrupted_at, itertools.count()))) > 50


def test_a_loader_holds_back_only_a_few_files_and_none_once_it_is_closed():
    files = [bytes([n]) * 70_000 for n in range(64)]

    def held():
        return sum(sys.getrefcount(files[n]) > 2 for n in range(len(files)))

    with Loader(range(64), read=files.__getitem__, batch_size=8, workers=0) as loader:
        assert sum(map(len, loader)) == 64
        assert 1 <= held() <= 8
    assert held() == 0
