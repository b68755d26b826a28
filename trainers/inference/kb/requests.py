"""Batching of the additional model calls that the `kb` rules make.

The rules for one question are a generator, which yields a request and receives its result. `run_tasks` advances the
generators of many questions together, so that one model call serves all their pending requests.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Protocol


class Request(Protocol):
    @property
    def size(self) -> int:
        """The number of nodes and walks that the task keeps in memory while it waits."""


def run_tasks[RequestT: Request, Response, Result](
    tasks: Iterable[Generator[RequestT, Response, Result]],
    serve: Callable[[Sequence[RequestT]], Sequence[Response]],
    max_pending_size: int,
) -> list[Result]:
    """Run `tasks` to completion, and return their results in order.

    `serve` answers a batch of requests. A batch is closed when its total size reaches `max_pending_size`. Started
    tasks are resumed before new ones start, so that this also bounds memory.
    """
    results: dict[int, Result] = {}
    ready: deque[tuple[int, Generator[RequestT, Response, Result], Response | None]] = deque(
        (index, task, None) for index, task in enumerate(tasks)
    )
    while ready:
        waiting, requests, pending_size = [], [], 0
        while ready and pending_size < max_pending_size:
            index, task, response = ready.popleft()
            try:
                request = next(task) if response is None else task.send(response)
            except StopIteration as stop:
                results[index] = stop.value
                continue
            waiting.append((index, task))
            requests.append(request)
            pending_size += request.size
        responses = zip(waiting, serve(requests) if requests else (), strict=True)
        ready.extendleft(reversed([(index, task, response) for (index, task), response in responses]))
    return [results[index] for index in range(len(results))]
