"""The routes: REST, server-sent events, MCP, health checks and metrics."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache, partial
from typing import Any

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from erstwhile import auth, operations
from erstwhile.agent.client import AGENT_PATH
from erstwhile.backends.followers import Follower
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, TooLargeError, UnavailableError
from erstwhile.mcp import Context, build_server
from erstwhile.operations import maintenance
from erstwhile.server import openapi
from erstwhile.server.middleware import AccessMiddleware, Metrics, ObservabilityMiddleware
from erstwhile.server.service import RequestState, Service, error_response
from erstwhile.server.websocket import Connection
from erstwhile.text.json_text import compact_json
from erstwhile.types.base import JsonObject, parse_arguments

_KEY_CHECK_INTERVAL = 1
_HEARTBEAT_INTERVAL = 15
# Most of these threads only wait for a workspace's write lock, and readers must not queue behind them.
_MAX_THREADS = 128


async def stream_events(service: Service, request: Request) -> StreamingResponse:
    state = RequestState.of(request.scope)
    parameters: dict[str, Any] = dict(request.query_params)
    if len(tags := request.query_params.getlist("tags")) > 1:
        parameters["tags"] = tags
    query = parse_arguments(maintenance.events.input, parameters, service.local.config.limits).model_dump(
        by_alias=False, exclude_unset=True
    )
    if resume := request.headers.get("last-event-id"):
        # A browser reconnects to the same URL, whose lastCount would skip what it has missed.
        query |= {"cursor": resume, "last_count": None}
    read = partial(service.run, state, maintenance.events)
    follower = await to_thread.run_sync(Follower, read, query, None, service.local.poll_seconds)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(_sse_frames(service, state, follower), media_type="text/event-stream", headers=headers)


async def _sse_frames(service: Service, state: RequestState, follower: Follower) -> AsyncIterator[str]:
    # An id without data sets where a client resumes, should the connection drop before the first event.
    yield f"retry: 1000\nid: {follower.cursor}\n\n" if follower.starts_now else "retry: 1000\n\n"
    checked_at = sent_at = time.monotonic()
    try:
        async for event in follower.ticks():
            if service.closing.is_set():
                return
            if time.monotonic() - checked_at >= _KEY_CHECK_INTERVAL:
                # A store outage doesn't end the stream. No events can be read during it, so none can leak.
                with suppress(UnavailableError):
                    await to_thread.run_sync(auth.authenticate, service.local.store, state.token)
                checked_at = time.monotonic()
            if event or time.monotonic() - sent_at >= _HEARTBEAT_INTERVAL:
                yield f"id: {event.cursor}\ndata: {_one_line(event.model_dump_json())}\n\n" if event else ":\n\n"
                sent_at = time.monotonic()
    except ErstwhileError as error:
        yield f"event: error\ndata: {compact_json(error.reply())}\n\n"


def _one_line(text: str) -> str:
    """Escapes three characters that JSON allows in a string, but at which many clients split lines."""
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def create_app(service: Service, page: ASGIApp | None = None) -> FastAPI:
    mcp = _mcp_sessions(service)
    metrics = Metrics(service.local.store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = _MAX_THREADS
        async with mcp.run():
            yield

    # FastAPI's own documentation pages load scripts from a CDN, so they are off.
    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = cache(openapi.document)  # type: ignore[method-assign]
    app.router.routes.append(Route("/mcp", StreamableHTTPASGIApp(mcp), methods=["POST"]))

    @app.post("/v1/tools/{name}")
    async def call(name: str, request: Request) -> Response:
        state, operation, body = RequestState.of(request.scope), operations.find(name), await request.body()
        service.authorize(state, operation)
        return await to_thread.run_sync(
            lambda: JSONResponse(operation.reply(service.run(state, operation, _parse_body(body))))
        )

    @app.get("/v1/tools")
    def list_tools(request: Request) -> Response:
        key = RequestState.of(request.scope).key
        tools = operations.catalogue(service.local.config)
        return JSONResponse({"tools": [tool for tool in tools if key and key.permits(tool["permission"])]})

    @app.get("/v1/events")
    async def events(request: Request) -> Response:
        return await stream_events(service, request)

    @app.websocket(AGENT_PATH)
    async def agent(socket: WebSocket) -> None:
        await Connection(service, socket).serve()

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    def readiness() -> Response:
        if service.closing.is_set() or not service.local.store.is_available():
            raise UnavailableError("the server is stopping, or its store doesn't answer")
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    def render_metrics() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(ErstwhileError)
    async def handle_error(_: Request, error: ErstwhileError) -> Response:
        return error_response(error)

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        error_class = NotFoundError if error.status_code == NotFoundError.status else InvalidError
        reply = error_class(
            f"{error.detail}; tools are at POST /v1/tools/NAME, and /openapi.json lists all routes"
        ).reply()
        return JSONResponse(reply, error.status_code, error.headers)

    app.add_middleware(AccessMiddleware, service, page)
    if origins := service.local.config.serving.allowed_origins:
        app.add_middleware(CORSMiddleware, origins, ["GET", "POST"], ["*"], expose_headers=["Retry-After"])
    app.add_middleware(ObservabilityMiddleware, metrics)
    return app


def _parse_body(body: bytes) -> object:
    try:
        return json.loads(body) if body.strip() else {}
    except RecursionError:
        raise TooLargeError("the nesting of the request is past the limit (limits.json_depth)") from None
    except ValueError as error:
        raise InvalidError(f"the body is not valid JSON: {error}") from None


def _mcp_sessions(service: Service) -> StreamableHTTPSessionManager:
    config = service.local.config
    offered = [
        operation
        for operation in operations.select(config.serving.mcp_tools or operations.AGENT_GROUPS)
        if operations.is_offered(operation, config)
    ]

    def state(context: Context) -> RequestState:
        assert context.request is not None
        return RequestState.of(context.request.scope)

    def call(context: Context, name: str, arguments: JsonObject) -> JsonObject:
        operation = operations.find(name)
        try:
            return operation.reply(service.run(state(context), operation, arguments))
        except ErstwhileError as error:
            return error.reply()

    server = build_server(
        offered, call, lambda context, permission: bool((key := state(context).key) and key.permits(permission))
    )
    # Without sessions, any server behind a load balancer can take any request.
    limit = config.limits.request_bytes
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=limit)
