"""The "nodali" tox environment runs this, and the loader's tests, where DALI is really missing."""

PROGRAM = """
    import sys
    sys.modules["nvidia"] = None

    import numpy as np
    import dali_adapters.core as core

    print([batch.tolist() for batch in core.Loader(range(3), batch_size=2)])
    assert core.vision.decode(np.zeros((9, 9), np.uint8), 4).shape == (4, 4, 3)
    for attempt in (
        lambda: core.Loader(range(3), batch_size=2, graph=lambda sample: sample),
        lambda: core.vision.erase(None),
        lambda: core.Pipeline,
        lambda: core.eager.resize,
    ):
        try:
            attempt()
        except ImportError as error:
            print(error)
"""


def test_a_loader_works_and_what_needs_dali_says_so(run_script):
    result = run_script(PROGRAM)
    batches, *errors = result.stdout.splitlines()
    assert batches == "[[0, 1], [2]]", result.stderr
    assert [error.partition(" needs NVIDIA DALI")[0] for error in errors] == [
        "`graph`",
        "vision.erase",
        "dali_adapters.core.Pipeline",
        "eager",
    ]
    assert all("pip install nvidia-dali-cuda120" in error for error in errors)
