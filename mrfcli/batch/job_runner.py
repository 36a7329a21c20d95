"""The steps around every job: resuming, protecting existing files, permissions and the receipt."""

from collections.abc import Callable

from mrfcli.batch.conflicts import check_output_conflicts
from mrfcli.batch.job import Job, Summary
from mrfcli.batch.plan import list_outputs
from mrfcli.errors import InputError, UsageError
from mrfcli.io.permissions import inherit_permissions
lazy from mrfcli.batch import receipts


def run_unless_done(job: Job, execute: Callable[[Job], Summary]) -> Summary:
    """Return `execute(job)`, or the summary of an equivalent earlier run with `resumed` set."""
    has_receipt = (job.record or job.resume) and job.output is not None
    fingerprint = receipts.job_fingerprint(job) if has_receipt else ""
    if job.resume:
        if has_receipt and (summary := receipts.earlier_summary(job.writes, fingerprint)):
            return summary | job.paths() | {"resumed": True}
        try:  # deferred from planning, because the outputs of a finished job are not replaced
            check_output_conflicts(list_outputs(job), job.reads, job.overwrite)
        except UsageError as error:
            raise InputError(str(error)) from None
    with inherit_permissions(job.reads):
        summary = execute(job)
        if has_receipt:
            receipts.leave_receipt(job.writes, fingerprint, summary)
    return summary
