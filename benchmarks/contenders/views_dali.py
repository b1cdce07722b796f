"""Stock DALI on the recipes beyond classification. It decodes no more of a JPEG than it must."""

from typing import Any

from nvidia.dali import Pipeline, fn, math, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from ..annotations import CROPS, DENSE_SIZE, coco_file, mask_of
from ..job import AREA, CENTRE, MEAN, SIZE, STD, Epoch, Job


def bicubic(job: Job) -> Epoch:
    with _pipeline(job) as pipeline:
        encoded, label = _read(job.files(), name="reader")
        image = fn.resize(
            fn.decoders.image(encoded), resize_shorter=SIZE / CENTRE, interp_type=types.INTERP_CUBIC
        )
        return _epoch(pipeline, _normalised(image, crop=(SIZE, SIZE)), label)


def detection(job: Job) -> Epoch:
    """Its boxes are clipped and padded. Those that fall outside are not dropped."""
    with _pipeline(job) as pipeline:
        encoded, boxes, labels = fn.readers.coco(
            file_root=job.folder,
            annotations_file=str(coco_file(job)),
            ltrb=True,
            random_shuffle=True,
            name="reader",
        )
        image, corner, extent, mirror = _random_view(encoded)
        origin, size = (fn.stack(p[1], p[0], p[1], p[0]) for p in (corner, extent))
        shares = math.clamp((boxes - origin) / size, 0.0, 1.0)
        boxes = fn.bb_flip(shares, ltrb=True, horizontal=mirror) * DENSE_SIZE
        return _epoch(pipeline, image, fn.pad(boxes), fn.pad(labels))


def segmentation(job: Job) -> Epoch:
    """Its decoder cannot keep a palette's indices, so its masks hold the palette's grays."""
    with _pipeline(job) as pipeline:
        encoded, _ = _read(job.files(), random_shuffle=True, name="reader")
        masks, _ = _read([str(mask_of(file)) for file in job.files()], random_shuffle=True)
        image, corner, extent, mirror = _random_view(encoded)
        mask = fn.decoders.image_slice(masks, corner, extent, axes=[0, 1], output_type=types.GRAY)
        mask = fn.resize(mask, size=DENSE_SIZE, interp_type=types.INTERP_NN, antialias=False)
        return _epoch(pipeline, image, fn.flip(mask, horizontal=mirror))


def multi_crop(job: Job) -> Epoch:
    with _pipeline(job) as pipeline:
        encoded, label = _read(job.files(), random_shuffle=True, name="reader")
        image = fn.decoders.image(encoded)
        crops = [fn.random_resized_crop(image, size=size, random_area=area) for size, area in CROPS]
        views = [_normalised(crop, mirror=fn.random.coin_flip()) for crop in crops]
        return _epoch(pipeline, *views, label)


def _pipeline(job: Job) -> Pipeline:
    return Pipeline(job.batch_size, job.cpus, device_id=None, seed=1)


def _read(files: list[str], **options: Any) -> Any:
    return fn.readers.file(files=files, seed=1, **options)


def _random_view(encoded: Any) -> tuple[Any, Any, Any, Any]:
    shape, mirror = fn.peek_image_shape(encoded), fn.random.coin_flip()
    corner, extent = fn.random_crop_generator(shape, random_area=AREA, num_attempts=100)
    crop = fn.decoders.image_slice(encoded, corner, extent, axes=[0, 1])
    return _normalised(fn.resize(crop, size=DENSE_SIZE), mirror=mirror), corner, extent, mirror


def _normalised(image: Any, **options: Any) -> Any:
    constants = {"mean": (MEAN * 255).tolist(), "std": (STD * 255).tolist()}
    return fn.crop_mirror_normalize(image, output_layout="CHW", **constants, **options)


def _epoch(pipeline: Pipeline, *outputs: Any) -> Epoch:
    pipeline.set_outputs(*outputs)
    names = [str(number) for number in range(len(outputs))]
    iterator = DALIGenericIterator(pipeline, names, auto_reset=True, reader_name="reader")
    return lambda: (batch["0"] for [batch] in iterator)
