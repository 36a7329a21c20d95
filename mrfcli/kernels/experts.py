"""The layers of the field of experts. Feature maps are float32 (rows, columns, channels).

Channel counts are multiples of 16, and at most MAX_CHANNELS. Weights are (outputs / 16, inputs, 16). Each
function handles the bands of 4 rows from `first` to `last`, with the same arithmetic for any such range.
"""

import cython
from cython.cimports.libc.stdlib import free, malloc

from mrfcli.kernels.inline.maths import fast_log, greater, lesser, single

MAX_CHANNELS = 144
BAND_HEIGHT = 4
# Sizes are literals so that sums stay in registers: a run is 24 sites, or 18 tiles of 37 x 16 values.


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _multiply_block(
    source: cython.p_const_float,
    row_stride: cython.Py_ssize_t,
    block_stride: cython.Py_ssize_t,
    input_count: cython.Py_ssize_t,
    weights: cython.p_const_float,
    target: cython.p_float,
    target_stride: cython.Py_ssize_t,
) -> cython.void:
    """Multiply 6 rows, whose inputs lie in blocks of 16, by (input_count, 16) weights."""
    sums = cython.declare(cython.float[96])
    start: cython.Py_ssize_t
    k: cython.Py_ssize_t
    row: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for row in range(6):
        for i in range(16):
            sums[16 * row + i] = 0
    for start in range(0, input_count, 16):
        for k in range(min(16, input_count - start)):
            for row in range(6):
                value: cython.float = source[row * row_stride + k]
                for i in range(16):
                    sums[16 * row + i] += value * weights[i]
            weights += 16
        source += block_stride
    for row in range(6):
        for i in range(16):
            target[row * target_stride + i] = sums[16 * row + i]


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _multiply_run(
    source: cython.p_const_float, weights: cython.const[cython.float][:, :, ::1], target: cython.p_float
) -> cython.void:
    """Multiply a run of 24 rows by a matrix. Rows are MAX_CHANNELS apart in `source` and `target`."""
    block: cython.Py_ssize_t
    row: cython.Py_ssize_t
    for block in range(weights.shape[0]):
        matrix = cython.address(weights[block, 0, 0])
        for row in range(0, 24, 6):
            _multiply_block(
                source + 144 * row, 144, 16, weights.shape[1], matrix, target + 144 * row + 16 * block, 144
            )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _clamp_index(index: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    return min(max(index, 0), size - 1)


def compute_features(
    image: cython.const[cython.float][:, :, ::1],
    site_gain: cython.const[cython.float][:, :],
    filters: cython.const[cython.float][:, :, ::1],
    pooling: cython.const[cython.float][:, :, ::1],
    link: cython.const[cython.float][:, :, ::1],
    finer: cython.const[cython.float][:, :, ::1],
    responses: cython.float[:, :, ::1],
    reciprocals: cython.float[:, :, ::1],
    features: cython.float[:, :, ::1],
    single_weights: cython.const[cython.float][::1],
    energy: cython.float[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Write r, 1 / p and log p + link @ (sum of 2 x 2 `finer` features), for p = 1 + pooling @ r^2.

    r is `site_gain` times the response of 6 x 6 filters at stride 2 to a (C, H, W) image with replicated
    borders. `energy` is set to single_weights . log p. `finer` is empty at the finest level, and
    `responses` and `reciprocals` are if no gradient will be needed.
    """
    left = cython.declare(cython.float[3456])
    right = cython.declare(cython.float[3456])
    linked = cython.declare(cython.float[3456])
    pixels = cython.declare(cython.float[56])
    unused = cython.declare(cython.float[144])
    y: cython.Py_ssize_t
    start: cython.Py_ssize_t
    site: cython.Py_ssize_t
    line: cython.Py_ssize_t
    i: cython.Py_ssize_t
    width: cython.Py_ssize_t = features.shape[2]
    row: cython.p_const_float
    stored: cython.p_float
    is_storing: cython.bint = responses.shape[0] > 0
    has_link: cython.bint = finer.shape[0] > 0
    for i in range(3456):
        left[i] = linked[i] = 0
    with cython.nogil:
        for y in range(4 * first, min(4 * last, features.shape[0])):
            for start in range(0, features.shape[1], 24):
                site_count: cython.Py_ssize_t = min(24, features.shape[1] - start)
                for line in range(6 * image.shape[0]):
                    row = cython.address(
                        image[line // 6, _clamp_index(2 * y - 2 + line % 6, image.shape[1]), 0]
                    )
                    if start == 0 or 2 * start + 50 > image.shape[2]:
                        for i in range(52):
                            pixels[i] = row[_clamp_index(2 * start - 2 + i, image.shape[2])]
                        row = pixels
                    else:
                        row += 2 * start - 2
                    for site in range(24):
                        for i in range(6):
                            left[144 * site + 6 * line + i] = row[2 * site + i]
                _multiply_run(left, filters, right)
                for site in range(site_count):
                    gain: cython.float = site_gain[y, start + site]
                    stored = cython.address(responses[y, start + site, 0]) if is_storing else unused
                    for i in range(responses.shape[2]):
                        response: cython.float = right[144 * site + i] * gain
                        stored[i] = response
                        left[144 * site + i] = response * response
                _multiply_run(left, pooling, right)
                if has_link:
                    finer_width: cython.Py_ssize_t = finer.shape[2]
                    for site in range(site_count):
                        upper = cython.address(finer[2 * y, 2 * (start + site), 0])
                        lower = cython.address(finer[2 * y + 1, 2 * (start + site), 0])
                        for i in range(finer_width):
                            left[144 * site + i] = (upper[i] + upper[finer_width + i]) + (
                                lower[i] + lower[finer_width + i]
                            )
                    _multiply_run(left, link, linked)
                for site in range(site_count):
                    stored = cython.address(reciprocals[y, start + site, 0]) if is_storing else unused
                    target = cython.address(features[y, start + site, 0])
                    for i in range(width):
                        power: cython.float = right[144 * site + i] + single(1)
                        logarithm: cython.float = fast_log(power)
                        stored[i] = single(1) / power
                        target[i] = logarithm + linked[144 * site + i]
                        right[144 * site + i] = logarithm
                    energy[y, start + site] = _compute_dot(
                        right + 144 * site, cython.address(single_weights[0]), width
                    )


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _compute_dot(a: cython.p_const_float, b: cython.p_const_float, length: cython.Py_ssize_t) -> cython.float:
    lanes = cython.declare(cython.float[16])
    start: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(16):
        lanes[i] = 0
    for start in range(0, length, 16):
        for i in range(16):
            lanes[i] += a[start + i] * b[start + i]
    for i in range(4):
        lanes[i] = (lanes[i] + lanes[4 + i]) + (lanes[8 + i] + lanes[12 + i])
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _transform_inputs(
    source: cython.p_const_float, step: cython.Py_ssize_t, target: cython.p_float, stride: cython.Py_ssize_t
) -> cython.void:
    """Apply Winograd's input transform to 6 blocks of 16 values that lie `step` apart."""
    i: cython.Py_ssize_t
    for i in range(16):
        d1, d2 = source[step + i], source[2 * step + i]
        d3, d4 = source[3 * step + i], source[4 * step + i]
        even: cython.float = d4 - single(4) * d2
        odd: cython.float = d3 - single(4) * d1
        wide_even: cython.float = d4 - d2
        wide_odd: cython.float = single(2) * (d3 - d1)
        initial: cython.float = single(4) * (source[i] - d2) + wide_even
        final: cython.float = (source[5 * step + i] - d3) - single(2) * wide_odd
        target[i], target[5 * stride + i] = initial, final
        target[stride + i], target[2 * stride + i] = even + odd, even - odd
        target[3 * stride + i], target[4 * stride + i] = wide_even + wide_odd, wide_even - wide_odd


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _transform_outputs(
    source: cython.p_const_float, step: cython.Py_ssize_t, target: cython.p_float, stride: cython.Py_ssize_t
) -> cython.void:
    """Apply Winograd's output transform, from 6 blocks of 16 values to 4."""
    i: cython.Py_ssize_t
    for i in range(16):
        even: cython.float = source[step + i] + source[2 * step + i]
        odd: cython.float = source[step + i] - source[2 * step + i]
        wide_even: cython.float = source[3 * step + i] + source[4 * step + i]
        wide_odd: cython.float = source[3 * step + i] - source[4 * step + i]
        initial: cython.float = source[i] + even + wide_even
        final: cython.float = odd + single(8) * wide_odd + source[5 * step + i]
        target[i], target[3 * stride + i] = initial, final
        target[stride + i] = odd + single(2) * wide_odd
        target[2 * stride + i] = even + single(4) * wide_even


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _correlate_tiles(
    source: cython.const[cython.float][:, :, ::1],
    weights: cython.const[cython.float][:, :, :, ::1],
    first_tile: cython.Py_ssize_t,
    tile_count: cython.Py_ssize_t,
    scratch: cython.p_float,
) -> cython.void:
    """Leave the transformed 3 x 3 correlation of up to 18 tiles in `scratch`, (blocks, 18, 37, 16).

    Tiles are 4 x 4, in row-major order, and zeros lie beyond the borders (Lavin and Gray 2016).
    """
    padded = cython.declare(cython.float[576])
    halfway = cython.declare(cython.float[576])
    tile: cython.Py_ssize_t
    block: cython.Py_ssize_t
    line: cython.Py_ssize_t
    i: cython.Py_ssize_t
    height: cython.Py_ssize_t = source.shape[0]
    width: cython.Py_ssize_t = source.shape[1]
    channel_count: cython.Py_ssize_t = source.shape[2]
    tiles_per_band: cython.Py_ssize_t = (width + 3) // 4
    row: cython.p_const_float
    for tile in range(tile_count):
        top: cython.Py_ssize_t = (first_tile + tile) // tiles_per_band * 4 - 1
        left: cython.Py_ssize_t = (first_tile + tile) % tiles_per_band * 4 - 1
        is_inside: cython.bint = top >= 0 and left >= 0 and top + 6 <= height and left + 6 <= width
        for block in range(channel_count // 16):
            if is_inside:
                for line in range(6):
                    row = cython.address(source[top + line, left, 16 * block])
                    _transform_inputs(row, channel_count, halfway + 96 * line, 16)
            else:
                for line in range(36):
                    y: cython.Py_ssize_t = top + line // 6
                    x: cython.Py_ssize_t = left + line % 6
                    has_value: cython.bint = 0 <= y < height and 0 <= x < width
                    row = cython.address(source[_clamp_index(y, height), _clamp_index(x, width), 16 * block])
                    for i in range(16):
                        padded[16 * line + i] = row[i] * single(has_value)
                for line in range(6):
                    _transform_inputs(padded + 96 * line, 16, halfway + 96 * line, 16)
            for line in range(6):
                _transform_inputs(
                    halfway + 16 * line, 96, scratch + 592 * (18 * block + tile) + 16 * (line + 1), 96
                )
    # Each of the 36 products overwrites the inputs of the one before it.
    for line in range(36):
        for block in range(channel_count // 16):
            matrix = cython.address(weights[line, block, 0, 0])
            for tile in range(0, tile_count, 6):
                slot = scratch + 592 * tile + 16 * line
                _multiply_block(slot + 16, 592, 592 * 18, channel_count, matrix, slot + 592 * 18 * block, 592)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_tile(
    scratch: cython.p_const_float, channel_count: cython.Py_ssize_t, sums: cython.p_float
) -> cython.void:
    """Write one tile's correlation from `_correlate_tiles` to `sums`, (16, MAX_CHANNELS)."""
    halfway = cython.declare(cython.float[384])
    block: cython.Py_ssize_t
    line: cython.Py_ssize_t
    for block in range(channel_count // 16):
        for line in range(6):
            _transform_outputs(scratch + 592 * 18 * block + 16 * line, 96, halfway + 16 * line, 96)
        for line in range(4):
            _transform_outputs(halfway + 96 * line, 16, sums + 576 * line + 16 * block, 144)


@cython.cfunc
def _allocate_scratch(channel_count: cython.Py_ssize_t) -> cython.p_float:
    """Return zeroed memory for `_correlate_tiles`, with 16 spare values for alignment."""
    size: cython.Py_ssize_t = 37 * 18 * channel_count + 16
    memory = cython.cast(cython.p_float, malloc(4 * size))
    if not memory:
        raise MemoryError
    i: cython.Py_ssize_t
    for i in range(size):
        memory[i] = 0
    return memory


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _align_to_cache_line(memory: cython.p_float) -> cython.p_float:
    return memory + (16 - cython.cast(cython.size_t, memory) // 4 % 16)


def mix_forward(
    source: cython.const[cython.float][:, :, ::1],
    weights: cython.const[cython.float][:, :, :, ::1],
    bias: cython.const[cython.float][::1],
    skip_weight: cython.float,
    gates: cython.float[:, :, ::1],
    target: cython.float[:, :, ::1],
    joint_weights: cython.const[cython.float][::1],
    energy: cython.float[:, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Write target = f(a) + skip_weight * source and gates = f'(a), for a = weights * source + bias.

    f' is a / 4 + 1 / 2, clipped to [0, 1]. Unless `energy` is empty, joint_weights . target is added to it.
    `gates` may be empty too.
    """
    sums = cython.declare(cython.float[2304])
    start: cython.Py_ssize_t
    tile: cython.Py_ssize_t
    site: cython.Py_ssize_t
    i: cython.Py_ssize_t
    channel_count: cython.Py_ssize_t = source.shape[2]
    tiles_per_band: cython.Py_ssize_t = (source.shape[1] + 3) // 4
    unused = cython.declare(cython.float[144])
    slopes: cython.p_float
    has_energy: cython.bint = energy.shape[0] > 0
    memory = _allocate_scratch(channel_count)
    with cython.nogil:
        scratch, offsets = _align_to_cache_line(memory), cython.address(bias[0])
        for start in range(first * tiles_per_band, last * tiles_per_band, 18):
            tile_count: cython.Py_ssize_t = min(18, last * tiles_per_band - start)
            _correlate_tiles(source, weights, start, tile_count, scratch)
            for tile in range(tile_count):
                _read_tile(scratch + 592 * tile, channel_count, sums)
                top: cython.Py_ssize_t = (start + tile) // tiles_per_band * 4
                left: cython.Py_ssize_t = (start + tile) % tiles_per_band * 4
                for site in range(16):
                    y: cython.Py_ssize_t = top + site // 4
                    x: cython.Py_ssize_t = left + site % 4
                    if y >= source.shape[0] or x >= source.shape[1]:
                        continue
                    skipped = cython.address(source[y, x, 0])
                    slopes = cython.address(gates[y, x, 0]) if gates.shape[0] else unused
                    outputs = cython.address(target[y, x, 0])
                    for i in range(channel_count):
                        activation: cython.float = sums[144 * site + i] + offsets[i]
                        gate: cython.float = lesser(greater(activation * single(0.25) + single(0.5), 0), 1)
                        skip: cython.float = skip_weight * skipped[i]
                        slopes[i] = gate
                        outputs[i] = single(2) * gate * gate + greater(activation - single(2), 0) + skip
                    if has_energy:
                        energy[y, x] += _compute_dot(outputs, cython.address(joint_weights[0]), channel_count)
    free(memory)


def mix_backward(
    gated: cython.const[cython.float][:, :, ::1],
    weights: cython.const[cython.float][:, :, :, ::1],
    slopes: cython.float[:, :, ::1],
    earlier_gates: cython.float[:, :, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Add weights * gated to `slopes`, and multiply `earlier_gates` by the result.

    The first layer has empty `earlier_gates` and no skip connection, so `slopes` is overwritten.
    """
    sums = cython.declare(cython.float[2304])
    start: cython.Py_ssize_t
    tile: cython.Py_ssize_t
    site: cython.Py_ssize_t
    i: cython.Py_ssize_t
    channel_count: cython.Py_ssize_t = gated.shape[2]
    tiles_per_band: cython.Py_ssize_t = (gated.shape[1] + 3) // 4
    is_first_layer: cython.bint = earlier_gates.shape[0] == 0
    memory = _allocate_scratch(channel_count)
    with cython.nogil:
        scratch = _align_to_cache_line(memory)
        for start in range(first * tiles_per_band, last * tiles_per_band, 18):
            tile_count: cython.Py_ssize_t = min(18, last * tiles_per_band - start)
            _correlate_tiles(gated, weights, start, tile_count, scratch)
            for tile in range(tile_count):
                _read_tile(scratch + 592 * tile, channel_count, sums)
                top: cython.Py_ssize_t = (start + tile) // tiles_per_band * 4
                left: cython.Py_ssize_t = (start + tile) % tiles_per_band * 4
                for site in range(16):
                    y: cython.Py_ssize_t = top + site // 4
                    x: cython.Py_ssize_t = left + site % 4
                    if y >= gated.shape[0] or x >= gated.shape[1]:
                        continue
                    target = cython.address(slopes[y, x, 0])
                    if is_first_layer:
                        for i in range(channel_count):
                            target[i] = sums[144 * site + i]
                    else:
                        gates = cython.address(earlier_gates[y, x, 0])
                        for i in range(channel_count):
                            slope: cython.float = target[i] + sums[144 * site + i]
                            target[i] = slope
                            gates[i] *= slope
    free(memory)


def propagate_slopes(
    slopes: cython.const[cython.float][:, :, ::1],
    link: cython.const[cython.float][:, :, ::1],
    joint_weights: cython.const[cython.float][::1],
    finer_slopes: cython.float[:, :, ::1],
    finer_gates: cython.float[:, :, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Set the finer level's slopes to joint_weights + link @ slopes, and multiply its gates by them."""
    left = cython.declare(cython.float[3456])
    right = cython.declare(cython.float[3456])
    y: cython.Py_ssize_t
    start: cython.Py_ssize_t
    site: cython.Py_ssize_t
    line: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(3456):
        left[i] = 0
    with cython.nogil:
        joint = cython.address(joint_weights[0])
        for y in range(4 * first, min(4 * last, slopes.shape[0])):
            for start in range(0, slopes.shape[1], 24):
                site_count: cython.Py_ssize_t = min(24, slopes.shape[1] - start)
                for site in range(site_count):
                    source = cython.address(slopes[y, start + site, 0])
                    for i in range(slopes.shape[2]):
                        left[144 * site + i] = source[i]
                _multiply_run(left, link, right)
                for line in range(2 * y, 2 * y + 2):
                    for site in range(2 * site_count):
                        target = cython.address(finer_slopes[line, 2 * start + site, 0])
                        gates = cython.address(finer_gates[line, 2 * start + site, 0])
                        for i in range(finer_slopes.shape[2]):
                            slope: cython.float = joint[i] + right[144 * (site // 2) + i]
                            target[i] = slope
                            gates[i] *= slope


def scatter_gradient(
    slopes: cython.const[cython.float][:, :, ::1],
    single_weights: cython.const[cython.float][::1],
    reciprocals: cython.const[cython.float][:, :, ::1],
    responses: cython.const[cython.float][:, :, ::1],
    site_gain: cython.const[cython.float][:, :],
    pooling: cython.const[cython.float][:, :, ::1],
    filters: cython.const[cython.float][:, :, ::1],
    gradient: cython.float[:, :, ::1],
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> None:
    """Add the adjoint of `compute_features` to `gradient`. The weights are transposed.

    Adjacent bands add to the same pixels, so they must not run at the same time.
    """
    left = cython.declare(cython.float[3456])
    right = cython.declare(cython.float[3456])
    pixels = cython.declare(cython.float[56])
    y: cython.Py_ssize_t
    start: cython.Py_ssize_t
    site: cython.Py_ssize_t
    line: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(3456):
        left[i] = 0
    with cython.nogil:
        offsets = cython.address(single_weights[0])
        for y in range(4 * first, min(4 * last, slopes.shape[0])):
            for start in range(0, slopes.shape[1], 24):
                site_count: cython.Py_ssize_t = min(24, slopes.shape[1] - start)
                for site in range(site_count):
                    source = cython.address(slopes[y, start + site, 0])
                    factors = cython.address(reciprocals[y, start + site, 0])
                    for i in range(slopes.shape[2]):
                        left[144 * site + i] = (source[i] + offsets[i]) * factors[i]
                _multiply_run(left, pooling, right)
                for site in range(site_count):
                    gain: cython.float = site_gain[y, start + site]
                    factors = cython.address(responses[y, start + site, 0])
                    for i in range(responses.shape[2]):
                        left[144 * site + i] = right[144 * site + i] * factors[i] * gain
                _multiply_run(left, filters, right)
                for line in range(6 * gradient.shape[0]):
                    taps = right + 6 * line
                    # A pair of pixels takes two taps from each of three sites.
                    even_near = odd_near = even_far = odd_far = single(0)
                    for site in range(site_count):
                        pixels[2 * site], pixels[2 * site + 1] = even_near + taps[0], odd_near + taps[1]
                        even_near, odd_near = even_far + taps[2], odd_far + taps[3]
                        even_far, odd_far = taps[4], taps[5]
                        taps += 144
                    pixels[2 * site_count], pixels[2 * site_count + 1] = even_near, odd_near
                    pixels[2 * site_count + 2], pixels[2 * site_count + 3] = even_far, odd_far
                    row = cython.address(
                        gradient[line // 6, _clamp_index(2 * y - 2 + line % 6, gradient.shape[1]), 0]
                    )
                    if start == 0 or 2 * start + 50 > gradient.shape[2]:
                        for i in range(2 * site_count + 4):
                            row[_clamp_index(2 * start - 2 + i, gradient.shape[2])] += pixels[i]
                    else:
                        for i in range(52):
                            row[2 * start - 2 + i] += pixels[i]
