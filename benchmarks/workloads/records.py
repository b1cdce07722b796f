"""Photos in shards, on the disk and behind a server."""

from dataclasses import replace

from ..shards import SAMPLES, write_shards
from ..workload import Contender, Workload
from .images import IMAGES, OURS, STOCK

_KINDS = ("tar", "TFRecord", "RecordIO")

WORKLOADS = {
    "records": Workload(
        "Training images, 500 x 375, from shards",
        replace(IMAGES, samples=SAMPLES),
        [
            Contender("image_folder", "records.folder", imports=OURS.imports),
            *(Contender(kind, "records.local", {"kind": kind}, OURS.imports) for kind in _KINDS),
            *(
                Contender(f"{kind} over HTTP", "records.remote", {"kind": kind}, OURS.imports)
                for kind in _KINDS
            ),
            *(
                Contender(f"stock DALI, {kind}", "stock_dali.images", {"kind": kind}, STOCK.imports)
                for kind in _KINDS
            ),
            Contender("webdataset", "web_dataset.images"),
        ],
        write_shards,
        ratios=[
            *((f"{kind} over HTTP", kind) for kind in _KINDS),
            *((kind, f"stock DALI, {kind}") for kind in _KINDS),
            ("tar", "webdataset"),
        ],
    )
}
