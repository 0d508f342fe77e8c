"""Small folders of images."""

import numpy as np
from PIL import Image


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels)).save(path)


def write_bars(folder, each=40):
    """Three classes of noisy gray images, with a bright row, a bright column or neither."""
    rng = np.random.default_rng(0)
    for name, bar in (("across", np.s_[3, :]), ("down", np.s_[:, 4]), ("none", np.s_[:0])):
        for index in range(each):
            pixels = rng.integers(0, 100, (8, 8), dtype="u1")
            pixels[bar] += 150
            write_image(folder / name / f"{index}.png", pixels)
    return folder
