# cython: infer_types=True
"""Max-product for two labels, where a message is one small integer: log-odds clipped to the edge's weight."""

import cython


def update(
    runs: cython.const[cython.Py_ssize_t][:, ::1],
    links: cython.const[cython.int][:, :, ::1],
    weights: cython.short[:, :, ::1],
    evidence: cython.short[:, ::1],
    messages: cython.short[:, :, ::1],
    labels: cython.ushort[:, ::1],
    unsettled: cython.uchar[:, ::1],
    longest_run: cython.Py_ssize_t,
    first: cython.Py_ssize_t,
    last: cython.Py_ssize_t,
) -> int:
    """Update runs of one colour, and return the largest change in a message. Positive values favour label 1.

    `messages` is (lines, 2 D, stride). `unsettled`, (lines, runs in a line + 2), says whether a run changed
    anything when last updated; a run with only settled neighbours would not change, so it is skipped.
    """
    half: cython.Py_ssize_t = weights.shape[1]
    belief = cython.declare(cython.short[1024])
    score = cython.declare(cython.short[1024])
    residual: cython.short = 0
    run: cython.Py_ssize_t
    d: cython.Py_ssize_t
    i: cython.Py_ssize_t
    with cython.nogil:
        for run in range(first, last):
            line, start, n = runs[run, 0], runs[run, 1], runs[run, 2]
            place: cython.Py_ssize_t = (start - 1) // longest_run + 1
            stirred: cython.bint = unsettled[line, place] > 1
            for d in range(2 * half):
                if links[line, d, 0] >= 0:
                    stirred |= unsettled[links[line, d, 0], place]
                    stirred |= unsettled[links[line, d, 0], place + links[line, d, 1]]
            if not stirred:
                unsettled[line, place] = 0
                continue

            own: cython.p_short = cython.address(evidence[line, start])
            for i in range(n):
                belief[i] = own[i]
                score[i] = own[i]
            for d in range(2 * half):
                if links[line, d, 0] < 0:
                    continue
                received: cython.p_short = cython.address(messages[line, d, start])
                if links[line, d, 2]:
                    # A label that is already chosen counts in full, which breaks ties consistently.
                    ties: cython.p_short = _weights_towards(links, weights, line, start, d)
                    beside = cython.address(labels[links[line, d, 0], start + links[line, d, 1]])
                    for i in range(n):
                        belief[i] += received[i]
                        tie: cython.short = ties[i]
                        score[i] += tie if beside[i] else cython.cast(cython.short, -tie)
                else:
                    for i in range(n):
                        belief[i] += received[i]
                        score[i] += received[i]

            relabelled: cython.ushort = 0
            chosen = cython.address(labels[line, start])
            for i in range(n):
                # Where smoothness and data balance exactly, the data decide.
                deciding: cython.short = own[i]
                deciding = score[i] if score[i] else deciding
                label: cython.ushort = deciding > 0
                relabelled |= label ^ chosen[i]
                chosen[i] = label

            moved: cython.short = 0
            for d in range(2 * half):
                if links[line, d, 0] < 0:
                    continue
                ties = _weights_towards(links, weights, line, start, d)
                received = cython.address(messages[line, d, start])
                opposite: cython.Py_ssize_t = d - half if d >= half else d + half
                sent = cython.address(messages[links[line, d, 0], opposite, start + links[line, d, 1]])
                for i in range(n):
                    message: cython.short = belief[i] - received[i]
                    lowest: cython.short = -ties[i]
                    message = max(min(message, ties[i]), lowest)
                    up: cython.short = message - sent[i]
                    down: cython.short = -up
                    moved = max(moved, max(up, down))
                    sent[i] = message
            unsettled[line, place] = moved > 0 or relabelled > 0
            residual = max(residual, moved)
    return residual


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _weights_towards(
    links: cython.const[cython.int][:, :, ::1],
    weights: cython.short[:, :, ::1],
    line: cython.Py_ssize_t,
    start: cython.Py_ssize_t,
    d: cython.Py_ssize_t,
) -> cython.p_short:
    if d >= weights.shape[1]:
        start += links[line, d, 1]
        line = links[line, d, 0]
        d -= weights.shape[1]
    return cython.address(weights[line % weights.shape[0], d, start])
