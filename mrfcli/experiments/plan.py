"""Turns an experiment into its runs, and finds before any starts whatever would make them all fail."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mrfcli import io
from mrfcli.batch.job import Job
from mrfcli.batch.naming import companion_path, get_file_id, get_log_path
from mrfcli.batch.recipe import FITTED_SPEC, recipe_named
from mrfcli.batch.recipes import TAGS
from mrfcli.batch.sizes import shape_of_size
from mrfcli.batch.sources import Source, find_sources
from mrfcli.errors import UsageError
from mrfcli.experiments.experiment import SAMPLE, Experiment, Scoring, read_config
from mrfcli.experiments.sweep import MOST_RUNS, cell, shown
from mrfcli.spec.presets import preset_names
from mrfcli.spec.request import Request

_DENOISING_PRESETS = ("binary", "labels", "grey", "photo", "photo-fast")
_DEFAULT_SIZE = "256x256"
_NOISY = "noisy"
_LONGEST_FOLDER_NAME = 120


class Noising(Struct, frozen=True):
    """A noisy copy of a clean input, which all the runs with that noise share."""

    clean: Path
    noisy: Path
    amounts: dict[str, Any]
    options: dict[str, Any]


class Run(Struct, frozen=True, kw_only=True):
    """One cell of the sweep.

    Attributes:
        name: the input as the experiment gave it; empty for a draw from the prior.
        settings: the swept values, by column.
        scoring: with its mask as this input's own file.
    """

    name: str
    settings: dict[str, Any]
    job: Job
    noising: Noising | None = None
    truth: Path | None = None
    scoring: Scoring = Scoring()

    @property
    def output(self) -> Path:
        assert self.job.output
        return self.job.output

    @property
    def source_paths(self) -> list[Path]:
        """The user's files that the run's outputs and scores are derived from."""
        paths = [
            self.noising.clean if self.noising and path == self.noising.noisy else path
            for path in self.job.reads
        ]
        return [*paths, *(Path(path) for path in (self.truth, self.scoring.mask) if path)]

    @property
    def title(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.settings.items())]).strip()


class _Input(Struct, frozen=True):
    """An input, the files that go with it, and what its outputs' names start with."""

    source: Source
    stem: Path
    truth: Path | None = None
    companions: dict[str, tuple[Path, ...]] = {}
    scoring: Scoring = Scoring()


def plan_runs(experiment: Experiment, folder: Path, overwrite: bool) -> list[Run]:
    """Every input under every setting, with absolute paths. The working folder must be the experiment's."""
    inputs = (
        [_Input(Source(Path()), Path(SAMPLE))]
        if experiment.command == SAMPLE
        else _inputs(experiment, folder)
    )
    settings = list(product(*(axis.values for axis in experiment.sweep)))
    if len(settings) * len(inputs) > MOST_RUNS:
        raise UsageError(
            f"sweep: {len(settings) * len(inputs):,} runs are more than the limit of {MOST_RUNS:,}"
        )
    runs = [run for values in settings for run in _runs_of(experiment, values, inputs, folder)]
    if experiment.score != Scoring() and not any(run.truth for run in runs):
        raise UsageError("score: there is no 'truth' to score against")
    return [replace(run, job=replace(run.job, overwrite=overwrite)) for run in runs]


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{key}: {error}") from None


def _inputs(experiment: Experiment, folder: Path) -> list[_Input]:
    sources, failures = find_sources(experiment.inputs)
    for failure in failures.values():
        raise UsageError(f"inputs: {failure.message}")
    sources = [each for each in sources if not (each.found and _is_output(each.path, folder))]
    others = {source: _files_with(source, experiment) for source in sources}
    # `*.png` also sweeps up the truths and masks that lie beside the inputs.
    taken = {
        get_file_id(path)
        for source, files in others.items()
        for paths in files.values()
        for path in paths
        if path != source.path.absolute()
    }
    sources = [each for each in sources if not (each.found and get_file_id(each.path) in taken)]
    if not sources:
        raise UsageError("inputs: every file that matches is an output, a truth or a mask")
    inputs = []
    for source, stem in zip(sources, _distinct_stems(sources)):
        files = others[source]
        for key, paths in {"inputs": (source.path,), **files}.items():
            for path in paths:
                if not path.is_file():
                    raise UsageError(f"{key}: there is no file {path}")
        truth, mask = (files.pop(key, (None,))[0] for key in ("truth", "score.mask"))
        mask = mask or files.get("mask", (None,))[0]  # what a run leaves alone is not its error
        inputs.append(_Input(source, stem, truth, files, replace(experiment.score, mask=mask and str(mask))))
    return inputs


def _is_output(path: Path, folder: Path) -> bool:
    tag = io.split_name(path)[0].rpartition(".")[2]
    return tag in (*TAGS.values(), _NOISY) and path.resolve().is_relative_to(folder.resolve())


def _files_with(source: Source, experiment: Experiment) -> dict[str, tuple[Path, ...]]:
    """The truth, masks and the like of one input, by their keys."""
    single = {"truth": experiment.truth, "score.mask": experiment.score.mask}
    files = {}
    for key, places in (
        {key: (place,) for key, place in single.items() if place} | experiment.companions
    ).items():
        with _blaming(key):
            files[key] = tuple(companion_path(place, source).absolute() for place in places)
    return files


