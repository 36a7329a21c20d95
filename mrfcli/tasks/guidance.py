"""What a user can tell `segment` about the classes: seeds, a box, and atlas maps."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from mrfcli.errors import InputError, UsageError
from mrfcli.model.arrays import Array, Mask, Window
from mrfcli.model.pixels import boundaries
from mrfcli.model.values import few_values

_FEW_CLASSES, _MOST_SEED_CLASSES = 8, 255
# No prior rules a class out altogether, as no atlas is registered perfectly.
_LEAST_PRIOR = 1e-4


class Marks(Struct, frozen=True):
    """Seeds and a box, as hard constraints.

    Attributes:
        values: the label that each class is written as.
        seeds: (*shape) int16, the class that a pixel must have, or -1.
        background: the class around the objects, where the marks settle that.
    """

    values: list[int]
    seeds: Array
    box: Window | None = None
    background: int | None = None

    @classmethod
    def of(
        cls,
        seeds: ArrayLike | None,
        box: Sequence[float] | None,
        shape: tuple[int, ...],
        mask: Mask | None,
        known: list[int],
    ) -> Marks:
        """`known` holds the labels that the spec lists, if it does."""
        drawn = np.zeros(shape, np.uint8) if seeds is None else _checked_seeds(seeds, shape, mask)
        marked = drawn != 0
        found = few_values(drawn[marked].reshape(-1, 1), _MOST_SEED_CLASSES) if marked.any() else None
        values = [] if found is None else [int(value) for value in found.table[:, 0]]
        if seeds is not None and not values:
            if marked.any():
                raise InputError(f"the seeds have over {_MOST_SEED_CLASSES} values; draw with a hard brush")
            raise InputError("no pixel is marked in the seeds" + ("" if mask is None else " inside the mask"))
        if len(values) > _FEW_CLASSES and _is_mostly_blends(drawn, len(values)):
            raise InputError(
                f"the seeds have {len(values)} values that blend into each other; draw with a hard brush"
            )
        window = None if box is None else _window(box, shape)
        outside = np.zeros(shape, bool) if window is None else _outside(window, shape)
        around = sorted(set(drawn[marked & outside].tolist()))
        if len(around) > 1:
            raise InputError(
                f"seeds {around} all lie outside the box, where only the background may be marked"
            )
        # A box, or strokes of one class, leave the background unmarked; it is then class 0.
        background = int(around[0]) if around else 0 if window or (len(values) == 1 and not known) else None
        if background is not None:
            values = sorted({*values, background})
            values = values if len(values) > 1 else sorted([background, 2 if background == 1 else 1])
        if known and (strangers := set(values) - set(known)):
            raise InputError(f"the marks need the label {min(strangers)}, but the spec's labels are {known}")
        values = known or values
        if background is None and 0 in values:
            background = 0
        classes = np.full(shape, -1, np.int16)
        order = np.argsort(values)
        classes[marked] = order[np.searchsorted(np.array(values)[order], drawn[marked])]
        if background is None:
            return cls(values, classes)
        classes[outside] = values.index(background)
        return cls(values, classes, window, values.index(background))


def prior_costs(tissues: Array | None, structures: Array | None, count: int, weight: float) -> Array:
    """(K + L, N) float32: -log of the priors, from (K, N) maps of tissues and (L, N) of structures.

    Tissue maps count only in proportion to each other. What the structures claim, the tissues lose.
    """
    if tissues is None:
        assert structures is not None
        shares = np.ones((count, structures.shape[1]), np.float32)
    else:
        totals = tissues.sum(axis=0)
        shares = np.divide(tissues, totals, out=np.full_like(tissues, 1 / count), where=totals > 0)
    if structures is not None:
        claimed = structures.sum(axis=0)
        shares = np.concatenate([shares * (1 - claimed).clip(0), structures / np.maximum(claimed, 1)])
    costs = np.log(np.maximum(shares, _LEAST_PRIOR, out=shares), out=shares)
    costs *= -weight
    return costs


def atlas_maps(name: str, maps: Sequence[ArrayLike] | Array, shape: tuple[int, ...], window: Window) -> Array:
    """(M, N) float32 from 0 to 1: a window of maps that are each (*shape), or several as (*shape, M)."""
    planes = []
    for given in [maps] if isinstance(maps, np.ndarray) and maps.shape[: len(shape)] == shape else maps:
        array = np.asarray(given)
        if shape not in (array.shape, array.shape[:-1]) or array.dtype.kind not in "biuf":
            raise InputError(f"a map in {name} has shape {array.shape}, but the image has shape {shape}")
        top = float(np.fmax.reduce(array, axis=None))
        if not top < np.inf or float(np.fmin.reduce(array, axis=None)) < -0.25 * top:  # less is ringing
            raise InputError(f"the maps in {name} must hold probabilities, finite and not negative")
        planes.append((array.reshape(*shape, -1)[window], top))
    top = max(top for _, top in planes)
    full = next((full for full in (1, 100, 255, 65535) if top <= 1.25 * full), top)
    stacked = np.concatenate([np.moveaxis(array, -1, 0) for array, _ in planes], dtype=np.float32)
    return np.fmax(stacked / np.float32(full), 0).reshape(len(stacked), -1)


def structure_homes(tissues: int | list[int], structures: int, values: list[int]) -> list[int]:
    """The class of each structure's tissue, from the labels that the user gave."""
    labels = [tissues] * structures if isinstance(tissues, int) else tissues
    if len(labels) != structures:
        raise UsageError(
            f"there are {structures} structure maps but {len(labels)} tissues for them; give the label of "
            "each one's tissue with --structure-tissues (atlas.tissues)"
        )
    for label in set(labels) - set(values):
        raise UsageError(f"a structure cannot be of tissue {label}, as the tissues' labels are {values}")
    return [values.index(label) for label in labels]


