"""The MCP tools, over standard input and output or streamable HTTP."""

import importlib.metadata
import importlib.resources
import signal
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Protocol, runtime_checkable

import pydantic_core
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field
from starlette.applications import Starlette

from graphstore.errors import HopgraphError
from hopgraph.service.backend import Backend
from hopgraph.service.schemas import MAX_RESULT_COUNT, AskRequest, Question, ResultCount, RetrieveRequest, Text
from trainers.inference.decision import BAD_QUESTION

_MAX_PROGRAM_LENGTH = 10_000
_ANNOTATIONS = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)
_ASK_DESCRIPTION = (
    "Answer one self-contained question from the served data. Returns `answers` (best first), a `score` from 0 to 1, "
    "the `explanation`, and the `evidence` with its sources. Unless `status` is `answered`, there is no answer, and "
    "`explanation` says why."
)
_RETRIEVE_DESCRIPTION = (
    "Search the served documents or knowledge base. Returns the `k` best paragraphs or facts for a question, each with "
    "`title`, `text`, `score`, `file` and `line`. `via` is the link from an earlier result that led to it."
)
_SCHEMA_DESCRIPTION = "List the classes, columns and relations of the knowledge base. Programs use these names."

type Tool = Callable[..., Awaitable[CallToolResult]]
ContextText = Annotated[Text, Field(description="The text to answer from. It is not a file name.")]


@runtime_checkable
class _ProgramRunner(Protocol):
    """The methods of `KbAnswerer` that the program tools call."""

    def describe_schema(self) -> Mapping[str, object]: ...

    def run_program(self, text: str) -> Mapping[str, object]: ...


def _create_result(content: Mapping[str, object]) -> CallToolResult:
    """Convert `content`. An answer's lists are truncated to fit an agent's context, and `omitted` counts the rest."""
    if content.get("status") == BAD_QUESTION:
        raise ToolError(content["explanation"])
    fields, omitted_counts = dict(content), {}
    for key, value in content.items():
        if "answers" in content and isinstance(value, list) and len(value) > MAX_RESULT_COUNT:
            fields[key], omitted_counts[key] = value[:MAX_RESULT_COUNT], len(value) - MAX_RESULT_COUNT
    text = pydantic_core.to_json(fields | ({"omitted": omitted_counts} if omitted_counts else {}), inf_nan_mode="null")
    return CallToolResult(
        content=[TextContent(type="text", text=text.decode())], structured_content=pydantic_core.from_json(text)
    )


def create_mcp_server(backend: Backend) -> MCPServer:
    """Return a server with the tools that `backend` supports."""
    answerer = backend.answerer

    async def run_job[T](function: Callable[[T], Mapping[str, object]], request: T) -> CallToolResult:
        try:
            return _create_result(*await backend.queue.run_jobs(function, [request]))
        except HopgraphError as error:  # The SDK hides the messages of other exceptions from the client.
            raise ToolError(str(error)) from None

    async def ask(question: Question) -> CallToolResult:
        return await run_job(backend.ask, AskRequest(question=question))

    async def ask_with_optional_context(question: Question, context: ContextText | None = None) -> CallToolResult:
        return await run_job(backend.ask, AskRequest(question=question, context=context))

    async def ask_with_context(question: Question, context: ContextText) -> CallToolResult:
        return await ask_with_optional_context(question, context)

    async def retrieve(question: Question, k: ResultCount = 5) -> CallToolResult:
        return await run_job(backend.retrieve, RetrieveRequest(question=question, k=k))

    ask_tools: dict[str, Tool] = {
        "unsupported": ask,
        "optional": ask_with_optional_context,
        "required": ask_with_context,
    }
    tools: dict[str, tuple[Tool, str]] = {}
    if "ask" in backend.operations:
        tools["ask"] = ask_tools[backend.context_mode], _ASK_DESCRIPTION
    if "retrieve" in backend.operations:
        tools["retrieve"] = retrieve, _RETRIEVE_DESCRIPTION
    if "ask" in backend.operations and isinstance(answerer, _ProgramRunner):

        async def describe_schema() -> CallToolResult:
            return await run_job(lambda _: answerer.describe_schema(), None)

        async def run_program(program: Annotated[str, Field(max_length=_MAX_PROGRAM_LENGTH)]) -> CallToolResult:
            return await run_job(answerer.run_program, program)

        language = (importlib.resources.files(__package__) / "programs.txt").read_text("utf-8")
        tools |= {"describe_schema": (describe_schema, _SCHEMA_DESCRIPTION), "run_program": (run_program, language)}
    server = MCPServer("hopgraph", version=importlib.metadata.version("hopgraph"), log_level=None, subscriptions=False)
    for name, (function, description) in tools.items():
        server.add_tool(function, name, description=description, annotations=_ANNOTATIONS)
    return server


def create_http_app(backend: Backend) -> Starlette:
    """Return the route `/mcp`. It keeps no sessions, and leaves the `Host` and `Origin` checks to `AccessPolicy`."""
    security = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    return create_mcp_server(backend).streamable_http_app(
        json_response=True, json_cancel_on_disconnect=True, stateless_http=True, transport_security=security
    )


def serve_stdio(backend: Backend) -> None:
    """Serve until standard input is closed, or a signal terminates the process."""
    if threading.current_thread() is threading.main_thread():
        # The SDK reads standard input on a thread that cannot be cancelled, so an exception would not end the process.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
    create_mcp_server(backend).run("stdio")
