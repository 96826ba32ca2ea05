"""Image files as people save them, against Pillow's decoding, and the files that are refused."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from capping import Capped
from serving import CHAT, Server
from vision import asking, data_url, logprobs_of, pixels, png, png_chunk

PHOTO = Image.fromarray(pixels(72, 64))  # Qwen takes this size as it is, so every pixel counts.
SEE_THROUGH = Image.fromarray(np.dstack([pixels(72, 64), pixels(72, 64, 1)[..., 0]]))
SECOND_FRAME = {"save_all": True, "append_images": [Image.fromarray(pixels(72, 64, 2))]}


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned(orientation, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[0x0112] = endian, "A camera", orientation
    return exif.tobytes()


def exif_after_the_pixels():
    file = saved(PHOTO, "PNG")
    return file[:-12] + png_chunk(b"eXIf", turned(6)[6:]) + file[-12:]


def interlaced_png_of_16_bits():
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    wide = (np.uint16(PHOTO) * 257).astype(">u2")
    rows = [row for y, x, dy, dx in [*passes, (1, 0, 2, 1)] for row in wide[y::dy, x::dx]]
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = [(b"IHDR", struct.pack(">II5B", 72, 64, 16, 2, 0, 0, 1)), (b"IDAT", data)]
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*x) for x in [*chunks, (b"IEND", b"")])


FILES = {
    "png-alpha": saved(SEE_THROUGH, "PNG"),
    "png-grey-alpha": saved(SEE_THROUGH.convert("LA"), "PNG"),
    "png-one-bit": saved(PHOTO.convert("1"), "PNG"),
    "png-palette": saved(PHOTO.quantize(16), "PNG", transparency=3),
    "png-16-bits": interlaced_png_of_16_bits(),
    "png-animated": saved(PHOTO, "PNG", **SECOND_FRAME),
    "png-late-exif": exif_after_the_pixels(),
    "jpeg-progressive": saved(PHOTO, "JPEG", progressive=True),
    "jpeg-grey": saved(PHOTO.convert("L"), "JPEG"),
    "jpeg-cmyk": saved(Image.frombytes("CMYK", (72, 64), SEE_THROUGH.tobytes()), "JPEG"),
    "jpeg-big-endian": saved(PHOTO, "JPEG", exif=turned(8, ">")),
    "jpeg-xmp": saved(PHOTO, "JPEG", exif=turned(6), xmp=b"<x:xmpmeta/>"),
    "jpeg-trailer": saved(PHOTO, "JPEG") + b"a phone's video",
    "jpeg-bad-exif": saved(PHOTO, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\xff"),
    **{f"jpeg-turned-{n}": saved(PHOTO, "JPEG", exif=turned(n)) for n in range(1, 10)},
    "webp-lossy-turned": saved(PHOTO, "WEBP", exif=turned(6)),
    "webp-alpha": saved(SEE_THROUGH, "WEBP", lossless=True),
    "webp-animated": saved(PHOTO, "WEBP", **SECOND_FRAME),
    "gif-interlaced": saved(PHOTO.quantize(16), "GIF", transparency=3, interlace=True),
    "gif-animated": saved(PHOTO, "GIF", interlace=False, **SECOND_FRAME),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_answer_of_its_pixels(seeing, name):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
    clean = png(np.asarray(flat.convert("RGB")))
    assert logprobs_of(seeing, asking(FILES[name])) == logprobs_of(seeing, asking(clean))


def test_one_pixel_changes_the_answer(seeing):
    changed = np.array(PHOTO)
    changed[40, 40, 1] ^= 1
    first, second = (logprobs_of(seeing, asking(png(x))) for x in (np.array(PHOTO), changed))
    assert first != second


@pytest.mark.parametrize("size", [(1, 1), (32768, 1), (1, 32768)])
def test_any_shape_stays_within_the_limit_of_tokens(seeing, size):
    reply = seeing(CHAT, {"messages": asking(png(pixels(*size))), "max_tokens": 1})
    assert 64 < reply.json["usage"]["prompt_tokens"] < 1024 + 30


def half(file):
    return file[: len(file) // 2]


def with_many_scans():
    file = FILES["jpeg-progressive"]
    first = file.index(b"\xff\xda")
    scan = file[first : file.index(b"\xff\xc4", first)]
    return file[:first] + scan * 101 + file[first:]


BAD_FILES = {
    "empty": (b"", "it is empty"),
    "text": (b"hello there", "format is unknown"),
    "heic": (b"\0\0\0\x18ftypheic", "format is HEIC"),
    "svg": (b"<svg xmlns='a'/>", "format is SVG"),
    "bmp": (saved(PHOTO, "BMP"), "format is BMP"),
    "cut-png": (half(FILES["png-alpha"]), "incomplete PNG"),
    "cut-jpeg": (half(FILES["jpeg-turned-1"]), "incomplete JPEG"),
    "cut-exif": (FILES["jpeg-turned-6"][:40], "incomplete JPEG"),
    "png-checksum": (FILES["png-alpha"][:-16] + bytes(4) + FILES["png-alpha"][-12:], "CRC error"),
    "cut-progressive": (half(FILES["jpeg-progressive"]), "incomplete JPEG"),
    "cut-webp": (half(FILES["webp-alpha"]), "incomplete WebP"),
    "cut-gif": (half(FILES["gif-interlaced"]), "incomplete GIF"),
    "scans": (with_many_scans(), "over 100 scans"),
    "huge-png": (png(pixels(8, 8), (2**31 - 1, 2**31 - 1)), "2147483647 x 2147483647 pixels"),
    "large-png": (png(pixels(8, 8), (8193, 8192)), "8193 x 8192 pixels"),
    "huge-gif": (b"GIF89a\xff\xff\xff\xff" + FILES["gif-animated"][10:], "65535 x 65535 pixels"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_before_any_stream_starts(seeing, name):
    file, says = BAD_FILES[name]
    messages = asking(FILES["png-alpha"], file)
    message = seeing(CHAT, {"messages": messages, "stream": True}).error(400)["message"]
    assert message.startswith("image 2 of the last user message: ") and says in message


def with_surplus(file):
    """After the pixels, its stream goes on with 8 GiB of zeros."""
    start, end = file.index(b"IDAT") - 4, file.rindex(b"IEND") - 4
    packer = zlib.compressobj(9)
    rows, zeros = (
        packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH)
        for data in (zlib.decompress(file[start + 8 : end - 4]), bytes(1 << 20))
    )
    return file[:start] + png_chunk(b"IDAT", rows + zeros * 8192) + file[end:]


def padded(file, at, unit):
    return file[:at] + unit * (4_000_000 // len(unit)) + file[at:]


def with_riff_chunks(file):
    longer = padded(file, len(file), b"none" + bytes(4))
    return b"RIFF" + struct.pack("<I", len(longer) - 8) + longer[8:]


PADDED = [
    ("jpeg-turned-6", lambda file: padded(file, 2, b"\xff\xe1\0\2")),
    ("png-16-bits", with_surplus),
    ("png-late-exif", lambda file: padded(file, 33, png_chunk(b"IDAT", b""))),
    ("png-grey-alpha", with_surplus),
    ("gif-animated", lambda file: padded(file, 13 + 3 * 256, b"!\xfe\0")),
    ("webp-lossy-turned", with_riff_chunks),
]


def test_what_surrounds_the_pixels_costs_only_its_size(zinc, vision_model, tmp_path):
    """The libraries would take hours to list a million segments, and long to inflate a surplus."""
    capped = Capped(zinc.path, zinc.env, mib=1024, seconds=10)
    flags = [vision_model("qwen35"), "-o", "scheduler.prefix_cache=0"]
    with contextlib.closing(Server(capped, tmp_path / "log", *flags)) as server:
        for name, pad in PADDED:
            want = logprobs_of(server, asking(FILES[name]))
            assert logprobs_of(server, asking(pad(FILES[name]))) == want, name


def test_damaged_files_never_stop_the_server(seeing):
    rng = np.random.default_rng(1)
    statuses = set()
    for file in [*FILES.values()] * 8:
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[rng.integers(4, rng.choice([60, len(file)]), 3)] = rng.integers(0, 256, 3)
        url = {"url": data_url(damaged.tobytes()), "detail": "low"}
        messages = [{"role": "user", "content": [{"type": "image_url", "image_url": url}]}]
        statuses.add(seeing("/tokenize", {"messages": messages}).status)
    assert statuses == {200, 400}


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ([png(pixels(2, 2))] * 257, "over 256 images"),
        ([png(pixels(8, 8), (8192, 8192))] * 17, "pixels in all"),
    ],
    ids=["images", "pixels"],
)
def test_a_request_has_limits(seeing, files, says):
    assert says in seeing(CHAT, {"messages": asking(*files)}).error(400)["message"]
