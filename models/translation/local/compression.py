"""Store fitted tables in a quarter of their size. They are rounded, far below their sampling error, and deflated."""

import io
from itertools import pairwise

import numpy as np
from isal import isal_zlib

from pipeline.datasets.io.deflating import deflated
from pipeline.models.translation.local.quantity import Channel

MANTISSA = 23  # bits of a 32-bit float
# For each table, the bits that are kept of a number, and the size below which its steps become no finer.
PRECISION = {
    "deviation": (12, 0),
    "spread": (12, 0),
    "share_low": (16, 1),
    "share_high": (16, 1),
    "trend": (10, 0),
    "shape": (11, 2),
}
SHAPE_OF_AN_AMOUNT = 11, 0  # drizzle is a thousandth of the mean, and needs digits of its own


def compressed(table: np.ndarray, name: str, quantity: Channel) -> np.ndarray:
    """The table as bytes. What is deflated is the change of each number from one node or year to the next."""
    is_of_amount = (name, quantity.kind) == ("shape", "amount")
    bits, floor = SHAPE_OF_AN_AMOUNT if is_of_amount else PRECISION.get(name, (MANTISSA, 0))
    dropped, offset = MANTISSA - bits, np.float32(floor)
    sizes = ((np.abs(table, dtype="f4") + offset).view("i4") - offset.view("i4") + (1 << dropped) // 2) >> dropped
    steps = np.diff(np.where(table < 0, -sizes, sizes), axis=0, prepend=np.int32(0))
    np.save(file := io.BytesIO(), np.array([dropped, floor, *table.shape]))
    # With the sign in the lowest bit, a small step has zeros in its high bytes.
    return np.frombuffer(file.getvalue() + deflated((steps << 1) ^ (steps >> 31)), "u1")


def decompressed(stored: np.ndarray) -> np.ndarray:
    """The table from what `compressed` gave. One of an earlier release is stored as it is."""
    if stored.dtype != "u1":
        return stored
    dropped, floor, *shape = np.load(file := io.BytesIO(stored.data)).tolist()
    planes, offset = np.frombuffer(isal_zlib.decompress(file.read()), "u1").reshape(4, -1), np.float32(floor)
    folded = np.stack(list(planes), axis=-1).view("<u4").reshape(shape)
    codes = ((folded >> 1) ^ -(folded & 1)).view("i4")
    for before, row in pairwise(codes):
        row += before
    return np.copysign(((np.abs(codes) << dropped) + offset.view("i4")).view("f4") - offset, codes, dtype="f4")
