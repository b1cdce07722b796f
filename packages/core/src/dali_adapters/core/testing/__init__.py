"""The conformance suite that every adapter passes. Needs pytest."""

import pytest

# So that a failed check shows its values, as it would in a test file.
pytest.register_assert_rewrite(f"{__name__}._suite")

from ._suite import AdapterSuite  # noqa: E402

__all__ = ["AdapterSuite"]
