"""The photo presets, told nothing, beside BM3D and BM4D, which are told the noise level.

The data directory holds real_noise/, time_series/, grey/ and colour/ (from BSD68), set12/ and brains/.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import tifffile
from harness import MRF, Row, Setting, main, time_call, time_command
from PIL import Image

import mrfcli
from mrfcli.io import read_image
from mrfcli.model.bands import make_dct_matrix


def psnr(found: np.ndarray, clean: np.ndarray, peak: float = 255) -> float:
    return 10 * np.log10(peak**2 / max(np.mean((found.astype(float) - clean) ** 2), 1e-9))


def as_bytes(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def run_fast_bm3d(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Run both stages of the AVX2 BM3D for VapourSynth on one core; color goes in opponent channels."""
    import vapoursynth

    core, basis = vapoursynth.core, make_dct_matrix(3 if noisy.ndim == 3 else 1)
    planes = np.moveaxis(np.atleast_3d(noisy) @ basis.T / 255, -1, 0)

    def copy_planes(n: int, f: vapoursynth.VideoFrame) -> vapoursynth.VideoFrame:
        frame = f.copy()
        for index, plane in enumerate(planes):
            np.asarray(frame[index])[:] = plane
        return frame

    is_color = len(planes) == 3
    pixel_format = vapoursynth.YUV444PS if is_color else vapoursynth.GRAYS
    blank = core.std.BlankClip(width=noisy.shape[1], height=noisy.shape[0], format=pixel_format, length=1)
    clip = core.std.ModifyFrame(blank, blank, copy_planes)
    options = {"sigma": [sigma] * len(planes), "block_step": 4, "bm_range": 9, "chroma": is_color}
    frame = core.bm3dcpu.BM3D(clip, ref=core.bm3dcpu.BM3D(clip, **options), **options).get_frame(0)
    return (np.dstack([frame[index] for index in range(len(planes))]) @ basis * 255).reshape(noisy.shape)


def compare_presets(
    case: str, pairs: list[tuple[np.ndarray, np.ndarray]], sigmas: tuple[float, ...]
) -> Iterator[Row]:
    """Time calls on one core. The peer gets whichever of `sigmas` is best for the whole collection."""

    def measure(function: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float, float]:
        timed = [time_call(partial(function, noisy), runs=1) for noisy, _ in pairs]
        gains = [
            psnr(as_bytes(output), clean) - psnr(as_bytes(noisy), clean)
            for (_, output), (noisy, clean) in zip(timed, pairs)
        ]
        return np.mean(gains), np.min(gains), np.mean([seconds for seconds, _ in timed])

    peer_gain, _, peer_seconds = max(measure(partial(run_fast_bm3d, sigma=sigma)) for sigma in sigmas)
    for options in ({"config": "photo"}, {"config": "photo-fast"}, {"alpha": 1.5}):
        with mrfcli.thread_limit(1):
            gain, least_gain, seconds = measure(
                lambda noisy, options=options: mrfcli.denoise(noisy, **options).image
            )
        note = f"gain {gain:.2f} dB, least {least_gain:.2f}; BM3D {peer_gain:.2f}"
        yield Row(f"{case}, {len(pairs)} images, {options}", seconds, "fast BM3D", peer_seconds, note=note)


def real_noise(setting: Setting) -> Iterator[Row]:
    """Real photographs and micrographs, against the mean of many exposures."""
    for name, sigmas in (
        ("cc", (20, 30, 45)),
        ("polyu", (20, 30, 45)),
        ("sidd", (45, 70, 100)),
        ("fmd", (20, 30, 45)),
    ):
        paths = sorted(setting.data.glob(f"real_noise/{name}/noisy/*"))
        pairs = [
            (np.array(Image.open(path)), np.array(Image.open(path.parents[1] / "clean" / path.name)))
            for path in paths
        ]
        yield from compare_presets(name, pairs, sigmas)


def white_noise(setting: Setting) -> Iterator[Row]:
    """Photographs with Gaussian noise of 25 that is not clipped, and a 2.5-megapixel mosaic of them."""
    rng = np.random.default_rng(0)
    sets = {
        name: [np.array(Image.open(path)) for path in sorted(setting.data.glob(f"{name}/*.png"))]
        for name in ("grey", "colour", "set12")
    }
    tiles = [image if image.shape[0] < image.shape[1] else image.T for image in sets["grey"][:16]]
    sets["mosaic"] = [np.block([tiles[start : start + 4] for start in range(0, 16, 4)])]
    for name, images in sets.items():
        yield from compare_presets(
            name, [(rng.normal(image, 25).astype("f4"), image) for image in images], (30, 36)
        )


def stacks(setting: Setting) -> Iterator[Row]:
    """A 64^3 block of a T1 volume with noise 25 beside BM4D, and four real exposures of one field."""
    import bm4d

    volume = next(iter(read_image(min(setting.data.glob("brains/IBSR_??.nii.gz"))).frames)).pixels
    block = volume[tuple(slice(size // 2 - 32, size // 2 + 32) for size in volume.shape)].astype(float)
    block *= 255 / block.max()
    noisy = np.random.default_rng(0).normal(block, 25).astype(np.float32)
    seconds, result = time_call(partial(mrfcli.denoise, noisy), runs=1)
    peer_seconds, theirs = time_call(partial(bm4d.bm4d, noisy, 25), runs=1)
    note = f"{psnr(result.image, block):.2f} dB; BM4D {psnr(theirs, block):.2f}"
    yield Row("volume", seconds, "BM4D", peer_seconds, note=note)
    frames = tifffile.imread(setting.data / "time_series/noisy.tif")
    truth = np.array(Image.open(setting.data / "time_series/clean.png").convert("L"))
    seconds, together = time_call(partial(mrfcli.denoise, frames, channel_axis=None), runs=1)
    apart = np.array([mrfcli.denoise(frame).image for frame in frames])
    yield Row(
        "time series", seconds, note=f"{psnr(together.image, truth):.2f} dB; apart {psnr(apart, truth):.2f}"
    )


def large(setting: Setting) -> Iterator[Row]:
    """The whole command on a 24-megapixel colour mosaic of photographs with noise 25."""
    photo = np.asarray(Image.open(min(setting.data.glob("colour/*.png"))))
    clean = np.pad(photo, [(0, 4000 - photo.shape[0]), (0, 6000 - photo.shape[1]), (0, 0)], "symmetric")
    source, output = setting.scratch / "in.png", setting.scratch / "out.png"
    Image.fromarray(as_bytes(np.random.default_rng(0).normal(clean, 25))).save(source, compress_level=1)
    seconds, mebibytes = time_command(MRF, "denoise", source, "-o", output, runs=1)
    note = f"{psnr(np.asarray(Image.open(output)), clean):.2f} dB"
    yield Row("6000 x 4000 x 3", seconds, mebibytes=mebibytes, note=note)


def clean(setting: Setting) -> Iterator[Row]:
    """How little the Python API changes photographs to which no noise was added."""
    for folder in ("grey", "colour", "set12"):
        readings = []
        for path in sorted(setting.data.glob(f"{folder}/*.png")):
            image = np.asarray(Image.open(path))
            call = partial(mrfcli.denoise, image, channel_axis=-1 if image.ndim == 3 else None)
            seconds, result = time_call(call, runs=1)
            readings.append((seconds, psnr(result.image, image)))
        seconds, scores = np.transpose(readings)
        yield Row(folder, seconds.mean(), note=f"median {np.median(scores):.1f} dB, least {scores.min():.1f}")


if __name__ == "__main__":
    main(real_noise, white_noise, stacks, large, clean)
