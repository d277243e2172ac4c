"""Generated pictures, as data URLs."""

import base64
import io
import math

import numpy as np
from PIL import Image, ImageDraw

Size = tuple[int, int]  # width and height
_PATCH = 16  # pixels of one colour. The file is then about as large as a photograph's
# The distances of its corners from the centre, and the angle of the first from the top.
_OUTLINES = {
    "circle": ((0.85,) * 180, 0.0),
    "square": ((1.0,) * 4, math.pi / 4),
    "triangle": ((1.0,) * 3, 0.0),
    "star": ((1.0, 0.38) * 5, 0.0),
}


def noise_image(size: Size, random: np.random.Generator) -> str:
    """One that no cache can hold yet."""
    columns, rows = (max(2, side // _PATCH) for side in size)
    patches = Image.frombytes("RGB", (columns, rows), random.bytes(3 * columns * rows))
    return _data_url(patches.resize(size, Image.Resampling.NEAREST), "jpeg")


def shape_image(size: Size, shape: str, colour: str, mark: bytes = b"") -> str:
    """One large shape on white. A `mark` tints a few pixels, so that a cache takes it for another picture."""
    image, (reaches, turn) = Image.new("RGB", size, "white"), _OUTLINES[shape]
    corners = []
    for number, reach in enumerate(reaches):
        angle, radius = turn + math.tau * number / len(reaches), 0.43 * reach * min(size)
        corners.append((size[0] / 2 + radius * math.sin(angle), size[1] / 2 - radius * math.cos(angle)))
    ImageDraw.Draw(image).polygon(corners, colour)
    for column, byte in enumerate(mark):
        image.putpixel((column, 0), (255 - byte // 16, 255 - byte % 16, 255))
    return _data_url(image, "png")


def _data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
