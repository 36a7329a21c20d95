"""Objects from seeds and boxes, and the paths that they rest on."""

import numpy as np
import pytest
from phantoms import dice, noisy, regions, slabs

from mrfcli import MrfError, segment
from mrfcli.fitting.geodesic import FAR, cut_off, geodesic_distances
from mrfcli.model.grid import Grid


def twins(scale=1):
    """Two red discs on a green slope, and a mask of each."""
    y, x = np.indices((60 * scale, 100 * scale)) / scale
    left, right = ((y - 30) ** 2 + (x - centre) ** 2 < 15**2 for centre in (28, 72))
    colours = np.where((left | right)[..., None], [200, 60, 50], np.dstack([40 + y, 110 + x, 60 + 0 * x]))
    return noisy(colours, 12).clip(0, 255).astype(np.uint8), left, right


def strokes(shape, scale=1):
    seeds = np.zeros(shape, np.uint8)
    seeds[30 * scale, 22 * scale : 34 * scale] = 7
    seeds[5 * scale, 10 * scale : 90 * scale] = 3
    return seeds


@pytest.mark.parametrize(("shape", "neighbors"), [((5, 6), 8), ((3, 3, 4), 26), ((4, 5), 4)])
def test_geodesic_distances_are_shortest_paths(shape, neighbors):
    grid = Grid.regular(shape, neighbors)
    lengths = np.random.default_rng(0).uniform(0.5, 3, (len(grid.offsets), *shape)).astype(np.float32)
    number, between = np.arange(grid.size).reshape(shape), np.where(np.eye(grid.size), 0, np.inf)
    for direction, length in enumerate(lengths):
        here, there = grid.ends(direction)
        between[number[here], number[there]] = between[number[there], number[here]] = length[here]
    for via in range(grid.size):
        between = np.minimum(between, between[:, via, None] + between[via])
    found = geodesic_distances(grid, lengths, np.where(number == 7, 0, FAR))
    np.testing.assert_allclose(found.ravel(), between[7], rtol=1e-5)


def test_pieces_without_a_source_are_cut_off():
    region = np.array([[1, 0, 0, 1], [0, 1, 0, 1]], bool)
    assert cut_off(region, np.arange(8).reshape(2, 4) == 0).tolist() == [[0, 0, 0, 1], [0, 0, 0, 1]]


@pytest.mark.parametrize("scale", [1, 6])
def test_only_the_marked_twin_is_taken_and_labels_keep_their_values(scale):
    image, left, right = twins(scale)
    seeds = strokes(left.shape, scale)
    result = segment(image, seeds=seeds, channel_axis=-1)
    assert (result.image != np.where(left, 7, 3)).mean() < 1e-3
    assert (segment(image, seeds=seeds, channel_axis=-1, config=result.spec).image == result.image).all()
    both = segment(image, seeds=seeds, channel_axis=-1, settings={"objects.connected": False})
    assert dice(both.image == 7, left | right) > 0.99


def test_distance_separates_objects_of_one_colour():
    image, left, right = twins()
    seeds = strokes(left.shape)
    seeds[30, 66:78] = 9
    assert (segment(image, seeds=seeds, channel_axis=-1).image != 3 + 4 * left + 6 * right).mean() < 1e-3


def test_strokes_of_one_class_leave_the_background_at_zero():
    image, left, _ = twins()
    assert (segment(image, seeds=strokes(left.shape) == 7, channel_axis=-1).image != left).mean() < 1e-3


@pytest.mark.parametrize("preset", ["objects", "segment"])
def test_one_seed_pixel_for_each_class(preset):
    image, truth = slabs()
    seeds = np.zeros_like(truth)
    seeds[0, 0, 0], seeds[5, 9, 9], seeds[9, 9, 9], seeds[14, 9, 9] = 4, 3, 2, 1
    assert (segment(image, seeds=seeds, config=preset).image == 4 - truth).mean() > 0.995


