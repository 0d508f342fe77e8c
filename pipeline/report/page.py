"""Write the report, one self-contained HTML page, and tell whether it is current. Drawing is imported on use."""

from pathlib import Path

from pipeline.files import content_digest, digest, write_text
from pipeline.version import VERSION

FORMAT_VERSION = 1
_SWEEP_FILES = ("trials.csv", "rungs.csv", "sweep.json")


def write_report(
    path: Path, evaluation_path: Path, history_path: Path | None = None, sweep_folder: Path | None = None
) -> None:
    from pipeline.report.rendering import render

    stamp = _stamp(evaluation_path, history_path, sweep_folder)
    write_text(path, render(stamp, evaluation_path, history_path, sweep_folder))


def is_current_report(
    path: Path, evaluation_path: Path, history_path: Path | None = None, sweep_folder: Path | None = None
) -> bool:
    """Whether the page in `path` was made from these files as they are now."""
    try:
        with path.open("rb") as page:
            return _stamp(evaluation_path, history_path, sweep_folder).encode() in page.read(1000)
    except OSError:
        return False


def _stamp(evaluation_path: Path, history_path: Path | None, sweep_folder: Path | None) -> str:
    sources = [evaluation_path, history_path, *(sweep_folder and sweep_folder / name for name in _SWEEP_FILES)]
    return f"format {FORMAT_VERSION}, from {digest(VERSION, [path and content_digest(path) for path in sources])}"
