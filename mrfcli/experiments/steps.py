"""The work of one run. Each step is a top-level function, for any process or cluster to carry out."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

import mrfcli
from mrfcli import io
from mrfcli.batch import receipts
from mrfcli.batch.conflicts import IMAGE, Output, check_output_conflicts
from mrfcli.batch.execute import plain, run_job
from mrfcli.batch.extras import write_spec
from mrfcli.batch.job import Job, Summary
from mrfcli.batch.job_runner import run_unless_done
from mrfcli.batch.noising import noise_file
from mrfcli.batch.recipe import FITTED_SPEC
from mrfcli.batch.scoring import Scores, convert_scores, score_files
from mrfcli.batch.tables import write_log
from mrfcli.experiments.experiment import SAMPLE
from mrfcli.experiments.plan import Noising, Run
from mrfcli.io.permissions import inherit_permissions
from mrfcli.tasks.score import ScoreKind

_SCORING_VERSION = 2  # increment when scores change for the same files, so that stored ones are recomputed
_READING_OPTIONS = ("volume", "channel_axis", "has_alpha")
_NOISE_OPTIONS = (*_READING_OPTIONS, "strip_metadata")


def make_noisy(noising: Noising, overwrite: bool) -> None:
    """Write a noisy input, unless it is there already."""
    digest = _noise_digest(noising)
    if receipts.earlier_summary([noising.noisy], digest) is None:
        check_output_conflicts([Output(noising.noisy, IMAGE)], [noising.clean], overwrite)
        with inherit_permissions([noising.clean]):
            noise_file(
                noising.clean,
                noising.noisy,
                **_select_options(noising.options, _NOISE_OPTIONS),
                **noising.amounts,
            )
            receipts.leave_receipt([noising.noisy], digest, {})


def is_done(run: Run) -> bool:
    """Whether a run's outputs are there, unchanged, and made from the inputs and settings as they are now."""
    if run.noising and receipts.earlier_summary([run.noising.noisy], _noise_digest(run.noising)) is None:
        return False
    return receipts.earlier_summary(run.job.writes, receipts.job_fingerprint(run.job)) is not None


def _noise_digest(noising: Noising) -> str:
    return receipts.fingerprint(
        [noising.amounts, _select_options(noising.options, _NOISE_OPTIONS)], [noising.clean]
    )


def _select_options(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def solve(job: Job) -> Summary:
    """Write a run's outputs, unless they are there already."""
    return run_unless_done(job, _draw_sample) if job.command == SAMPLE else run_job(job)


def _draw_sample(job: Job) -> Summary:
    assert job.output and job.log
    result = mrfcli.sample(tuple(job.options["shape"]), config=job.request)
    (io.write_map if result.image.dtype.kind == "f" else io.write_labels)(job.output, result.image)
    write_log(job.log, result.log)
    write_spec(job.extras[FITTED_SPEC.name], result.spec)
    statistics = {name: value for name, value in result.details.items() if isinstance(value, float)}
    return plain(result.summary() | {"statistics": statistics})


def score_digest(run: Run) -> str:
    """Stands for all that a run's scores depend on."""
    assert run.truth
    options = msgspec.structs.replace(run.scoring, by="auto", mask=None)
    masks = [Path(run.scoring.mask)] if run.scoring.mask else []
    return receipts.fingerprint(
        [_SCORING_VERSION, options, _select_options(run.job.options, _READING_OPTIONS)],
        [run.output, run.truth, *masks],
    )


def score(item: tuple[Run, str]) -> tuple[str, dict[str, Any] | None]:
    """A run's digest and scores; no scores if the digest is the earlier one that is given."""
    run, earlier = item
    assert run.truth
    if (digest := score_digest(run)) == earlier:
        return digest, None
    return digest, _score_run(run, run.scoring.kind)


def convert_run_scores(kind: ScoreKind, item: tuple[Run, Scores]) -> Scores:
    """Return a run's scores in the kind that the experiment's runs have in common."""
    run, scores = item
    return convert_scores(scores, kind, partial(_score_run, run))


def _score_run(run: Run, kind: ScoreKind) -> Scores:
    assert run.truth
    options = run.scoring
    scores = score_files(
        run.output,
        run.truth,
        kind=kind,
        mask=Path(options.mask) if options.mask else None,
        ignore=options.ignore,
        match=options.match is True,
        data_range=options.data_range,
        **_select_options(run.job.options, _READING_OPTIONS),
    )
    return {name: "inf" if value == math.inf else value for name, value in scores.items()}
