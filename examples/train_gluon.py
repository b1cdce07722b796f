"""Train and validate a small Gluon CNN on a folder of photos, with a sub-folder for each class."""

import argparse
import time
from typing import Any

from dali_adapters.mxnet import Loader  # First, as MXNet cannot be imported by itself.

# isort: split
import mxnet as mx
from mxnet import autograd, gluon
from photos import augment, centre, open_photos
from tqdm import tqdm


def make_net(classes: int) -> Any:
    """Takes images as the shared graphs give them, with the channels last."""
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.HybridLambda(lambda ops, images: ops.transpose(images, (0, 3, 1, 2))))
    for channels in (16, 32, 64):
        net.add(gluon.nn.Conv2D(channels, 3, strides=2, padding=1, activation="relu"))
    net.add(gluon.nn.GlobalMaxPool2D(), gluon.nn.Dense(classes))
    net.initialize(mx.init.Xavier(), mx.gpu() if mx.context.num_gpus() else mx.cpu())
    net.hybridize()
    return net


def train(net: Any, trainer: Any, loader: Loader, title: str) -> float:
    """Train for one epoch, and give the images per second."""
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
    images, began = 0, time.perf_counter()
    for batch in (progress := tqdm(loader, desc=title, leave=False)):
        with autograd.record():
            losses = cross_entropy(net(batch["image"]), batch["label"])
        losses.backward()
        trainer.step(len(losses))
        images += len(losses)
        progress.set_postfix(loss=f"{losses.mean().asscalar():.3f}", refresh=False)
    return images / (time.perf_counter() - began)


def accuracy(net: Any, loader: Loader) -> float:
    """The share of samples whose label the net gets right."""
    metric = mx.metric.Accuracy()
    for batch in loader:
        metric.update([batch["label"]], [net(batch["image"])])
    return float(metric.get()[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="by default, pictures of shapes are drawn")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()

    mx.random.seed(0)
    with open_photos(arguments.folder) as (training, validation, classes):
        net = make_net(classes)
        trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 3e-3})
        with (
            Loader(training, graph=augment, batch_size=32, shuffle=True) as train_loader,
            Loader(validation, graph=centre, batch_size=64) as validation_loader,
        ):
            for epoch in range(1, arguments.epochs + 1):
                speed = train(net, trainer, train_loader, f"epoch {epoch}")
                score = accuracy(net, validation_loader)
                print(f"epoch {epoch}: accuracy {score:.1%}, {speed:,.0f} images per second")


if __name__ == "__main__":
    main()
