"""The quantities that sim2obs knows: their names in the common data sets, their units, and their possible values."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

Kind = Literal["plain", "temperature", "difference", "precipitation", "radiation", "sunlight", "fraction", "direction"]


@dataclass(frozen=True)
class Quantity:
    """One physical quantity, with the values that it can plausibly take."""

    names: str  # CMIP's and CORDEX's, then those of ERA5, E-OBS, ECA&D, GHCN, Daymet and others, in lower case
    long_name: str
    standard_name: str
    units: str  # of the numbers below
    possible: tuple[float, float]  # wide enough for a sensor's offset and a model's overshoot
    usual: tuple[float, float]  # where the 99th percentile of a long record lies, zeros aside
    kind: Kind = "plain"
    bounds: tuple[float | None, float | None] = (None, None)  # of adjusted values; they set the kind of signal
    akin: str = ""  # a pattern of other standard names that have the same range
    largest_bias: float = 20  # the factor between two climates beyond which their units are doubted

    @property
    def name(self) -> str:
        return self.names.split()[0]

    @property
    def accumulates(self) -> bool:
        """Whether files may give the amount in each time step in place of the rate."""
        return self.kind in ("precipitation", "radiation", "sunlight")


def _like(model: Quantity, names: str, long_name: str, standard_name: str = "") -> Quantity:
    return replace(model, names=names, long_name=long_name, standard_name=standard_name, akin="")


_POSITIVE, _PERCENT = (0.0, None), (0.0, 100.0)
_RARE: dict[str, Any] = {"usual": (0, 5000), "largest_bias": 50}
# fmt: off
# The coldest air that was measured had 180 K, and -99 degC is 174 K.
_AIR = Quantity("tas t2m 2t tg tavg tmean t_2m", "air temperature", "air_temperature",
                "K", (176, 345), (215, 335), "temperature")
_SKIN = Quantity("tsurf ts skt", "surface temperature", "surface_temperature",
                 "K", (174.5, 400), (215, 360), "temperature")
# The most that can fall depends on the time step, so the gate works it out.
_RAIN = Quantity("pr tp rr prcp precip precipitation prate rain rainfall tot_prec mtpr avg_tprate", "precipitation",
                 "precipitation_flux", "mm day-1", (0, float("inf")), (0.01, 5000), "precipitation", _POSITIVE,
                 r".*(precipitation|rainfall|snowfall)_(flux|amount|rate)", largest_bias=6)
_HUMIDITY = Quantity("hurs hu rh rh2m rhum", "relative humidity", "relative_humidity",
                     "%", (-0.5, 200), (3, 200), "fraction", _PERCENT)
_COVER = Quantity("clt tcc", "cloud cover", "cloud_area_fraction",
                  "1", (-0.1, 1.5), (0, 1.5), "fraction", (0.0, 1.0), ".*_area_fraction")
_WIND = Quantity("sfcwind si10 fg awnd", "wind speed", "wind_speed", "m s-1", (-0.5, 120), (0.5, 110),
                 bounds=_POSITIVE, largest_bias=6)
_EASTWARD = Quantity("uas u10 10u", "eastward wind", "eastward_wind", "m s-1", (-200, 200), (-200, 200))
_SUN = Quantity("rsds ssrd qq swdown msdwswrf avg_sdswrf", "downwelling shortwave flux",
                "surface_downwelling_shortwave_flux_in_air", "W m-2", (-50, 2000), (10, 1500), "sunlight", _POSITIVE,
                ".*(welling|incoming|outgoing)_shortwave_flux.*", largest_bias=6)
_HEAT = Quantity("rlds strd lwdown msdwlwrf avg_sdlwrf", "downwelling longwave flux",
                 "surface_downwelling_longwave_flux_in_air", "W m-2", (0, 900), (50, 800), "radiation")
_WATER = Quantity("cwp", "cloud water path", "atmosphere_mass_content_of_cloud_condensed_water",
                  "g m-2", (-50, 1e6), (3, 1e5), bounds=_POSITIVE)
_RADIUS = Quantity("cerl", "effective radius of cloud droplets", "", "um", (-0.5, 900), (0.1, 900), bounds=_POSITIVE)

_OF_CLOUDS = (
    _WATER,
    _like(_WATER, "lwp", "liquid water path", "atmosphere_mass_content_of_cloud_liquid_water"),
    _like(_WATER, "iwp", "ice water path", "atmosphere_mass_content_of_cloud_ice"),
    _RADIUS,
    _like(_RADIUS, "ceri", "effective radius of cloud ice"),
    Quantity("cod", "cloud optical depth", "atmosphere_optical_thickness_due_to_cloud",
             "1", (-0.5, 5000), (0, 5000), bounds=_POSITIVE),
    Quantity("ptop", "cloud top pressure", "air_pressure_at_cloud_top", "hPa", (0, 2000), (20, 2000), bounds=_POSITIVE),
    _SKIN,
    _COVER,
)
_AT_THE_TOP = (
    _like(_HEAT, "rlut", "outgoing longwave flux", "toa_outgoing_longwave_flux"),
    _like(_SUN, "rsut", "outgoing shortwave flux", "toa_outgoing_shortwave_flux"),
    _like(_SUN, "rsdt tisr", "incoming shortwave flux", "toa_incoming_shortwave_flux"),
    _like(_SUN, "rsutcs", "outgoing shortwave flux in clear sky", "toa_outgoing_shortwave_flux_assuming_clear_sky"),
    _like(_HEAT, "rlutcs", "outgoing longwave flux in clear sky", "toa_outgoing_longwave_flux_assuming_clear_sky"),
)
QUANTITIES = (
    _AIR,
    _like(_AIR, "tasmin mn2t tn tmin", "minimum air temperature", "air_temperature"),
    _like(_AIR, "tasmax mx2t tx tmax", "maximum air temperature", "air_temperature"),
    _like(_AIR, "tdps d2m 2d", "dew point", "dew_point_temperature"),
    Quantity("ta", "air temperature aloft", "air_temperature", "K", (100, 400), (150, 350), "temperature"),
    Quantity("tos sst", "sea surface temperature", "sea_surface_temperature",
             "K", (200, 325), (265, 320), "temperature"),
    Quantity("dtr", "daily range of temperature", "", "K", (-20, 80), (0.1, 60), "difference"),
    _RAIN,
    replace(_like(_RAIN, "prsn sf", "snowfall", "snowfall_flux"), **_RARE),
    replace(_like(_RAIN, "prc cp", "convective precipitation", "convective_precipitation_flux"), **_RARE),
    _HUMIDITY,
    _like(_HUMIDITY, "hursmin", "minimum relative humidity", "relative_humidity"),
    _like(_HUMIDITY, "hursmax", "maximum relative humidity", "relative_humidity"),
    _like(_HUMIDITY, "hur", "relative humidity aloft", "relative_humidity"),
    Quantity("huss sh2", "specific humidity", "specific_humidity", "1", (-1e-3, 0.1), (0, 0.06), bounds=_POSITIVE,
             akin=".*specific_humidity"),
    Quantity("psl msl pp slp", "sea level pressure", "air_pressure_at_mean_sea_level", "hPa", (800, 1200), (950, 1200)),
    Quantity("ps sp", "surface pressure", "surface_air_pressure", "hPa", (250, 1200), (300, 1200)),
    _WIND,
    _like(_WIND, "sfcwindmax", "maximum wind speed", "wind_speed"),
    _like(_WIND, "wsgsmax fx fg10 wsfg", "wind gust", "wind_speed_of_gust"),
    _EASTWARD,
    _like(_EASTWARD, "vas v10 10v", "northward wind", "northward_wind"),
    Quantity("wdir dd wdf2 wdf5 wdfg winddir wind_dir wind_direction", "wind direction", "wind_from_direction",
             "degree", (-360, 360), (-360, 360), "direction", akin=".*_(from|to)_direction.*"),
    _SUN,
    _like(_SUN, "rsdscs ssrdc", "downwelling shortwave flux in clear sky"),
    _like(_SUN, "rsdsdiff", "diffuse downwelling shortwave flux"),
    _like(_SUN, "rsus", "upwelling shortwave flux", "surface_upwelling_shortwave_flux_in_air"),
    _like(_SUN, "rsuscs", "upwelling shortwave flux in clear sky"),
    _HEAT,
    Quantity("snw swe", "snow amount", "surface_snow_amount", "kg m-2", (-0.5, 1e7), (0, 1e7),
             bounds=_POSITIVE, largest_bias=50),
    Quantity("snd sde snwd", "snow depth", "surface_snow_thickness", "m", (-5e-4, 1e4), (0, 1e4),
             bounds=_POSITIVE, largest_bias=50),
    _like(_COVER, "snc", "snow cover", "surface_snow_area_fraction"),
    _like(_COVER, "siconc", "sea ice cover", "sea_ice_area_fraction"),
    *_OF_CLOUDS,
    *_AT_THE_TOP,
)
# fmt: on
_BY_NAME = {name: each for each in QUANTITIES for name in each.names.split()}

# Each runs from the lowest to the highest.
ORDERS = (
    ("tasmin", "tas", "tasmax"),
    ("tdps", "tas"),
    ("hursmin", "hurs", "hursmax"),
    ("sfcwind", "sfcwindmax", "wsgsmax"),
    ("prsn", "pr"),
    ("prc", "pr"),
    ("rsus", "rsds", "rsdt"),
)

CLOUD = {each.name: each.units for each in _OF_CLOUDS}
FLUXES = {each.name: each.units for each in _AT_THE_TOP}
KNOWN_UNITS = CLOUD | FLUXES  # the variables that are always learned in these units
# All-sky less clear-sky outgoing flux. Clouds make the longwave effect negative and the shortwave positive.
RADIATIVE_EFFECTS = {"lwcre": ("rlut", "rlutcs"), "swcre": ("rsut", "rsutcs")}
EFFECT_NAMES = {
    "lwcre": "outgoing longwave flux less that in clear sky",
    "swcre": "outgoing shortwave flux less that in clear sky",
}
WATER_PATHS = ("cwp", "lwp", "iwp")  # the first is the sum of the others
CLEAR_PTOP = 1100.0  # hPa; below the ground, so that it cannot be mistaken for a cloud

RAIN_NAMES = tuple(name for name, each in _BY_NAME.items() if each.kind == "precipitation")
RAIN_UNITS = ("mm day-1", "mm")  # of a rate, and of an amount that has no time step


def quantity_named(name: str, standard_name: str = "") -> Quantity | None:
    """The quantity that has this name, or else the first that has this standard name or one akin to it."""
    exact = (each for each in QUANTITIES if each.standard_name == standard_name)
    akin = (each for each in QUANTITIES if re.fullmatch(each.akin, standard_name))
    return _BY_NAME.get(name.lower()) or (next(exact, None) or next(akin, None) if standard_name else None)
