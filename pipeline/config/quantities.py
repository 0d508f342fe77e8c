"""The quantities that sim2obs knows by name, and their working units."""

CLOUD = {
    "cwp": "g m-2",
    "lwp": "g m-2",
    "iwp": "g m-2",
    "cerl": "um",
    "ceri": "um",
    "cod": "1",
    "ptop": "hPa",
    "tsurf": "K",
    "clt": "1",
}
FLUXES = dict.fromkeys(("rlut", "rsut", "rsdt", "rsutcs", "rlutcs"), "W m-2")
# All-sky less clear-sky outgoing flux. Clouds make the longwave effect negative and the shortwave positive.
RADIATIVE_EFFECTS = {"lwcre": ("rlut", "rlutcs"), "swcre": ("rsut", "rsutcs")}
WATER_PATHS = ("cwp", "lwp", "iwp")  # the first is the sum of the others
CLEAR_PTOP = 1100.0  # hPa; below the ground, so that it cannot be mistaken for a cloud

KNOWN_UNITS = CLOUD | FLUXES
RAIN_NAMES = ("pr", "prc", "prsn", "precip", "precipitation", "prcp", "prate", "rain", "rainfall", "tp", "tot_prec")
RAIN_UNITS = ("mm day-1", "mm")  # of a rate, and of an accumulation

# Where the 99th percentile of a real field lies, in working units.
PLAUSIBLE = {
    "cwp": (3, 1e5),
    "lwp": (3, 1e5),
    "iwp": (3, 1e5),
    "cerl": (0.1, 1e3),
    "ceri": (0.1, 1e3),
    "ptop": (20, 2e3),
    "tsurf": (150, 400),
    "clt": (0, 1.5),
}

LONG_NAMES = {
    "cwp": "cloud water path",
    "lwp": "liquid water path",
    "iwp": "ice water path",
    "cerl": "effective radius of cloud droplets",
    "ceri": "effective radius of cloud ice",
    "cod": "cloud optical depth",
    "ptop": "cloud top pressure",
    "tsurf": "surface temperature",
    "clt": "cloud cover",
    "rlut": "outgoing longwave flux",
    "rsut": "outgoing shortwave flux",
    "rsdt": "incoming shortwave flux",
    "rsutcs": "outgoing shortwave flux in clear sky",
    "rlutcs": "outgoing longwave flux in clear sky",
    "lwcre": "outgoing longwave flux less that in clear sky",
    "swcre": "outgoing shortwave flux less that in clear sky",
}
STANDARD_NAMES = {
    "cwp": "atmosphere_mass_content_of_cloud_condensed_water",
    "lwp": "atmosphere_mass_content_of_cloud_liquid_water",
    "iwp": "atmosphere_mass_content_of_cloud_ice",
    "cod": "atmosphere_optical_thickness_due_to_cloud",
    "ptop": "air_pressure_at_cloud_top",
    "tsurf": "surface_temperature",
    "clt": "cloud_area_fraction",
    "rlut": "toa_outgoing_longwave_flux",
    "rsut": "toa_outgoing_shortwave_flux",
    "rsdt": "toa_incoming_shortwave_flux",
    "rsutcs": "toa_outgoing_shortwave_flux_assuming_clear_sky",
    "rlutcs": "toa_outgoing_longwave_flux_assuming_clear_sky",
}