def _distinct_stems(sources: list[Source]) -> list[Path]:
    """The inputs' stems; if any two agree, with the suffixes and then the folders that tell them apart."""
    paths = [Path(os.path.abspath(source.path)) for source in sources]  # noqa: PTH100 - links keep their names
    stems = [Path(io.split_name(path)[0]) for path in paths]
    common = os.path.commonpath([path.parent for path in paths])
    whole = [path.relative_to(common) for path in paths]
    for names in (stems, [path.parent / stem for path, stem in zip(whole, stems)]):
        if len({str(name).casefold() for name in names}) == len(names):
            return names
    return whole


def _runs_of(
    experiment: Experiment, values: tuple[Any, ...], inputs: list[_Input], folder: Path
) -> Iterator[Run]:
    swept = {axis.key: value for axis, value in zip(experiment.sweep, values)}
    columns = {axis.name: cell(value) for axis, value in zip(experiment.sweep, values)}
    place = folder / _folder_name(swept)
    noise = experiment.noise | {key[6:]: swept.pop(key) for key in list(swept) if key.startswith("noise.")}
    options = experiment.options | ({"size": swept.pop("size")} if "size" in swept else {})
    request = _request(experiment, swept)
    if experiment.command == SAMPLE:
        options = _sample_options(options, noise)
    elif "size" in options:
        raise UsageError(f"sweep: size is a key of the command {SAMPLE} only")
    if noise and noise.keys() == {"seed"}:
        raise UsageError("noise: a seed is given, but no kind of noise such as 'flip: 0.1'")
    if noise:
        noise.setdefault("seed", request.given("inference.seed") or 0)
    for each in inputs:
        source, noising, truth = each.source.path.absolute(), None, each.truth
        if noise:
            name = f"{each.stem}.{_NOISY}{io.output_suffix(source)}"
            noising = Noising(source, folder / _NOISY / _folder_name(noise) / name, noise, options)
            truth = truth or (source if experiment.command == "denoise" else None)
        output = place / f"{each.stem}{_ending(experiment, source, options)}"
        job = Job(
            command=experiment.command,
            input=b"" if experiment.command == SAMPLE else noising.noisy if noising else source,
            output=output,
            request=request,
            log=get_log_path(output),
            companions=each.companions,
            extras={FITTED_SPEC.name: Path(f"{output}.spec.yaml")},
            options=options,
            record=True,
            resume=True,
        )
        name = "" if experiment.command == SAMPLE else each.source.path.as_posix()
        scoring = each.scoring
        if scoring.match == "auto":
            scoring = replace(scoring, match=_finds_nameless_classes(job))
        yield Run(name=name, settings=columns, job=job, noising=noising, truth=truth, scoring=scoring)


def _finds_nameless_classes(job: Job) -> bool:
    """Whether labels only rank the classes by brightness, so that the truth may number them otherwise."""
    is_guided = job.companions.keys() & {"seeds", "prior"} or "box" in job.options
    is_named = any(isinstance(job.request.given(key), list) for key in ("labels", "unary.classes"))
    return job.command == "segment" and not (is_guided or is_named)


def _request(experiment: Experiment, swept: dict[str, Any]) -> Request:
    """The config, then the fixed keys, then the swept ones; refused if no preset of the command suits."""
    request = experiment.config
    if "config" in swept:
        with _blaming("sweep"):
            request = read_config(swept.pop("config"))
    request = request.setting(experiment.fixed, "set").setting(swept, "sweep")
    candidates = _DENOISING_PRESETS if experiment.command == "denoise" else (experiment.command,)
    refusals = []
    for preset in (name for name in candidates if name in preset_names()):
        try:
            request.resolve(preset)
        except UsageError as error:
            refusals.append(error)
        else:
            return request
    raise refusals[0]


def _sample_options(options: dict[str, Any], noise: dict[str, Any]) -> dict[str, Any]:
    if noise:
        raise UsageError(f"sweep: the command {SAMPLE} has no input to add noise to")
    size = options.get("size", _DEFAULT_SIZE)
    with _blaming("size"):
        return {
            "shape": list(shape_of_size("x".join(map(str, size)) if isinstance(size, list) else str(size)))
        }


def _ending(experiment: Experiment, source: Path, options: dict[str, Any]) -> str:
    suffix = experiment.format and f".{experiment.format.lstrip('.')}"
    if suffix:
        with _blaming("format"):
            io.format_named(suffix)
    if experiment.command == SAMPLE:
        return suffix or (".png" if len(options["shape"]) == 2 else ".tif")
    recipe = recipe_named(experiment.command)
    return f".{recipe.tag}{suffix or recipe.suffix(source)}"


def _folder_name(settings: dict[str, Any]) -> str:
    """`alpha=1.5,method=lbp`. It depends on no other run, so a sweep can grow and keep what it has."""
    exact = ",".join(
        f"{key.removeprefix('pairwise.').removeprefix('inference.')}={shown(value)}"
        for key, value in sorted(settings.items())
    )
    plain = re.sub(r"[^a-z0-9=,._+-]+", "_", exact.lower())[:_LONGEST_FOLDER_NAME]
    if plain != exact:
        plain += "-" + hashlib.sha256(exact.encode(errors="surrogatepass")).hexdigest()[:8]
    return plain or "default"
