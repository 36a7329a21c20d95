"""`segment` beside thresholds, scikit-learn, ANTs Atropos and GrabCut.

Needs scikit-image, scikit-learn, antspyx and opencv-python-headless.
"""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from harness import MRF, Row, Setting, main, time_call, time_command
from PIL import Image

import mrfcli

SCENES = runpy.run_path(str(Path(__file__).parents[1] / "sample_images/scenes.py"))


def dice(found: np.ndarray, truth: np.ndarray, labels: tuple[int, ...] = (1,)) -> float:
    pairs = ((found == label, truth == label) for label in labels)
    return float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]))


def averaged(case: str, peer: str, readings: list[tuple[float, float, float, float]]) -> Row:
    """From each image's seconds, the peer's seconds, its Dice and the peer's."""
    seconds, peer_seconds, ours, theirs = np.mean(readings, axis=0)
    return Row(case, seconds, peer, peer_seconds, note=f"Dice {ours:.3f}; peer {theirs:.3f}")


def nuclei(setting: Setting) -> Iterator[Row]:
    """`-k 2` on BBBC039 through the Python API: means over the images."""
    from skimage.filters import threshold_li, threshold_otsu
    from sklearn.mixture import GaussianMixture

    def mixture(image: np.ndarray) -> np.ndarray:
        model = GaussianMixture(2, random_state=0)
        return model.fit_predict(image.reshape(-1, 1)).reshape(image.shape) == model.means_.argmax()

    peers = {
        "Otsu": lambda image: image > threshold_otsu(image),
        "Li": lambda image: image > threshold_li(image),
        "GaussianMixture": mixture,
    }
    readings = {name: [] for name in peers}
    for path in sorted((setting.data / "nuclei/images").glob("*.tif")):
        image = np.array(Image.open(path))
        truth = np.array(Image.open(setting.data / f"nuclei/truth/{path.stem}.png"))[..., 0] > 0
        seconds, ours = time_call(partial(mrfcli.segment, image, 2), runs=1)
        for name, peer in peers.items():
            peer_seconds, theirs = time_call(partial(peer, image), runs=1)
            readings[name].append((seconds, peer_seconds, dice(ours.image, truth), dice(theirs, truth)))
    return (averaged("520 x 696, 16-bit", name, rows) for name, rows in readings.items())


def brains(setting: Setting) -> Iterator[Row]:
    """The whole command beside the Atropos call alone. IBSR's truth has little CSF, so it is not scored."""
    import ants

    mask, output = setting.scratch / "mask.nii.gz", setting.scratch / "out.nii.gz"
    for truth_path in sorted((setting.data / "brains").glob("*_seg.nii.gz")):
        path = truth_path.with_name(truth_path.name.replace("_seg", ""))
        image, truth = nibabel.load(path), nibabel.load(truth_path).get_fdata().squeeze()
        nibabel.save(nibabel.Nifti1Image((truth > 0).astype(np.uint8), image.affine), mask)
        seconds, mebibytes = time_command(
            MRF, "segment", path, "--config", "brain", "--mask", mask, "-o", output
        )
        spacing = tuple(map(float, image.header.get_zooms()[:3]))
        volume, inside = (
            ants.from_numpy(a.astype("f4"), spacing=spacing) for a in (image.get_fdata().squeeze(), truth > 0)
        )
        atropos = partial(ants.atropos, a=volume, x=inside, m="[0.2,1x1x1]", c="[5,0]", i="kmeans[3]")
        peer_seconds, theirs = time_call(atropos, runs=1)
        tissues = (2, 3) if path.name.startswith("IBSR") else (1, 2, 3)
        found = nibabel.load(output).get_fdata().squeeze(), theirs["segmentation"].numpy()
        row = averaged(
            path.name, "Atropos", [(seconds, peer_seconds, *(dice(f, truth, tissues) for f in found))]
        )
        yield row._replace(mebibytes=mebibytes)


