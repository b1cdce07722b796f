"""Distil a torch teacher into a JAX student, both fed by one loader.

The teacher learns from the labels. The student sees the same augmented images, and learns from
nothing but the teacher's answers.
"""

import argparse

import torch
import train_jax
from photos import augment, centre, open_photos
from train_torch import Net

from dali_adapters.core import convert
from dali_adapters.jax import Loader as JaxLoader
from dali_adapters.torch import Loader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with (
        open_photos(arguments.folder) as (training, validation, classes),
        Loader(training, graph=augment, batch_size=32, shuffle=True) as loader,
        JaxLoader(
            validation, graph=centre, batch_size=64, last_batch="pad", with_info=True
        ) as exam,
    ):
        teacher = Net(classes).to("cuda" if torch.cuda.is_available() else "cpu")
        optimizer = torch.optim.AdamW(teacher.parameters(), lr=3e-3)
        student = train_jax.initial_state(classes)
        for epoch in range(1, arguments.epochs + 1):
            for batch in loader:
                logits = teacher(batch["image"])
                optimizer.zero_grad()
                torch.autograd.backward(torch.nn.functional.cross_entropy(logits, batch["label"]))
                optimizer.step()

                # Nothing writes to the images any more, so JAX can share them.
                images = convert(batch["image"], "jax", copy=False)
                student, _ = train_jax.step(student, images, convert(logits.softmax(1), "jax"))
            score = train_jax.accuracy(student.weights, exam)
            print(f"epoch {epoch}: the student's accuracy {score:.1%}")


if __name__ == "__main__":
    main()
