"""The energy of a convex model in continuous values, and primal-dual steps on it.

Images are (rows, C, W), where rows run over all slices. Chunks of a row stay in the cache.
"""

import cython
from cython.cimports.libc.math import fabsf, sqrtf
from cython.cimports.libc.string import memcpy

from mrfcli.kernels.inline.maths import fast_log, greater, lesser, single, total

CHUNK = cython.declare(cython.Py_ssize_t, 512)
SQUARED = cython.declare(cython.int, 0)
ABSOLUTE = cython.declare(cython.int, 1)
_FLOWS = cython.declare(cython.Py_ssize_t, 2048)  # held at once, which is also the largest group of channels
_Run = cython.struct(
    here=cython.p_float,
    there=cython.p_float,
    flows=cython.p_float,
    ties=cython.p_const_float,
    count=cython.Py_ssize_t,
    width=cython.Py_ssize_t,
    step=cython.float,
    knee=cython.float,
    radius=cython.float,
)


@cython.final
@cython.cclass
class Problem:
    """Minimise sum of weight * loss(x, data) + sum of tie * rho(|z_j - z_i|) over low <= x <= high.

    z is x with its channels' departures from their mean stretched by `chroma`, and |.| is the length over
    each `group` of channels. rho(d) is the largest q * d - knee * q^2 / 2 with |q| <= radius.

    Attributes:
        weights: (rows or 1, C, W); 0 where there are no data, negative where x is held at the data.
        ties: (rows or 1, D, W) edge weights.
        loss: 0 for (x - y)^2 / 2, 1 for |x - y|, 2 for Poisson's, with x and y measured from `origin`.
        values: (rows, C, W) z.
        flows: (rows, D, C, W) the dual variable of each edge; pulls: (rows, C, W) their sum at each pixel.
        sums: (rows, 2) each row's share of the energy and of the lower bound.
    """

    data: cython.const[cython.float][:, :, ::1]
    weights: cython.const[cython.float][:, :, ::1]
    ties: cython.const[cython.float][:, :, ::1]
    offsets: cython.const[cython.Py_ssize_t][:, ::1]
    values: cython.float[:, :, ::1]
    pulls: cython.float[:, :, ::1]
    flows: cython.float[:, :, :, ::1]
    sums: cython.double[:, ::1]
    height: cython.Py_ssize_t
    group: cython.Py_ssize_t
    loss: cython.int
    origin: cython.float
    low: cython.float
    high: cython.float
    knee: cython.float
    radius: cython.float
    chroma: cython.float

    def __init__(
        self,
        arrays: tuple[object, ...],
        height: int,
        fidelity: tuple[int, float, float, float],
        prior: tuple[float, float, float, int],
    ) -> None:
        self.data, self.weights, self.ties, self.offsets, self.values, self.sums = arrays
        self.height = height
        self.loss, self.origin, self.low, self.high = fidelity
        self.knee, self.radius, self.chroma, self.group = prior

    def attach(self, pulls: cython.float[:, :, ::1], flows: cython.float[:, :, :, ::1]) -> None:
        """Give the problem its dual state, which only the steps need."""
        self.pulls, self.flows = pulls, flows

    def stretch(self, factor: cython.float, first: cython.Py_ssize_t, last: cython.Py_ssize_t) -> None:
        """Turn `values` from x into z with the factor `chroma`, or back with its inverse."""
        row: cython.Py_ssize_t
        with cython.nogil:
            for row in range(first, last):
                self._stretch(cython.address(self.values[row, 0, 0]), factor)

    def measure(self, first: cython.Py_ssize_t, last: cython.Py_ssize_t, edges: cython.bint) -> None:
        """Add to `sums` the cost of the edges, while `values` holds z, or of the data, while it holds x."""
        row: cython.Py_ssize_t
        with cython.nogil:
            for row in range(first, last):
                if edges:
                    self._edges(row, 0, True)
                else:
                    self._measure_data(row, False)

    def sweep(
        self,
        scratch: cython.float[:, ::1],
        steps: tuple[float, float, float],
        measured: cython.bint,
        first: cython.Py_ssize_t,
        last: cython.Py_ssize_t,
        lag: cython.Py_ssize_t,
    ) -> None:
        """Step the values of some rows and, `lag` rows behind, the flows. `finish` does the rest."""
        primal: cython.float = steps[0]
        dual: cython.float = steps[1]
        momentum: cython.float = steps[2]
        row: cython.Py_ssize_t
        with cython.nogil:
            for row in range(first, last):
                self._gather(row, cython.address(scratch[0, 0]))
                self._stretch(cython.address(self.values[row, 0, 0]), 1 / self.chroma)
                self._descend(row, cython.address(scratch[0, 0]), primal, momentum)
                if measured:
                    self._measure_data(row, True)
                self._stretch(cython.address(self.values[row, 0, 0]), self.chroma)
                if row - lag >= first:
                    self._edges(row - lag, dual, measured)

    def finish(
        self, dual: cython.float, measured: cython.bint, first: cython.Py_ssize_t, last: cython.Py_ssize_t
    ) -> None:
        """Step the flows of rows that had to wait for another thread's values."""
        row: cython.Py_ssize_t
        with cython.nogil:
            for row in range(first, last):
                self._edges(row, dual, measured)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _neighbour(self, row: cython.Py_ssize_t, d: cython.Py_ssize_t, sign: cython.int) -> cython.Py_ssize_t:
        """The row one step forwards or backwards in direction d; negative if there is none."""
        other: cython.Py_ssize_t = row + sign * (self.offsets[d, 0] * self.height + self.offsets[d, 1])
        within: cython.Py_ssize_t = row % self.height + sign * self.offsets[d, 1]
        return other if 0 <= within < self.height and other < self.data.shape[0] else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _stretch(self, line: cython.p_float, factor: cython.float) -> cython.void:
        if factor == 1:
            return
        channels: cython.Py_ssize_t = self.data.shape[1]
        width: cython.Py_ssize_t = self.data.shape[2]
        share: cython.float = (1 - factor) / channels
        summed = cython.declare(cython.float[512])
        start: cython.Py_ssize_t = 0
        c: cython.Py_ssize_t
        i: cython.Py_ssize_t
        while start < width:
            count: cython.Py_ssize_t = min(CHUNK, width - start)
            for i in range(count):
                summed[i] = line[start + i]
            for c in range(1, channels):
                for i in range(count):
                    summed[i] += line[c * width + start + i]
            for c in range(channels):
                part: cython.p_float = line + c * width + start
                for i in range(count):
                    part[i] = factor * part[i] + share * summed[i]
            start += CHUNK

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _gather(self, row: cython.Py_ssize_t, line: cython.p_float) -> cython.void:
        """Into `line`, (C, W): the slope that the flows put on each value of a row."""
        width: cython.Py_ssize_t = self.data.shape[2]
        c: cython.Py_ssize_t
        d: cython.Py_ssize_t
        i: cython.Py_ssize_t
        for c in range(self.data.shape[1]):
            pull: cython.p_float = line + c * width
            for i in range(width):
                pull[i] = 0
            for d in range(self.offsets.shape[0]):
                leaving: cython.p_float = cython.address(self.flows[row, d, c, 0])
                other: cython.Py_ssize_t = self._neighbour(row, d, -1)
                if other < 0:
                    for i in range(width):
                        pull[i] -= leaving[i]
                    continue
                shift: cython.Py_ssize_t = self.offsets[d, 2]
                arriving: cython.p_float = cython.address(self.flows[other, d, c, 0])
                for i in range(max(0, shift), min(width, width + shift)):
                    pull[i] += arriving[i - shift] - leaving[i]
                if shift:
                    i = 0 if shift > 0 else width - 1
                    pull[i] -= leaving[i]
        self._stretch(line, self.chroma)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _descend(
        self, row: cython.Py_ssize_t, line: cython.p_float, step: cython.float, momentum: cython.float
    ) -> cython.void:
        """Move a row's x down the extrapolated pull, then take the data term's proximal step."""
        width: cython.Py_ssize_t = self.data.shape[2]
        origin: cython.float = self.origin
        low: cython.float = self.low
        high: cython.float = self.high
        c: cython.Py_ssize_t
        i: cython.Py_ssize_t
        for c in range(self.data.shape[1]):
            x: cython.p_float = cython.address(self.values[row, c, 0])
            earlier: cython.p_float = cython.address(self.pulls[row, c, 0])
            pull: cython.p_float = line + c * width
            y: cython.p_const_float = cython.address(self.data[row, c, 0])
            w: cython.p_const_float = cython.address(self.weights[row % self.weights.shape[0], c, 0])
            for i in range(width):
                x[i] -= step * (pull[i] + momentum * (pull[i] - earlier[i]))
                earlier[i] = pull[i]
            if self.loss == SQUARED:
                for i in range(width):
                    moved: cython.float = y[i] + (x[i] - y[i]) / (single(1) + step * fabsf(w[i]))
                    x[i] = _allowed(moved, y[i], w[i], low, high)
            elif self.loss == ABSOLUTE:
                for i in range(width):
                    moved = x[i] - lesser(greater(x[i] - y[i], -step * w[i]), step * w[i])
                    x[i] = _allowed(moved, y[i], w[i], low, high)
            else:
                for i in range(width):
                    half: cython.float = single(0.5) * (x[i] - origin - step * w[i])
                    moved = origin + half + sqrtf(half * half + step * fabsf(w[i]) * (y[i] - origin))
                    x[i] = _allowed(moved, y[i], w[i], low, high)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _measure_data(self, row: cython.Py_ssize_t, bounding: cython.bint) -> cython.void:
        """Add a row's data costs to the energy and, to the bound, the least that cost + pull * x can be."""
        width: cython.Py_ssize_t = self.data.shape[2]
        origin: cython.float = self.origin
        low: cython.float = self.low
        high: cython.float = self.high
        costs = cython.declare(cython.float[512])
        best = cython.declare(cython.float[512])
        c: cython.Py_ssize_t
        i: cython.Py_ssize_t
        for c in range(self.data.shape[1]):
            start: cython.Py_ssize_t = 0
            while start < width:
                count: cython.Py_ssize_t = min(CHUNK, width - start)
                y: cython.p_const_float = cython.address(self.data[row, c, start])
                w: cython.p_const_float = cython.address(self.weights[row % self.weights.shape[0], c, start])
                _losses(self.loss, origin, cython.address(self.values[row, c, start]), y, w, costs, count)
                self.sums[row, 0] += total(costs, count)
                if bounding:
                    pull: cython.p_float = cython.address(self.pulls[row, c, start])
                    if self.loss == SQUARED:
                        for i in range(count):
                            best[i] = y[i] - pull[i] / greater(w[i], 1e-20)
                    elif self.loss == ABSOLUTE:
                        for i in range(count):
                            best[i] = low if pull[i] > w[i] else high if -pull[i] > w[i] else y[i]
                    else:
                        for i in range(count):
                            slope: cython.float = w[i] + pull[i]
                            best[i] = origin + w[i] * (y[i] - origin) / slope if slope > 0 else high
                    for i in range(count):
                        best[i] = _allowed(best[i], y[i], w[i], low, high)
                    _losses(self.loss, origin, best, y, w, costs, count)
                    for i in range(count):
                        costs[i] += pull[i] * best[i]
                    self.sums[row, 1] += total(costs, count)
                start += CHUNK

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _edges(self, row: cython.Py_ssize_t, step: cython.float, measured: cython.bint) -> cython.void:
        """Step the flows on the edges that leave a row, unless `step` is 0, and add up their costs.

        The bound gets the cost of the flows from before the step, which are the ones that made the pulls.
        """
        width: cython.Py_ssize_t = self.data.shape[2]
        group: cython.Py_ssize_t = self.group
        sums = cython.declare(cython.float[1024])  # the energy at each pixel of a chunk, then the bound
        run = cython.declare(_Run)
        run.width, run.step, run.knee, run.radius = width, step, self.knee, self.radius
        d: cython.Py_ssize_t
        g: cython.Py_ssize_t
        i: cython.Py_ssize_t
        chunk: cython.Py_ssize_t = 0
        while chunk < width:
            span: cython.Py_ssize_t = min(CHUNK, _FLOWS // group, width - chunk)
            for i in range(span):
                sums[i] = 0
                sums[512 + i] = 0
            for d in range(self.offsets.shape[0]):
                other: cython.Py_ssize_t = self._neighbour(row, d, 1)
                shift: cython.Py_ssize_t = self.offsets[d, 2]
                start: cython.Py_ssize_t = max(chunk, -shift)
                run.count = min(chunk + span, width - shift) - start
                if other < 0 or run.count <= 0:
                    continue
                run.ties = cython.address(self.ties[row % self.ties.shape[0], d, start])
                for g in range(self.data.shape[1] // group):
                    run.here = cython.address(self.values[row, g * group, start])
                    run.there = cython.address(self.values[other, g * group, start + shift])
                    run.flows = cython.address(self.flows[row, d, g * group, start]) if step else run.here
                    # With constant arguments the compiler unrolls the channels and vectorises the pixels.
                    if group == 1 and measured:
                        _step_run(run, 1, True, sums)
                    elif group == 1:
                        _step_run(run, 1, False, sums)
                    elif group == 3 and measured:
                        _step_run(run, 3, True, sums)
                    elif group == 3:
                        _step_run(run, 3, False, sums)
                    elif group == 2:
                        _step_run(run, 2, True, sums)
                    elif group == 4:
                        _step_run(run, 4, True, sums)
                    else:
                        _step_run(run, group, measured, sums)
            if measured:
                self.sums[row, 0] += total(sums, span)
                self.sums[row, 1] -= 0.5 * self.knee * total(cython.address(sums[512]), span)
            chunk += span


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _step_run(
    run: _Run, group: cython.Py_ssize_t, measured: cython.bint, sums: cython.p_float
) -> cython.void:
    """Edges in one direction from a run of pixels, for one group of channels."""
    curvature: cython.float = single(0.5) / run.knee if run.knee > 0 else single(0)
    shrink: cython.float = single(1) / (single(1) + run.step * run.knee)
    # Results go to local arrays first, which the compiler knows to overlap nothing.
    moved = cython.declare(cython.float[2048])
    energy = cython.declare(cython.float[512])
    bound = cython.declare(cython.float[512])
    stride: cython.Py_ssize_t = 2048 // group
    c: cython.Py_ssize_t
    i: cython.Py_ssize_t
    for i in range(run.count):
        tie: cython.float = run.ties[i]
        gap: cython.float = 0
        gaps: cython.float = 0
        before: cython.float = 0
        after: cython.float = 0
        for c in range(group):
            gap = run.there[c * run.width + i] - run.here[c * run.width + i]
            flow: cython.float = run.flows[c * run.width + i]
            gaps += gap * gap
            before += flow * flow
            flow = (flow + run.step * tie * gap) * shrink
            after += flow * flow
            moved[c * stride + i] = flow
        if group == 1:
            moved[i] = lesser(greater(moved[i], -run.radius * tie), run.radius * tie)
        else:
            factor: cython.float = lesser(run.radius * tie / sqrtf(after + single(1e-30)), 1)
            for c in range(group):
                moved[c * stride + i] *= factor
        if measured:
            length: cython.float = fabsf(gap) if group == 1 else sqrtf(gaps)
            bend: cython.float = lesser(length, run.radius * run.knee)
            energy[i] = tie * (curvature * bend * bend + run.radius * (length - bend))
            bound[i] = before / greater(tie, 1e-30)
    for c in range(group if run.step else 0):
        memcpy(run.flows + c * run.width, cython.address(moved[c * stride]), 4 * run.count)
    for i in range(run.count if measured else 0):
        sums[i] += energy[i]
        sums[512 + i] += bound[i]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _allowed(
    x: cython.float, y: cython.float, weight: cython.float, low: cython.float, high: cython.float
) -> cython.float:
    return y if weight < 0 else lesser(greater(x, low), high)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _losses(
    loss: cython.int,
    origin: cython.float,
    x: cython.p_float,
    y: cython.p_const_float,
    w: cython.p_const_float,
    costs: cython.p_float,
    count: cython.Py_ssize_t,
) -> cython.void:
    i: cython.Py_ssize_t
    if loss == SQUARED:
        for i in range(count):
            costs[i] = single(0.5) * fabsf(w[i]) * (x[i] - y[i]) * (x[i] - y[i])
    elif loss == ABSOLUTE:
        for i in range(count):
            costs[i] = fabsf(w[i]) * fabsf(x[i] - y[i])
    else:
        for i in range(count):
            ratio: cython.float = greater(x[i] - origin, 1e-6) / greater(y[i] - origin, 1e-6)
            costs[i] = fabsf(w[i]) * (x[i] - y[i] - (y[i] - origin) * fast_log(ratio))
