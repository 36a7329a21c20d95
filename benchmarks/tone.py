"""The `grey` preset, scores and draws from the prior, beside scikit-image and NumPy."""

import sys

import numpy as np
from harness import MRF, Row, main, time_call, time_command
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from skimage.restoration import denoise_tv_chambolle

import mrfcli
from mrfcli.tasks.noise import add_noise
from mrfcli.tasks.score import score

TV_SCRIPT = """
import sys, numpy as np
from PIL import Image
from skimage.restoration import denoise_tv_chambolle
found = denoise_tv_chambolle(np.array(Image.open(sys.argv[1]), np.float32), 14, channel_axis=-1)
Image.fromarray(found.round().clip(0, 255).astype(np.uint8)).save(sys.argv[2], compress_level=1)
"""


def psnr(found, clean):
    return 10 * np.log10(255**2 / np.mean((np.asarray(found, np.float32).round() - clean) ** 2))


def twelve_megapixels(setting):
    photos = [np.array(Image.open(path).convert("RGB")) for path in sorted(setting.data.glob("kodak/*.png"))]
    rows = [np.hstack([photos[(8 * y + x) % len(photos)] for x in range(8)]) for y in range(6)]
    return np.vstack(rows)


def grey_large(setting):
    """The whole command on a 12-megapixel colour mosaic at sigma 20. The peer is told a good weight."""
    clean, (source, ours, theirs) = twelve_megapixels(setting), (setting.scratch / f"{n}.png" for n in "abc")
    Image.fromarray(add_noise(clean, gaussian=20, channel_axis=-1)).save(source, compress_level=1)
    seconds, memory = time_command(MRF, "denoise", source, "--config", "grey", "-o", ours, runs=1)
    peer_seconds, peer_memory = time_command(sys.executable, "-c", TV_SCRIPT, source, theirs, runs=1)
    found, peer = (psnr(Image.open(path), clean) for path in (ours, theirs))
    note = f"{found:.2f} dB; peer {peer:.2f} dB in {peer_memory:.0f} MiB"
    yield Row("4000 x 3000 colour", seconds, "denoise_tv_chambolle", peer_seconds, memory, note)


def grey_calls(setting):
    """Python calls at sigma 25. The peer is told its best weight; `given` repeats our own fitted spec."""
    grey, colour = (
        [np.array(Image.open(path).convert(mode)) for path in sorted(setting.data.glob(pattern))[::step]]
        for mode, pattern, step in (("L", "set12/*.png", 2), ("RGB", "colour/*.png", 2))
    )
    places = np.indices((96, 128, 128)) - np.reshape((48, 64, 64), (3, 1, 1, 1))
    shells = (60 + 50 * (np.linalg.norm(places, axis=0) // 15 % 3)).astype(np.uint8)
    for case, images, axis in (("grey", grey, None), ("colour", colour, -1), ("volume", [shells], None)):
        readings = np.mean([_compare(clean, axis) for clean in images], axis=0)
        fitted, given, peer, found, peer_found = readings
        note = f"{found:.2f} dB; peer {peer_found:.2f} dB"
        yield Row(f"{case}, nothing given", fitted, "denoise_tv_chambolle", peer, note=note)
        yield Row(f"{case}, given", given, "denoise_tv_chambolle", peer)


def _compare(clean, axis):
    noisy = add_noise(clean, gaussian=25, channel_axis=axis)
    fitted, result = time_call(lambda: mrfcli.denoise(noisy, config="grey", channel_axis=axis))
    given, _ = time_call(lambda: mrfcli.denoise(noisy, config=result.spec, channel_axis=axis))
    real, trials = noisy.astype(np.float32), []
    for weight in (14, 18, 22, 28):
        seconds, found = time_call(lambda w=weight: denoise_tv_chambolle(real, w, channel_axis=axis), runs=1)
        trials.append((psnr(found, clean), seconds))
    return fitted, given, max(trials)[1], psnr(result.image, clean), max(trials)[0]


def scores(setting):
    """PSNR and SSIM of a 12-megapixel colour image."""
    clean = twelve_megapixels(setting)
    noisy = add_noise(clean, gaussian=20, channel_axis=-1)
    seconds, found = time_call(lambda: score(noisy, clean, channel_axis=-1), runs=1)
    peer_seconds, (_, ssim) = time_call(
        lambda: (peak_signal_noise_ratio(clean, noisy), structural_similarity(clean, noisy, channel_axis=-1)),
        1,
    )
    note = f"SSIM {found['ssim']:.6f}; peer {ssim:.6f}"
    yield Row("4000 x 3000 colour", seconds, "skimage.metrics", peer_seconds, note=note)


def draws(setting):
    """100 sweeps of a 512 x 512 Ising model from a random start, beside a NumPy checkerboard sampler."""
    for alpha, method in ((0.7, "gibbs"), (1.0, "gibbs"), (1.0, "auto")):
        options = {"alpha": alpha, "method": method, "iterations": 100}
        seconds, result = time_call(lambda options=options: mrfcli.sample((512, 512), **options))
        peer_seconds, peer = time_call(lambda alpha=alpha: _checkerboard(512, alpha, 100), runs=1)
        exact = max(0, 1 - np.sinh(alpha) ** -4) ** 0.125
        note = f"order {abs(result.details['magnetisation']):.3f}; peer {abs(peer):.3f}; Onsager {exact:.3f}"
        yield Row(f"alpha {alpha}, {result.method}", seconds, "NumPy", peer_seconds, note=note)


def _checkerboard(side, alpha, sweeps):
    rng = np.random.default_rng(0)
    spins = np.pad(rng.choice(np.float32([-1, 1]), (side, side)), 1)
    for _ in range(sweeps):
        for y, x in ((1, 1), (2, 2), (1, 2), (2, 1)):
            rows, columns = slice(y, -1, 2), slice(x, -1, 2)
            pull = spins[y - 1 : -2 : 2, columns] + spins[y + 1 :: 2, columns]
            pull += spins[rows, x - 1 : -2 : 2] + spins[rows, x + 1 :: 2]
            is_up = rng.random(pull.shape, np.float32) * (1 + np.exp(-alpha * pull)) < 1
            spins[rows, columns] = 2 * is_up.astype(np.float32) - 1
    return spins[1:-1, 1:-1].mean()


if __name__ == "__main__":
    main(grey_large, grey_calls, scores, draws)
