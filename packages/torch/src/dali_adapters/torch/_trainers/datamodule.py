"""Loaders as a `LightningDataModule`. The only module that imports Lightning."""

from functools import partial
from typing import Any

from lightning.pytorch import LightningDataModule


class DataModule(LightningDataModule):
    """The loaders of a Lightning run. A stage that is given none is left out, as if undefined.

    Each argument is a loader, a list or dict of loaders, or a function that returns one of these
    when the stage asks for it.
    """

    def __init__(
        self, train: Any = None, val: Any = None, test: Any = None, predict: Any = None
    ) -> None:
        super().__init__()
        for stage, given in {"train": train, "val": val, "test": test, "predict": predict}.items():
            # Lightning runs a stage whenever its method is overridden, so the class has none.
            if given is not None:
                setattr(self, f"{stage}_dataloader", partial(_loaders, given))


def _loaders(given: Any) -> Any:
    return given() if callable(given) else given
