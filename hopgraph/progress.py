"""Progress bars, on standard error."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

from graphstore.background import run_in_background
from graphstore.errors import HopgraphError
from graphstore.text.escaping import escape_line

if TYPE_CHECKING:
    from tqdm import tqdm

type ProgressUpdate = tuple[float, float, str]
"""`(completed, total, status_text)`."""

_LOG_INTERVAL_SECONDS = 15
"""If standard error is not a terminal, a log line at this interval replaces the bar."""


def create_progress_bar(title: str, enabled: bool, **tqdm_options: object) -> tqdm[NoReturn]:
    """Return a tqdm bar with `tqdm_options`, visible if `enabled` is set and standard error is a terminal."""
    from tqdm import tqdm

    return tqdm(
        desc=title, disable=not (enabled and sys.stderr.isatty()), leave=False, dynamic_ncols=True, **tqdm_options
    )


@contextlib.contextmanager
def watch_progress(
    title: str, read_progress: Callable[[], ProgressUpdate | None], initial_status: str, enabled: bool
) -> Iterator[None]:
    """Poll `read_progress` in a thread while the context is active. Show `initial_status` while it returns None."""

    def poll_progress(stop_event: threading.Event) -> None:
        with create_progress_bar(
            title, enabled, total=1, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}", postfix=initial_status
        ) as progress_bar:
            while not stop_event.wait(_LOG_INTERVAL_SECONDS if progress_bar.disable else 0.25):
                try:
                    completed, total, status_text = read_progress() or (0, 1, initial_status)
                except OSError, HopgraphError:  # The job creates and deletes these files concurrently.
                    continue
                status_text = escape_line(status_text)
                if progress_bar.disable:
                    print(f"{title}: {completed / max(total, 1):.0%}, {status_text}", file=sys.stderr, flush=True)
                else:
                    progress_bar.n = completed / max(total, 1)
                    progress_bar.set_postfix_str(status_text)

    with run_in_background(poll_progress) if enabled else contextlib.nullcontext():
        yield
