"""Train with the Hugging Face Trainer. Run again, it goes on from its latest checkpoint."""

import argparse
import tempfile
from typing import Any

import torch
import transformers
from photos import augment, centre, open_photos
from torch.utils.data import DataLoader
from transformers.trainer_utils import get_last_checkpoint

from dali_adapters.torch import Loader


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Takes a `Loader` as `train_dataset` and as `eval_dataset`."""

    def get_train_dataloader(self) -> DataLoader[Any]:
        loader: Loader = self.train_dataset
        return loader.dataloader(even_batches=False)

    def get_eval_dataloader(self, eval_dataset: Loader | None = None) -> DataLoader[Any]:
        loader: Loader = eval_dataset or self.eval_dataset
        return loader.dataloader(even_batches=True)


def as_inputs(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A batch as the model's arguments."""
    return {"pixel_values": batch["image"].permute(0, 3, 1, 2), "labels": batch["label"]}


def accuracy(result: Any) -> dict[str, float]:
    return {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--checkpoints", help="a folder to save to and continue from")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch, open_photos(arguments.folder) as photos:
        training, validation, classes = photos
        small = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1]}
        config = transformers.ResNetConfig(layer_type="basic", num_labels=classes, **small)
        settings = transformers.TrainingArguments(
            arguments.checkpoints or scratch,
            num_train_epochs=arguments.epochs,
            learning_rate=5e-3,
            save_steps=30,
            disable_tqdm=True,
            report_to="none",
        )
        trainer = Trainer(
            transformers.ResNetForImageClassification(config),
            settings,
            train_dataset=Loader(
                training, graph=augment, after=as_inputs, batch_size=32, shuffle=True
            ),
            eval_dataset=Loader(validation, graph=centre, after=as_inputs, batch_size=64),
            compute_metrics=accuracy,
        )
        trainer.train(get_last_checkpoint(settings.output_dir))
        metrics = trainer.evaluate()
    if trainer.is_world_process_zero():
        print(f"step {trainer.state.global_step}: accuracy {metrics['eval_accuracy']:.1%}")


if __name__ == "__main__":
    main()
