"""Train and validate a small CNN with Keras, on a folder with a sub-folder for each class."""

import argparse
from typing import Any

import keras
from photos import SIZE, augment, centre, open_photos

from dali_adapters.tf import BackupAndRestore, Loader


def make_model(classes: int) -> keras.Model:
    """Takes images as the shared graphs give them, with the channels last."""
    layers = [keras.Input((SIZE, SIZE, 3))]
    for filters in (16, 32, 64):
        convolution = keras.layers.Conv2D(filters, 3, strides=2, padding="same")
        layers += [convolution, keras.layers.GroupNormalization(4), keras.layers.ReLU()]
    model = keras.Sequential(
        [*layers, keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(classes)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(3e-3), loss, metrics=["accuracy"])
    return model


def as_pair(batch: dict[str, Any]) -> tuple[Any, Any]:
    """Keras takes inputs and targets."""
    return batch["image"], batch["label"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--backup", help="a folder from which an interrupted run continues")
    arguments = parser.parse_args()

    keras.utils.set_random_seed(0)
    with (
        open_photos(arguments.folder) as (training, validation, classes),
        Loader(training, graph=augment, batch_size=32, shuffle=True) as train_loader,
        Loader(validation, graph=centre, batch_size=64) as validation_loader,
    ):
        model = make_model(classes)
        validation_data = validation_loader.dataset().map(as_pair)
        backups = [BackupAndRestore(train_loader, arguments.backup, 20)] if arguments.backup else []
        model.fit(
            train_loader.dataset().map(as_pair),
            validation_data=validation_data,
            epochs=arguments.epochs,
            callbacks=backups,
            shuffle=False,  # The loader shuffles.
        )
        scores = model.evaluate(validation_data, verbose=0, return_dict=True)
        print(f"accuracy {scores['accuracy']:.1%}")


if __name__ == "__main__":
    main()
