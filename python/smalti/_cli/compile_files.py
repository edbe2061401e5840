"""`smalti compile kernel.mlir`. There are no operands, so the kernel is compiled and not run."""

import sys
from collections.abc import Sequence

from smalti._base import exit_status
from smalti._base.mlir_file import MlirKernel
from smalti._base.options import Options
from smalti._jax_compat import mosaic
from smalti._jax_compat.frames import Frame
from smalti._libtpu import verdicts
from smalti._report.report import Report
from smalti._session import session


def run(paths: Sequence[str], chips: Sequence[Options]) -> int:
    """Returns the exit status."""
    status = 0
    for path in paths:
        try:
            kernel = MlirKernel.read(path)
            call = kernel.export(mosaic.mosaic_version(None))
        except (OSError, ValueError) as error:
            print(f"error: {error}", file=sys.stderr)
            status = exit_status.FINDING
            continue
        place = Frame(*kernel.location) if kernel.location else None
        for options in chips:
            verdicts.check(
                verdicts.KernelToCompile(call, options, place, None, options.devices or 1), {}
            )
            if options.report:
                Report.so_far().write_draft(options.report)
    report = Report.so_far()
    for finding in report.findings:
        print(finding, file=sys.stderr)
    session.report_runs(report, chips)
    kinds = {finding.kind for finding in report.findings}
    if status or kinds - {"unsupported"}:
        return exit_status.FINDING
    return exit_status.UNSUPPORTED if kinds else 0
