"""`mrf sample`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mrfcli.batch.sizes import shape_of_size
from mrfcli.cli import options
from mrfcli.cli.options import PATH
from mrfcli.cli.progress import iteration_progress
from mrfcli.cli.reporting import conclude, counted
from mrfcli.errors import InputError, UsageError

if TYPE_CHECKING:
    from mrfcli.io import Document, Frame
    from mrfcli.model.arrays import Array

_FRAME_MILLISECONDS = 80


@click.command(
    epilog=options.examples(
        "mrf sample --size 512x512 --alpha 0.88 -o ising.png",
        "mrf sample --size 256 -k 5 --alpha 2 --method gibbs --animation domains.gif",
    )
)
@click.option(
    "--size", type=shape_of_size, metavar="WxH[xD]", help="In pixels.  [default: the field map's, or 256x256]"
)
@options.spec_flag("-k", "--labels", key="labels", metavar="COUNT", help="How many labels.  [default: 2]")
@click.option(
    "-o", "--output", type=PATH, help="The labels.  [default: sample.png, or sample.tif for a volume]"
)
@options.spec_options
@options.spec_flag(
    "--field",
    key="sampling.field",
    metavar="NATS",
    help="An external field in favour of the last label, or [a, b, ...] for each label.  [default: 0]",
)
@click.option(
    "--field-map", type=PATH, metavar="FILE", help="A further field at each pixel, in nats (.npy, TIFF)."
)
@options.spec_flag(
    "--start", key="sampling.start", metavar="auto|random|ordered", help="The first state.  [default: auto]"
)
@click.option("--animation", type=PATH, metavar="FILE", help="Also write the chain's progress (GIF or TIFF).")
@click.option("--frames", type=click.IntRange(1, 1000), default=50, help="The most frames in the animation.")
@click.option("--log", type=PATH, metavar="FILE", help="Energy and magnetisation.  [default: OUTPUT.log.csv]")
@click.option("--no-log", is_flag=True, help="Write no log.")
@options.overwrite_option
@options.jobs_option
@options.memory_option
@options.report_options
def sample(
    size: tuple[int, ...] | None,
    output: str | None,
    field_map: str | None,
    animation: str | None,
    frames: int,
    log: str | None,
    no_log: bool,
    overwrite: bool,
    jobs: int | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Draw an image from an Ising or Potts prior, or from the prior of a learned spec."""
    from mrfcli import io
    from mrfcli.batch.conflicts import IMAGE, LOG, Output, check_output_conflicts
    from mrfcli.batch.job import Job
    from mrfcli.batch.naming import get_log_path, is_folder
    from mrfcli.batch.tables import write_log
    from mrfcli.io.permissions import inherit_permissions
    from mrfcli.machine import available_cores
    from mrfcli.tasks.sample import sample as draw
    from mrfcli.threads import thread_limit

    if log and no_log:
        raise UsageError("--log and --no-log contradict each other")
    request = options.given_request()
    local = _read_field_map(Path(field_map)) if field_map else None
    shape = size or (local.shape if local else (256, 256))
    name = "sample.png" if len(shape) == 2 else "sample.tif"
    target = Path(output or ".", name) if not output or is_folder(output) else Path(output)
    log_file = None if no_log else Path(log or get_log_path(target))
    extras = {"animation": Path(animation)} if animation else {}
    input_paths = [Path(field_map)] if field_map else []
    job = Job(command="sample", input=b"", output=target, log=log_file, extras=extras)
    outputs = [Output(target, IMAGE, is_explicit=target == Path(output or "."))]
    outputs += [Output(path, IMAGE, is_explicit=True) for path in extras.values()]
    outputs += [Output(log_file, LOG)] if log_file else []
    check_output_conflicts(outputs, [*input_paths, *request.files], overwrite)
    _check_format(target, shape, 1)
    if animation:
        _check_format(Path(animation), shape[-2:], frames)

    with thread_limit(jobs or available_cores()), iteration_progress(quiet):
        result = draw(
            shape, field=local.pixels if local else None, frames=frames if animation else 0, config=request
        )
    write = io.write_map if result.image.dtype.kind == "f" else io.write_labels
    with inherit_permissions(input_paths):
        write(target, result.image, _like([result.image]))
        if animation:
            states = list(result.maps["frames"])
            palette = io.label_palette(max(int(state.max()) for state in states) + 1)
            io.write_labels(Path(animation), states, _like(states), palette=palette)
        if log_file:
            write_log(log_file, result.log)
    line = (
        f"{target}: {result.method}, alpha {result.alpha:.12g}, energy {result.energy:.7g}, magnetisation "
        f"{result.details['magnetisation']:.3f}, {counted(result.iterations, 'sweep')}, "
        f"{sum(result.seconds.values()):.2f} s"
    )
    line = "; ".join([line, *result.warnings])
    conclude(job.paths() | {"input": None} | result.summary(), line, as_json=as_json, quiet=quiet)


def _read_field_map(path: Path) -> Frame:
    """Return the upright field, with pages as slices and 0 at invalid samples."""
    import numpy as np

    from mrfcli import io
    from mrfcli.io.orientation import reorient_frame
    from mrfcli.io.scores import merge_alpha_class

    document = io.open_image(path)
    if len(document.frames) > 1:
        document = io.open_image(path, volume=True)
    frame = merge_alpha_class(reorient_frame(document.frames[0], 1))
    valid_samples = io.get_valid_samples(frame)
    if valid_samples is None:
        return frame
    return io.Frame(np.where(valid_samples.reshape(frame.pixels.shape), frame.pixels, 0), frame.channel_axis)


def _like(arrays: list[Array]) -> Document:
    from msgspec import structs

    from mrfcli import io

    duration = _FRAME_MILLISECONDS if len(arrays) > 1 else None
    return structs.replace(io.document_of(*(io.Frame(array, duration=duration) for array in arrays)), loop=0)


def _check_format(path: Path, shape: tuple[int, ...], frames: int) -> None:
    import numpy as np

    from mrfcli import io

    try:
        io.check_output(path, _like([np.broadcast_to(np.uint8(0), shape)] * frames), "labels")
    except InputError as error:
        raise UsageError(str(error)) from None
