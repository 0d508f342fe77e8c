"""The quantities that sim2obs knows by name, and their working units."""

CLOUD = {
    "cwp": "g m-2", "lwp": "g m-2", "iwp": "g m-2", "cerl": "um", "ceri": "um",
    "cod": "1", "ptop": "hPa", "tsurf": "K", "clt": "1",
}  # fmt: skip
FLUXES = dict.fromkeys(("rlut", "rsut", "rsdt", "rsutcs", "rlutcs"), "W m-2")
CLEAR_PTOP = 1100.0  # hPa; below the ground, so that it cannot be mistaken for a cloud
