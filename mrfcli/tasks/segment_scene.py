"""The pixels that `segment` works on: every input as channels, within the mask's bounds."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from mrfcli.errors import InputError
from mrfcli.fitting.geodesic import cut_off
from mrfcli.fitting.texture import texture_steps
from mrfcli.model.arrays import Array, Mask, Window, cropped
from mrfcli.model.pixels import rim
from mrfcli.model.scene import Scene
from mrfcli.terms.mixture import Mixture
from mrfcli.terms.noise import middle

_RIPPLE = 0.03  # of the brightest tissue; the darkest is several times that


def gathered(scene: Scene, others: Sequence[ArrayLike], term: Mixture, has_mask: bool) -> tuple[Scene, int]:
    """The scene with the other images as further channels, and how many channels are its own."""
    further = [_as_channels(np.asarray(other), scene.shape) for other in others]
    grey_channels = 1 + sum(array.shape[-1] for array in further)
    grey_channels += len(texture_steps(scene.shape)) if term.texture else 0
    # Grey saved as colour is grey, unless the spec's classes ask for the colours.
    if all(np.size(own[0].mean) == grey_channels for own in term.given()) and _is_grey(scene.image):
        scene = structs.replace(scene, image=scene.image[..., :1])
    if term.zero_is_outside:
        scene = _without_zeros(scene, has_mask)
    own = scene.image.shape[-1]
    if further:
        image = np.concatenate([scene.image, *further], axis=-1)
        scene = Scene.of(
            image, mask=scene.mask, observed=scene.observed, spacing=scene.spacing, channel_axis=-1
        )
    return scene, own


def within_mask(scene: Scene) -> tuple[Scene, Window]:
    """The least window that holds the mask, and a contiguous copy of the scene in it."""
    if scene.mask is not None and not scene.mask.any():
        raise InputError("the mask is empty: there are 0 values, so no -k would work")
    window = (slice(None),) * len(scene.shape) if scene.mask is None else _bounds(scene.mask)
    parts = {name: cropped(getattr(scene, name), window) for name in ("image", "mask", "observed")}
    scene = structs.replace(scene, **parts)
    if scene.informative is not None and not scene.informative.any():
        raise InputError("no pixel has data: there are 0 values, so no -k would work")
    return scene, window


def _as_channels(array: Array, shape: tuple[int, ...]) -> Array:
    if shape not in (array.shape, array.shape[:-1]):
        raise InputError(f"a further image has shape {array.shape}, but the first has shape {shape}")
    return array.reshape(*shape, -1)


def _is_grey(image: Array) -> bool:
    return all((part[..., 1:] == part[..., :1]).all() for part in (image[:: len(image) // 8 + 1], image))


def _without_zeros(scene: Scene, has_mask: bool) -> Scene:
    nonzero = (scene.image != 0).any(axis=-1) if scene.image.shape[-1] > 1 else scene.image[..., 0] != 0
    if has_mask:
        observed = nonzero if scene.observed is None else nonzero & scene.observed
        return structs.replace(scene, observed=observed)
    if scene.image.shape[-1] == 1 and (blank := _blank_background(scene.image[..., 0])) is not None:
        nonzero &= ~blank
    if not nonzero.any():
        raise InputError("every pixel is 0, which is outside: there are 0 values, so no -k would work")
    if scene.non_finite:  # some tools strip the skull with NaN, which then reaches the edge
        missing = np.asarray(np.isnan(scene.image).all(axis=-1))
        nonzero &= ~missing | cut_off(missing, rim(scene.shape))
    return scene if nonzero.all() else structs.replace(scene, mask=nonzero)


def _blank_background(image: Array) -> Mask | None:
    """The outside, if rescaling has moved it off 0 or resampling has made it ripple."""
    sample = image[(slice(None, None, 3),) * image.ndim].astype(np.float64)
    if not np.isfinite(sample).all():
        return None
    faces = np.concatenate([sample.take((0, -1), axis).ravel() for axis in range(image.ndim)])
    level = middle(faces)
    reach = _RIPPLE * float(np.quantile(sample, 0.995) - level)
    near = np.abs(sample - level) <= reach
    is_blank = reach > 0 and np.mean(np.abs(faces - level) <= reach / 10) > 0.6
    if not is_blank or np.mean(sample < level - 5 * reach) > 0.01:
        return None
    if np.count_nonzero(near & (sample != level)) > 0.1 * np.count_nonzero(~near):
        low = image <= level + reach
        return low & ~cut_off(low, rim(image.shape))
    return None if level == 0 else image == level


def _bounds(mask: Mask) -> Window:
    window: Window = ()
    for axis in range(mask.ndim):
        used = np.flatnonzero(mask[window].any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        window += (slice(int(used[0]), int(used[-1]) + 1),)
    return window
