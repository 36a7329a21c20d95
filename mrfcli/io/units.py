"""Units of length and time, under the names that the file formats use."""

import unicodedata

METERS = {
    "pm": 1e-12,
    "Å": 1e-10,
    "nm": 1e-9,
    "µm": 1e-6,
    "mm": 1e-3,
    "cm": 1e-2,
    "in": 0.0254,
    "ft": 0.3048,
    "m": 1.0,
    "km": 1e3,
}
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_ALIASES = {
    "Å": ("a", "å", "angstrom", "ångström", "\\u00c5", "\\u212b"),
    "nm": ("nanometer", "nanometre"),
    "µm": ("um", "μm", "micron", "micrometer", "micrometre", "\\u00b5m", "\\u03bcm"),
    "mm": ("millimeter", "millimetre"),
    "cm": ("centimeter", "centimetre"),
    "in": ("inch", "inche"),
    "ft": ("foot", "feet"),
    "m": ("meter", "metre"),
    "µs": ("us", "μs", "usec", "microsecond", "\\u00b5s"),
    "ms": ("msec", "millisecond"),
    "s": ("sec", "second"),
    "min": ("minute",),
    "h": ("hr", "hour"),
    "d": ("day",),
    "": ("pixel", "px", "unknown"),
}
_SYMBOLS = {alias: symbol for symbol, aliases in _ALIASES.items() for alias in aliases}


def normalize_unit(name: str | None) -> str | None:
    """Return the symbol of the unit `name`, `name` itself if it is unknown, or None for pixels."""
    name = (name or "").strip()
    key = unicodedata.normalize("NFC", name).lower()
    return _SYMBOLS.get(key, _SYMBOLS.get(key.removesuffix("s"), name)) or None


def convert_length(length: float, unit: str, target_unit: str) -> float:
    """Convert between two keys of `METERS`, without the rounding error of the ratio."""
    return float(f"{length * METERS[unit] / METERS[target_unit]:.15g}")


def convert_to_seconds(interval: float | None, unit: str | None) -> float | None:
    """Return `interval` in seconds, which is also the default `unit`; None if it is not a time."""
    factor = _SECONDS.get(normalize_unit(unit) or "s")
    return float(f"{interval * factor:.15g}") if interval and interval > 0 and factor else None
