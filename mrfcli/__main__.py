"""The `mrf` process. It is often run once for each small image, so it sheds what only a long life repays."""

import gc
import os
import sys
from contextlib import suppress

from mrfcli.blas import set_blas_environment


def main() -> None:
    set_blas_environment()
    # Imports make many objects and no garbage, so collecting at the usual pace only slows them.
    gc.set_threshold(200_000)
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by whatever started this
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
    try:
        import signal

        from mrfcli.cli.root import run

        # A polite kill, as from a job scheduler, unwinds the stack, which removes drafts and ends workers.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # `run` has reported it
            stream.flush()
    if sys.gettrace() or sys.getprofile():  # coverage and profilers report at a normal exit
        sys.exit(status)
    # Every output is closed by now, and taking the interpreter apart is slower than solving a small image.
    os._exit(status)


if __name__ == "__main__":
    main()
