"""The HTML report."""

from markupsafe import Markup

from .markdown import job_summary
from .model import Run


def html_report(run: Run) -> str:
    return Markup('<!doctype html><meta charset="utf-8"><pre>{}</pre>').format(job_summary(run))
