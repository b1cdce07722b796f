"""Which JPEG files go straight to a decoder, by the compiled check and by its twin."""

import io
import sysconfig

import pytest
from PIL import Image

from dali_adapters.core._images import headers
from dali_adapters.core._images.headers import jpeg_headers

NONE = [0, 0, 0]


@pytest.fixture(params=["C", "Python"])
def either(request, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(headers, "library", lambda source, **_: None)
    elif sysconfig.get_platform() == "linux-x86_64":
        assert headers.library(headers._SOURCE), "install the core again"


def jpeg(mode="RGB", orientation=None, endian="<", **options):
    if orientation is not None:
        exif = Image.Exif()
        exif.endian, exif[0x010F], exif[0x0112] = endian, "maker", orientation
        options["exif"] = exif.tobytes()
    file = io.BytesIO()
    Image.new(mode, (24, 300)).save(file, "JPEG", **options)
    return file.getvalue()


def with_metadata(data, body, marker=b"\xff\xe1"):
    return data[:2] + marker + (len(body) + 2).to_bytes(2, "big") + body + data[2:]


def with_adobe(data, transform):
    return with_metadata(data, b"Adobe\0d\0\0\0\0%c" % transform, b"\xff\xee")


def test_an_ordinary_jpeg_gives_its_size_and_orientation(either):
    plain = [jpeg(), jpeg("L"), jpeg(progressive=True), jpeg() + b"\xd9 a trailer"]
    plain += [jpeg(subsampling=0), with_adobe(jpeg(), 1), with_adobe(jpeg("L"), 0)]
    assert jpeg_headers(plain).tolist() == [[24, 300, 1]] * len(plain)
    turned = [jpeg(orientation=n, endian=endian) for endian in "<>" for n in range(1, 9)]
    assert jpeg_headers(turned).tolist() == [[24, 300, n] for n in range(1, 9)] * 2
    assert jpeg_headers([]).shape == (0, 3)


def test_all_else_is_left_to_pillow(either):
    xmp = b"http://ns.adobe.com/xap/1.0/\0"
    others = [
        *(None, "text", bytearray(jpeg()), b"\x89PNG\r\n\x1a\n", jpeg("CMYK"), jpeg(orientation=9)),
        with_adobe(jpeg(), 0),
        jpeg().replace(b"\xff\xc4", b"\xff\x01", 1),
        jpeg(orientation=6).replace(b"\x0f\x01\2\0\6\0", b"\x0f\x01\2\0\6\1"),
        jpeg().replace(b"\x03\x01\x22\x00\x02", b"\x03R\x22\x00G"),
        jpeg().replace(b"\x03\x01\x22\x00\x02", b"\x03\x01\x31\x00\x02"),
        with_metadata(jpeg(), xmp + b'tiff:Orientation="6"'),
        with_metadata(jpeg(), xmp + b"<tiff:Orientation>3<"),
        with_metadata(jpeg(), b"Exif\0\0II*\0\xff\xff\xff\xff"),
        with_metadata(jpeg(orientation=6), b"Exif\0\0II*\0\x08\0\0\0\0\0"),
    ]
    assert jpeg_headers(others).tolist() == [NONE] * len(others)
    assert jpeg_headers([with_metadata(jpeg(), xmp + b'tiff:Orientation="1"')]).any()


def test_no_truncated_file_passes_for_whole_even_with_a_thumbnail(either):
    data = with_metadata(jpeg(orientation=6), jpeg())
    assert not jpeg_headers([data[:size] for size in range(len(data))]).any()


def test_the_twins_agree_on_damaged_headers():
    data = with_metadata(with_adobe(jpeg(orientation=6), 1), b'tiff:Orientation="1"')
    values = [*b"\0\1\2\3\4\x08\x0c6>\xc0\xc3\xd9\xda\xe1\xff"]
    files = [data[:at] + bytes([v]) + data[at + 1 :] for at in range(len(data)) for v in values]
    assert jpeg_headers(files).tolist() == [list(headers._header(file)) for file in files]
