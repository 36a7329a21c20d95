"""What the search for a maximum flow knows about one pixel."""

import cython

# The same layout as `solvers.network.NODE`.
Node = cython.struct(
    excess=cython.float,  # capacity left from the source if positive, or to the sink if negative
    stamp=cython.int,  # when `depth` was last known to be true
    depth=cython.uchar,  # arcs to the root, up to a cap
    parent=cython.schar,  # the arc to the parent; -1 at a root, -2 at an orphan
    tree=cython.schar,  # 1 for the source's, -1 for the sink's, 0 for neither
    queued=cython.schar,
)