def _checked_seeds(seeds: ArrayLike, shape: tuple[int, ...], mask: Mask | None) -> Array:
    drawn = np.asarray(seeds)
    if drawn.shape != shape:
        raise InputError(f"the seeds have shape {drawn.shape}, but the image has shape {shape}")
    if drawn.dtype.kind not in "biuf" or (drawn.dtype.kind == "f" and not (drawn == np.rint(drawn)).all()):
        raise InputError("the seeds must be whole numbers, with 0 for unmarked")
    if not 0 <= drawn.min() <= drawn.max() < 2**31:
        raise InputError("the seeds must lie between 0, for unmarked, and 2147483647")
    if drawn.all():  # strokes on a white or coloured canvas
        strokes = drawn != np.partition(drawn, drawn.size // 2, axis=None)[drawn.size // 2]
        drawn = drawn * strokes if 0 < strokes.mean() < 0.25 else drawn
    return drawn if mask is None else drawn * mask


def _is_mostly_blends(drawn: Array, count: int) -> bool:
    """Whether most of the `count` values occur only right beside another, as along a soft brush's edge."""
    marked = drawn != 0
    apart = marked & ~boundaries(drawn, marked)
    return len(np.unique(drawn[apart])) < count / 2


def _window(box: Sequence[float], shape: tuple[int, ...]) -> Window:
    """From two corners, each x first; the part of the box that is in the image."""
    if len(box) != 2 * len(shape) or not np.isfinite(box).all():
        axes = "x1,y1,x2,y2" if len(shape) == 2 else "x1,y1,z1,x2,y2,z2"
        raise InputError(f"the box must be {axes} for shape {shape}, not {tuple(box)}")
    low, high = np.rint(box).reshape(2, -1)[:, ::-1].clip(0, shape).astype(int).tolist()
    if not all(first < last for first, last in zip(low, high)):
        size = " x ".join(map(str, shape[::-1]))
        raise InputError(f"the box holds no pixel of the {size} image; give its first corner, then its last")
    return tuple(map(slice, low, high))


def _outside(window: Window, shape: tuple[int, ...]) -> Mask:
    outside = np.ones(shape, bool)
    outside[window] = False
    return outside
