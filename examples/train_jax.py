"""Train and validate a small JAX CNN on a folder of photos, with a sub-folder for each class."""

import argparse
import time
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from photos import augment, centre, open_photos
from tqdm import tqdm

from dali_adapters.jax import Loader


class State(NamedTuple):
    """The weights, and what Adam keeps for them."""

    weights: Any
    mean: Any
    square: Any
    steps: Any


def initial_state(classes: int) -> State:
    """A kernel and a bias for each of three convolutions and a linear head."""
    rng = np.random.default_rng(0)
    shapes = [(3, 3, 3, 16), (3, 3, 16, 32), (3, 3, 32, 64), (64, classes)]
    weights = [
        (rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape), np.zeros(shape[-1])) for shape in shapes
    ]
    mean, square = (jax.tree.map(np.zeros_like, weights) for _ in range(2))
    return State(weights, mean, square, np.int32(0))


def predict(weights: Any, images: jax.Array) -> jax.Array:
    """The logits of images as the shared graphs give them, with the channels last."""
    *convolutions, (matrix, offset) = weights
    layouts = ("NHWC", "HWIO", "NHWC")
    for kernel, bias in convolutions:
        images = jax.lax.conv_general_dilated(
            images, kernel, (2, 2), "SAME", dimension_numbers=layouts
        )
        images = jax.nn.relu(images + bias)
    return jnp.add(images.max((1, 2)) @ matrix, offset)


@partial(jax.jit, donate_argnums=0)
def step(state: State, images: jax.Array, targets: jax.Array) -> tuple[State, jax.Array]:
    """One Adam step towards `targets`: labels, or a probability for each class."""

    def loss_of(weights: Any) -> jax.Array:
        logits = predict(weights, images)
        wanted = jax.nn.one_hot(targets, logits.shape[1]) if targets.ndim == 1 else targets
        return -jnp.sum(wanted * jax.nn.log_softmax(logits), 1).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.weights)
    steps = state.steps + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradients)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g**2, state.square, gradients)
    rate = 3e-3 * jnp.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
    weights = jax.tree.map(
        lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), state.weights, mean, square
    )
    return State(weights, mean, square, steps), loss


@jax.jit
def count_right(weights: Any, batch: Any, mask: jax.Array) -> jax.Array:
    """How many real rows the model gets right, and how many there are."""
    right = predict(weights, batch["image"]).argmax(1) == batch["label"]
    return jnp.stack([right & mask, mask]).sum(1)


def accuracy(weights: Any, loader: Loader) -> float:
    """The share of samples whose label the model gets right. The loader is `with_info`."""
    right, total = np.sum([count_right(weights, batch, info.mask) for batch, info in loader], 0)
    return float(right / total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()

    mesh = Mesh(np.array(jax.devices()), ("data",))
    rows = NamedSharding(mesh, PartitionSpec("data"))  # type: ignore[no-untyped-call]
    everywhere = NamedSharding(mesh, PartitionSpec())  # type: ignore[no-untyped-call]
    # "drop" and "pad" give every batch one shape, so each jitted function compiles once.
    loader = partial(Loader, batch_size=32, sharding=rows)
    with (
        open_photos(arguments.folder) as (training, validation, classes),
        loader(training, graph=augment, shuffle=True, last_batch="drop") as train_loader,
        loader(validation, graph=centre, last_batch="pad", with_info=True) as validation_loader,
    ):
        state = jax.device_put(initial_state(classes), everywhere)
        for epoch in range(1, arguments.epochs + 1):
            images, began = 0, time.perf_counter()
            for batch in (progress := tqdm(train_loader, desc=f"epoch {epoch}", leave=False)):
                state, loss = step(state, batch["image"], batch["label"])
                images += len(batch["label"])
                progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
            speed = images / (time.perf_counter() - began)
            score = accuracy(state.weights, validation_loader)
            print(f"epoch {epoch}: accuracy {score:.1%}, {speed:,.0f} images per second")


if __name__ == "__main__":
    main()
