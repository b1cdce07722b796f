"""Fill a job's folder from a folder of photos."""

from pathlib import Path

from PIL import Image

from dali_adapters.core import image_folder

MOST_COPIES = 1280


def link_photos(photos: Path, folder: Path) -> None:
    source = image_folder(photos)
    for index in range(len(source)):
        path = Path(source.path_of(index)).resolve()
        (folder / f"{index:07}{path.suffix}").symlink_to(path)


def shrink_photos(photos: Path, folder: Path) -> None:
    """Copies like ImageNet's files: 500 x 375, 110 KB, three in four without chroma subsampling."""
    source = image_folder(photos)
    for index in range(min(len(source), MOST_COPIES)):
        with Image.open(source.path_of(index)) as image:
            small = image.convert("RGB").resize((500, 375), Image.Resampling.LANCZOS)
        chroma = "4:2:0" if index % 4 == 3 else "4:4:4"
        small.save(folder / f"{index:07}.jpg", quality=96, subsampling=chroma)
