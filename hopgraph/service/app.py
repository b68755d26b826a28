"""The HTTP routes, and the middleware that applies the access policy to all of them."""

import base64
import hashlib
import importlib.metadata
import importlib.resources
import json
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import pydantic_core
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from graphstore.errors import HopgraphError
from hopgraph.retrieving.base import Retrieval
from hopgraph.service import schemas
from hopgraph.service.access import AccessPolicy
from hopgraph.service.backend import Backend, OverloadedError, UnavailableError
from hopgraph.service.schemas import AskRequest, AskResponse, Health, RetrieveRequest
from trainers.inference.decision import BAD_QUESTION

if TYPE_CHECKING:
    from starlette.applications import Starlette

log = logging.getLogger("hopgraph")

_ERROR_DESCRIPTIONS = {
    400: "The Host header is not allowed, or the body cannot be decoded.",
    401: "The token is missing or wrong.",
    403: "The request comes from a page of another origin.",
    413: f"The body has over {schemas.MAX_BODY_BYTES:,} bytes.",
    422: "The request is invalid.",
    501: "The served model does not support the operation.",
    503: "The queue is full, or the server is shutting down. Repeat the request after Retry-After seconds.",
}
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_BatchBody = Body(max_length=schemas.MAX_BATCH_SIZE)


def _create_json_response(content: object) -> Response:
    """Serialize `content` directly, since a response model would add and remove keys."""
    return Response(pydantic_core.to_json(content, inf_nan_mode="null"), media_type="application/json")


def _create_error_response(status_code: int, detail: str) -> Response:
    return Response(json.dumps({"detail": detail}), status_code, _ERROR_HEADERS.get(status_code), "application/json")


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        if "json" not in request.headers.get("content-type", ""):
            return _create_error_response(422, "send a JSON body with the header Content-Type: application/json")
        return _create_error_response(422, schemas.format_validation_errors(error.errors()))
    if isinstance(error, OverloadedError | UnavailableError):
        return _create_error_response(503 if isinstance(error, OverloadedError) else 501, str(error))
    if isinstance(error, HopgraphError):  # For example, the data set was overwritten in place.
        log.error("%s", error)
        return _create_error_response(500, str(error))
    return _create_error_response(500, "internal error; see the server's log")


def _render_page() -> tuple[str, Mapping[str, str]]:
    """Return the page with its style and script inline, and the headers that allow only those two."""
    directory = importlib.resources.files(__package__) / "page"
    html, hashes = (directory / "index.html").read_text("utf-8"), {}
    for tag, name in (("style", "page.css"), ("script", "page.js")):
        content = (directory / name).read_text("utf-8")
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{content}</{tag}>")
        hashes[tag] = base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()
    directives = [
        *(f"{name} 'none'" for name in ("default-src", "base-uri", "form-action", "frame-ancestors")),
        *(f"{tag}-src 'sha256-{digest}'" for tag, digest in hashes.items()),
        "connect-src 'self'",
        "img-src data:",
        "require-trusted-types-for 'script'",
    ]
    return html, {"Content-Security-Policy": "; ".join(directives)}


def _apply_policy(app: ASGIApp, policy: AccessPolicy) -> ASGIApp:
    """Return middleware that refuses requests before their bodies are read."""

    async def check_access(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = scope["type"] == "http" and policy.check_request(scope["path"], Headers(scope=scope))
        await (_create_error_response(*refusal) if refusal else app)(scope, receive, send)

    return check_access


def _create_question_router(backend: Backend, has_token: bool) -> APIRouter:
    responses: dict[int | str, dict[str, Any]] = {
        status_code: {"model": schemas.ErrorResponse, "description": description}
        for status_code, description in _ERROR_DESCRIPTIONS.items()
    }
    # `HTTPBearer` only adds the security scheme to the OpenAPI document.
    router = APIRouter(responses=responses, dependencies=[Depends(HTTPBearer(auto_error=False))] * has_token)
    run_jobs = backend.queue.run_jobs

    @router.post("/ask", response_model=AskResponse)
    async def ask(body: AskRequest, request: Request) -> Response:
        """Answer a question, with the reason and the evidence. A question without an answer also gets status 200."""
        (answer,) = await run_jobs(backend.ask, [body], request.is_disconnected)
        if answer["status"] == BAD_QUESTION:
            raise HTTPException(422, answer["explanation"])
        return _create_json_response(answer)

    @router.post("/ask/batch", response_model=list[AskResponse])
    async def ask_batch(body: Annotated[list[AskRequest], _BatchBody], request: Request) -> Response:
        """Answer each question, in order. One that the model cannot read gets the status `bad_question`."""
        return _create_json_response(await run_jobs(backend.ask, body, request.is_disconnected))

    @router.post("/retrieve", response_model=Retrieval)
    async def retrieve(body: RetrieveRequest, request: Request) -> Response:
        """Return the best paragraphs or facts for a question, best first."""
        return _create_json_response(*await run_jobs(backend.retrieve, [body], request.is_disconnected))

    @router.post("/retrieve/batch", response_model=list[Retrieval])
    async def retrieve_batch(body: Annotated[list[RetrieveRequest], _BatchBody], request: Request) -> Response:
        """Return the best paragraphs or facts for each question, in order."""
        return _create_json_response(await run_jobs(backend.retrieve, body, request.is_disconnected))

    return router


def create_app(backend: Backend, policy: AccessPolicy, mcp_app: Starlette | None) -> FastAPI:
    """Return the application for `backend`. The routes of `mcp_app` are added, under the same `policy` and limits."""
    app = FastAPI(
        title="hopgraph",
        summary="Question answering over graphs.",
        version=importlib.metadata.version("hopgraph"),
        docs=None,  # The documentation pages load scripts from a CDN.
        max_body_size=schemas.MAX_BODY_BYTES,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((RequestValidationError, HopgraphError, Exception), _handle_error),
        lifespan=mcp_app.router.lifespan_context if mcp_app else None,
    )
    app.add_middleware(_apply_policy, policy)
    app.include_router(_create_question_router(backend, bool(policy.token)))
    app.router.routes.extend(mcp_app.routes if mcp_app else ())
    page, page_headers = _render_page()

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return HTMLResponse(page, headers=page_headers)

    @app.get("/health")
    async def get_health() -> Health:
        """Describe the loaded model. This request is not queued, and needs no token."""
        return Health(
            task=backend.answerer.task,
            model=backend.answerer.source.model_name,
            operations=backend.operations,
            context=backend.context_mode,
            token_required=bool(policy.token),
            queue_length=backend.queue.length,
        )

    return app