def phantom(setting: Setting) -> Iterator[Row]:
    """The sample brain at 96^3: the cost of a 40% bias field; tissues and structures together or apart."""
    for bias, degree in ((0, 3), (0.4, 3), (0.4, 0)):
        brain = SCENES["brain"](96, bias)
        run = partial(mrfcli.segment, brain.image, config="brain")
        seconds, result = time_call(partial(run, settings={"unary.bias": degree}))
        case = f"tissues, {bias:.0%} bias" + ("" if degree else ", not corrected")
        yield Row(case, seconds, note=f"Dice {dice(result.image, brain.tissues, (1, 2, 3)):.3f}")

    priors = np.concatenate([(1 - brain.atlas.sum(axis=-1, keepdims=True)).clip(0), brain.atlas], axis=-1)
    # The rest of the brain is one class here, with a Gaussian for each tissue.
    alone = {"unary.partial_volume": False, "unary.components": 3, "unary.pooling": 0}
    seconds, result = time_call(partial(run, priors=priors, settings=alone))
    scores = (dice(found, brain.structures, (1, 2)) for found in (result.image - 1, priors.argmax(axis=-1)))
    yield Row(
        "structures alone, 40% bias", seconds, note="Dice {:.3f}; the atlas itself {:.3f}".format(*scores)
    )
    seconds, result = time_call(partial(run, structures=brain.atlas, settings={"atlas.tissues": 2}))
    scores = (
        dice(result.image, brain.tissues, (1, 2, 3)),
        dice(result.maps["structures"], brain.structures, (1, 2)),
    )
    yield Row("together, 40% bias", seconds, note="Dice: tissues {:.3f}, structures {:.3f}".format(*scores))


def grabcut(image: np.ndarray, seeds: np.ndarray | None = None, box: list[int] | None = None) -> np.ndarray:
    import cv2

    marks, rectangle, mode = np.zeros(image.shape[:2], np.uint8), None, cv2.GC_INIT_WITH_MASK
    if box is None:
        marks[...] = np.select([seeds == 1, seeds == 2], [cv2.GC_FGD, cv2.GC_BGD], cv2.GC_PR_BGD)
    else:
        rectangle, mode = (*box[:2], box[2] - box[0], box[3] - box[1]), cv2.GC_INIT_WITH_RECT
    cv2.setRNGSeed(0)
    cv2.grabCut(image, marks, rectangle, np.zeros((1, 65)), np.zeros((1, 65)), 5, mode)
    return marks % 2


def objects(setting: Setting) -> Iterator[Row]:
    """The GrabCut set through the Python API. Where it has no box, it is the truth plus 10 pixels."""
    folder, readings = setting.data / "objects", {}
    for path in sorted((folder / "images").glob("*.jpg")):
        image = np.array(Image.open(path).convert("RGB"))
        truth = np.array(Image.open(folder / f"truth/{path.stem}.png").convert("L"))
        cases = {"scribbles": {"seeds": np.array(Image.open(folder / f"scribbles/{path.stem}.png"))}}
        if (published := folder / f"boxes/{path.stem}.txt").exists():
            cases["published boxes"] = {"box": [int(float(word)) for word in published.read_text().split()]}
        else:
            bounds = np.add(Image.fromarray(truth).getbbox(), (-10, -10, 10, 10))
            cases["derived boxes"] = {"box": bounds.clip(0, truth.shape[::-1] * 2).tolist()}
        for case, marks in cases.items():
            seconds, ours = time_call(partial(mrfcli.segment, image, channel_axis=-1, **marks), runs=1)
            peer_seconds, theirs = time_call(partial(grabcut, image, **marks), runs=1)
            scores = (dice(found[truth != 128], truth[truth != 128] == 255) for found in (ours.image, theirs))
            readings.setdefault(case, []).append((seconds, peer_seconds, *scores))
    return (averaged(f"{case}, {len(rows)} images", "GrabCut", rows) for case, rows in readings.items())


def large(setting: Setting) -> Iterator[Row]:
    """The whole command on a 12-megapixel photograph and a 256^3 volume."""
    photo, strokes, volume = (setting.scratch / name for name in ("photo.jpg", "strokes.png", "volume.nii"))
    Image.open(setting.data / "objects/images/banana3.jpg").resize((4000, 3000)).save(photo, quality=92)
    Image.open(setting.data / "objects/scribbles/banana3.png").resize((4000, 3000)).save(strokes)
    clean = SCENES["brain"](128, 0.4, noise=0).image.repeat(2, 0).repeat(2, 1).repeat(2, 2)
    noisy = (clean + 6 * np.random.default_rng(0).standard_normal(clean.shape, np.float32)).clip(1)
    nibabel.save(nibabel.Nifti1Image((noisy * (clean > 0)).astype(np.int16), np.eye(4)), volume)
    for case, *words in (
        ("photograph, -k 5", photo, "-k", 5),
        ("photograph, K chosen", photo),
        ("photograph, --seeds", photo, "--seeds", strokes),
        ("photograph, --box", photo, "--box", "150,400,3800,2700"),
        ("volume, -k 4", volume, "-k", 4),
        ("volume, --config brain", volume, "--config", "brain"),
        (
            "volume, --config brain --fractions",
            volume,
            "--config",
            "brain",
            "--fractions",
            volume.with_stem("f"),
        ),
    ):
        seconds, mebibytes = time_command(MRF, "segment", *words, runs=1)
        yield Row(case, seconds, mebibytes=mebibytes)


if __name__ == "__main__":
    main(nuclei, brains, phantom, objects, large)
