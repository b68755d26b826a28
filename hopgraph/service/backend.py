"""The loaded model that HTTP and MCP share, and the queue that serializes calls to it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from graphstore.errors import HopgraphError, InputError
from hopgraph.asking.answer import Answer
from hopgraph.retrieving.base import Retrieval
from hopgraph.service.schemas import AskRequest, ContextMode, Operation, RetrieveRequest
from trainers.inference.decision import BAD_QUESTION

if TYPE_CHECKING:
    from hopgraph.asking.answerer import Answerer

log = logging.getLogger("hopgraph")

_CONTEXT_FIELDS = ("context", "passage", "paragraphs", "graph")


class OverloadedError(HopgraphError):
    """The request was not run, and may be repeated."""


class UnavailableError(HopgraphError):
    """The served run or data set does not support the operation."""


class RequestQueue:
    """Runs jobs one at a time on one thread, because models are not thread-safe and already use all cores."""

    def __init__(self, max_length: int) -> None:
        self.length, self._max_length, self._is_closed = 0, max_length, False
        self._lock, self._executor = asyncio.Lock(), ThreadPoolExecutor(1, "hopgraph-model")

    async def run_jobs[RequestT, ResultT](
        self,
        function: Callable[[RequestT], ResultT],
        requests: Iterable[RequestT],
        is_disconnected: Callable[[], Awaitable[bool]] | None = None,
    ) -> list[ResultT]:
        """Apply `function` to each of `requests`. Other callers' jobs run in between, in order of arrival.

        Raise `OverloadedError` if the queue is full or closed, or if `is_disconnected` returns true before a job.
        """
        if self.length >= self._max_length:
            raise OverloadedError(f"the server is busy with {self.length} requests, the limit of --max-queue")
        self.length += 1
        try:
            results = []
            for request in requests:
                async with self._lock:
                    if is_disconnected and await is_disconnected():
                        raise OverloadedError("the client has disconnected")
                    if self._is_closed:
                        raise OverloadedError("the server is shutting down")
                    results.append(await asyncio.wrap_future(self._executor.submit(function, request)))
            return results
        finally:
            self.length -= 1

    async def close(self) -> None:
        """Reject waiting and later jobs, and wait for the running one."""
        self._is_closed = True
        await asyncio.to_thread(self._executor.shutdown)


class Backend:
    """Loads the index and the model of `answerer` at once, so that failures are reported at startup."""

    def __init__(self, answerer: Answerer, max_queue: int) -> None:
        self.answerer, self.queue = answerer, RequestQueue(max_queue)
        self.context_mode: ContextMode = "optional" if "context" in answerer.CONTEXT_KEYS else "unsupported"
        self._load_errors: dict[Operation, str] = {}
        try:
            answerer.read_context(None)
        except InputError:
            self.context_mode = "required"
            self._load_errors["retrieve"] = "the model has no KB or corpus"
        else:
            # Either part is useful alone: a corpus can be searched offline, where its reader cannot be downloaded.
            self._load_operation("retrieve", lambda: answerer.searcher)
            self._load_operation("ask", answerer.require_snapshot)
        self.operations: list[Operation] = [name for name in ("ask", "retrieve") if name not in self._load_errors]

    def _load_operation(self, operation: Operation, load: Callable[[], object]) -> None:
        try:
            load()
        except HopgraphError as error:
            if self._load_errors:
                raise
            log.warning("%s is unavailable: %s", operation, error)
            self._load_errors[operation] = str(error)

    def _require_operation(self, operation: Operation) -> None:
        if operation in self._load_errors:
            raise UnavailableError(f"{operation} is unavailable: {self._load_errors[operation]}")

    def _validate_context_fields(self, names: list[str]) -> None:
        if len(names) > 1:
            raise InputError(f"give only one of {' and '.join(names)}")
        if names and names[0] not in self.answerer.CONTEXT_KEYS:
            raise InputError(f"a {self.answerer.task} model takes no {names[0]}")
        if not names and self.context_mode == "required":
            raise InputError("this model answers from a passage; send its text as context")

    def ask(self, request: AskRequest) -> Answer:
        """Answer one question. Batching would pad it, and make its score depend on other clients' questions.

        All values are JSON, and `Answerer` opens only `Path` objects, so a request cannot name a file.
        """
        self._require_operation("ask")
        record = request.model_dump(exclude_none=True)
        try:
            self._validate_context_fields([name for name in _CONTEXT_FIELDS if name in record])
            context = self.answerer.read_context(record.pop("context")) if "context" in record else None
        except InputError as error:
            answer = self.answerer.create_blank_answer(request.question)
            answer.update(status=BAD_QUESTION, explanation=str(error))
        else:
            (answer,) = self.answerer.iterate_answers([record], context)
        if request.id is not None:
            answer.setdefault("id", str(request.id))
        return answer

    def retrieve(self, request: RetrieveRequest) -> Retrieval:
        self._require_operation("retrieve")
        return self.answerer.retrieve(request.question, request.k)
