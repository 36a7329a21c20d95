"""`binarize` beside Doxa's ISauvola and Gatos methods. Needs doxapy."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import MRF, Row, Setting, main, time_call, time_command
from PIL import Image

import mrfcli


def doxa(page: np.ndarray, algorithm: str) -> np.ndarray:
    import doxapy

    peer, out = doxapy.Binarization(getattr(doxapy.Binarization.Algorithms, algorithm)), np.empty_like(page)
    peer.initialize(page)
    peer.to_binary(out, {})
    return out > 0


def f_measure(paper: np.ndarray, ink: np.ndarray) -> float:
    return 2 * (~paper & ink).sum() / ((~paper).sum() + ink.sum())


def dibco(setting: Setting) -> Iterator[Row]:
    """Means over the DIBCO pages through the Python API, as scanned and at twice the resolution."""
    for scale, peer in ((1, "ISAUVOLA"), (1, "GATOS"), (2, "ISAUVOLA")):
        readings = []
        for path in sorted((setting.data / "documents").glob("*_source.png")):
            images = (
                Image.open(name).convert("L") for name in (path, str(path).replace("_source", "_target"))
            )
            page, target = (
                np.array(each.resize((scale * each.width, scale * each.height))) for each in images
            )
            seconds, ours = time_call(partial(mrfcli.binarize, page), runs=1)
            peer_seconds, theirs = time_call(partial(doxa, page, peer), runs=1)
            readings.append(
                (seconds, peer_seconds, *(f_measure(each, target < 128) for each in (ours.image, theirs)))
            )
        seconds, peer_seconds, score, peer_score = np.mean(readings, axis=0)
        yield Row(
            f"{scale}x", seconds, peer, peer_seconds, note=f"F-measure {score:.3f}; peer {peer_score:.3f}"
        )


def large_pages(setting: Setting) -> Iterator[Row]:
    """The whole command on A4 pages filled with an enlarged DIBCO page."""
    source = Image.open(sorted((setting.data / "documents").glob("*_source.png"))[-1]).convert("L")
    for dpi in (300, 600, 1200):
        tile = np.array(source.resize((source.width * dpi // 300, source.height * dpi // 300)))
        height, width = round(11.69 * dpi), round(8.27 * dpi)
        page = np.pad(
            tile[:height, :width],
            [(0, max(0, a - b)) for a, b in zip((height, width), tile.shape)],
            "symmetric",
        )
        Image.fromarray(page).save(setting.scratch / "page.tif")
        seconds, memory = time_command(MRF, "binarize", setting.scratch / "page.tif", runs=1)
        yield Row(f"{dpi} dpi, {page.size / 1e6:.0f} megapixels", seconds, mebibytes=memory)


if __name__ == "__main__":
    main(dibco, large_pages)
