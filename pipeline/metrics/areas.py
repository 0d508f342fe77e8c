"""The relative areas of the cells of a grid."""

import numpy as np


def cell_areas(latitude: np.ndarray | None, longitude: np.ndarray | None = None) -> np.ndarray:
    """Weights that broadcast to maps of (..., y, x), from positions in degrees.

    Stations count alike. So do the cells of a rotated or projected grid, if their longitudes are not given.
    """
    if latitude is not None and longitude is not None and min(latitude.shape) > 1:
        phi, lam = np.radians(latitude, dtype="f8"), np.radians(longitude, dtype="f8")
        if not np.allclose(phi, phi[:, :1]) and np.isfinite(phi + lam).all():
            centres = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)
            return np.linalg.norm(np.cross(*np.gradient(centres, axis=(0, 1))), axis=-1)
    if latitude is None or not np.allclose(latitude, latitude[..., :1], atol=1e-3):
        return np.ones((1, 1, 1))
    return np.cos(np.radians(latitude[..., :1], dtype="f8"))