@pytest.mark.parametrize("preset", ["objects", "segment"])
@pytest.mark.parametrize("alpha", [0, "auto", 1e6])
def test_seeds_hold_against_data_and_neighbours(preset, alpha):
    truth = regions((60, 60), 2)
    seeds = np.zeros_like(truth)
    seeds[::7, ::7] = truth[::7, ::7] + 1
    seeds[30, 30] = 2 - truth[30, 30]
    labels = segment(noisy(truth, 0.1), seeds=seeds, config=preset, alpha=alpha).image
    assert (labels == seeds)[seeds > 0].all()


@pytest.mark.parametrize("scale", [1, 6])
def test_a_box_gives_the_object_in_it(scale):
    image, left, _ = twins(scale)
    box = np.array([8, 10, 48, 50]) * scale
    result = segment(image, box=box, channel_axis=-1)
    assert dice(result.image == 1, left) > 0.99
    assert (segment(image, box=box, channel_axis=-1, config=result.spec).image == result.image).all()


def test_a_box_as_large_as_the_image_and_a_box_in_a_volume():
    image, left, right = twins()
    assert dice(segment(image, box=(-5, -5, 500, 500), channel_axis=-1).image == 1, left | right) > 0.99
    truth = np.zeros((20, 24, 28), bool)
    truth[4:10, 8:16, 12:22] = True
    assert dice(segment(noisy(truth, 0.1), box=(10, 6, 2, 24, 18, 12)).image == 1, truth) > 0.99


def test_a_box_with_strokes_a_mask_and_missing_data():
    image, left, _ = twins()
    image = image.astype(float)
    image[28:31, 20] = np.nan
    mask = np.indices(left.shape)[1] > 3
    options = {"box": (8, 10, 48, 50), "mask": mask, "channel_axis": -1}
    assert (segment(image, **options).image != mask * (1 + left)).mean() < 1e-3
    labels = segment(image, seeds=strokes(left.shape), **options).image
    assert (labels != mask * np.where(left, 7, 3)).mean() < 1e-3


def test_a_blank_image_is_divided_by_distance():
    seeds = np.zeros((20, 40), np.uint8)
    seeds[:, 0], seeds[:, -1] = 1, 2
    labels = segment(np.zeros(seeds.shape), seeds=seeds).image
    assert (labels[:, :15] == 1).all() and (labels[:, 25:] == 2).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": np.zeros((9, 9))}, "no pixel is marked"),
        ({"seeds": np.ones((9, 8))}, r"\(9, 8\).*\(9, 9\)"),
        ({"seeds": np.full((9, 9), 0.5)}, "whole numbers"),
        ({"seeds": np.eye(9) + 1, "k": 3}, "disagrees"),
        ({"seeds": np.eye(9) + 2 * np.eye(9)[::-1], "box": (3, 3, 5, 5)}, "outside the box"),
        ({"box": (5, 5, 2, 2)}, "holds no pixel"),
        ({"box": (1, 1, 5, 5), "config": "segment"}, "preset objects"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(MrfError, match=message):
        segment(np.eye(9), **options)


def test_strokes_on_a_white_canvas_are_as_on_black():
    image, left, _ = twins()
    seeds = strokes(left.shape)
    on_black, on_white = (
        segment(image, seeds=np.where(seeds, seeds, canvas), channel_axis=-1).image for canvas in (0, 255)
    )
    assert np.array_equal(on_white, on_black)


def test_a_soft_brush_is_refused_and_many_separate_strokes_are_not():
    image, left, _ = twins()
    y, x = np.indices(left.shape)
    soft = (255 * np.exp(-((y - 30) ** 2 + (x - 28) ** 2) / 9)).astype(np.uint8)
    with pytest.raises(MrfError, match="hard brush"):
        segment(image, seeds=soft, channel_axis=-1)
    many = np.where((y == 30) & (x % 8 == 0), x // 8 + 1, 0)
    assert len(np.unique(segment(image, seeds=many, channel_axis=-1).image)) == 13
