import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MAKER = runpy.run_path(HERE / "make_combined_states.py")
STORED = {case["name"]: case for case in json.loads((HERE / "combined_states.json").read_text())}


@pytest.mark.parametrize("name", MAKER["CASES"])
def test_a_stored_state_is_followed_by_the_stored_samples(name):
    assert MAKER["following"](name, STORED[name]["state"]) == STORED[name]["following"]


@pytest.mark.parametrize("name", MAKER["CASES"])
def test_the_state_is_still_written_as_it_was(name):
    assert MAKER["saved"](name) == STORED[name]["state"]
    assert STORED[name]["state"]["version"] == 2
