"""Which variables of a file make up one of ours: presets, and the renames, sums and differences of users."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from pipeline.config.quantities import quantity_named
from pipeline.config.reading import Reading

Terms = tuple[tuple[int, str], ...]  # signs and names in the file

# For each of our names, the expressions to try in order.
PRESETS: dict[str, dict[str, tuple[str, ...]]] = {
    "cmip": {
        "cwp": ("cwp", "clwvi", "lwp + clivi"),
        "lwp": ("lwp", "clwvi - clivi"),
        "iwp": ("iwp", "clivi"),
        "cerl": ("cerl", "reffclwtop"),
        "ptop": ("ptop", "pctisccp"),
        "tsurf": ("tsurf", "ts"),
    },
    "icon": {
        "cwp": ("cwp", "cllvi + clivi", "tqc_dia + tqi_dia"),
        "lwp": ("lwp", "cllvi", "tqc_dia"),
        "iwp": ("iwp", "clivi", "tqi_dia"),
        "tsurf": ("tsurf", "ts", "t_s"),
        "clt": ("clt", "clct"),
        "rlut": ("rlut", "-thb_t"),
        "rsut": ("rsut", "sou_t"),
        "rsdt": ("rsdt", "sod_t"),
        "rsutcs": ("rsutcs", "swflx_up_clr"),
        "rlutcs": ("rlutcs", "lwflx_up_clr"),
    },
    # Its own lwp and iwp are means over the cloudy pixels, not over the grid box, and must never stand in.
    "cloud_cci": {
        "cwp": ("lwp_allsky + iwp_allsky",),
        "lwp": ("lwp_allsky",),
        "iwp": ("iwp_allsky",),
        "cerl": ("cer_liq", "cerl"),
        "ceri": ("cer_ice", "ceri"),
        "cod": ("cot", "cod"),
        "ptop": ("ctp", "ptop"),
        "tsurf": ("stemp_asc", "stemp_desc", "stemp", "tsurf"),
        "clt": ("cfc", "clt"),
        "rlut": ("toa_lwup", "rlut"),
        "rsut": ("toa_swup", "rsut"),
        "rsdt": ("toa_swdn", "rsdt"),
        "rsutcs": ("toa_swup_clr", "rsutcs"),
        "rlutcs": ("toa_lwup_clr", "rlutcs"),
    },
    "none": {},
}


def choose_preset(reading: Reading, available: Collection[str]) -> str:
    """The preset that was asked for, or else the one with most of its own names in the files."""

    def evidence(preset: str) -> int:
        candidates = (
            parse(text, available) for name, texts in PRESETS[preset].items() for text in texts if text != name
        )
        return len({term for terms in candidates for _, term in terms or ()})

    return max(["none", *PRESETS], key=evidence) if reading.preset == "auto" else reading.preset


def expressions(name: str, reading: Reading, preset: str) -> tuple[str, ...]:
    """What to look for in the files, to get the variable `name`."""
    own = same_name(name, reading.names)
    return (reading.names[own],) if own else PRESETS[preset].get(name, (name,))


def aliases(name: str, reading: Reading, preset: str) -> list[str]:
    """The other names of a known quantity, unless the user or a preset says where it is."""
    is_placed = same_name(name, reading.names) or name in PRESETS[preset] or reading.preset == "none"
    return quantity.names.split() if not is_placed and (quantity := quantity_named(name)) else []


def named_after(path: Path, names: Sequence[str]) -> str | None:
    """The variable that a file's name speaks of, as in `pr_daily.csv`: one of `names`, or else a known one."""
    words = [path.stem, *re.split("[_ .-]", path.stem)]
    asked = (same_name(word, names) for word in words)
    return next(filter(None, asked), None) or next((word for word in words if quantity_named(word)), None)


def parse(expression: str, available: Collection[str]) -> Terms | None:
    """Read `a + b - c`, or None if a term is not available. A name may itself hold a hyphen."""
    text = expression.strip()
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text.removeprefix("+"))
    for end in (len(text), *reversed([operator.start() for operator in re.finditer("[+-]", text)])):
        if name := same_name(text[:end].strip(), available):
            rest = parse(text[end:], available) if text[end:] else ()
            return None if rest is None else ((sign, name), *rest)
    return None


def written(terms: Terms) -> str:
    """Terms as text, such as `clwvi - clivi`."""
    text = " ".join(f"{'+' if sign > 0 else '-'} {name}" for sign, name in terms)
    return re.sub("^- ", "-", text.removeprefix("+ "))


def same_name(name: str, available: Collection[str]) -> str | None:
    """`name` as it is spelt in `available`: exactly, or in another case or form of accents if only one fits."""
    if name in available:
        return name
    alike = [candidate for candidate in available if _folded(candidate) == _folded(name)]
    return alike[0] if len(alike) == 1 else None


def station_key(name: str) -> str:
    """A station's name without its case, accents, spacing and final period, which differ between sources."""
    letters = (each for each in unicodedata.normalize("NFKD", name) if each != "\0" and not unicodedata.combining(each))
    return " ".join("".join(letters).casefold().replace("_", " ").split()).rstrip(".")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
