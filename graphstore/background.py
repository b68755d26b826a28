"""A background thread whose lifetime is a `with` block."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def run_in_background(target: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `target` on a thread. It must return once its event is set, which happens when the block exits."""
    stop_event = threading.Event()
    thread = threading.Thread(target=target, args=(stop_event,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
