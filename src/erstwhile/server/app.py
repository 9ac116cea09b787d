"""The routes: REST, server-sent events, MCP, health checks and metrics."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from anyio import to_thread
from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from erstwhile import operations
from erstwhile.agent.client import AGENT_PATH
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, TooLargeError, UnavailableError
from erstwhile.mcp import Context, build_server
from erstwhile.operations.base import Operation
from erstwhile.operations.episodic import append_event
from erstwhile.server import openapi
from erstwhile.server.events import stream_events
from erstwhile.server.middleware import AccessMiddleware, Metrics, ObservabilityMiddleware
from erstwhile.server.service import RequestState, Service, error_response, may_call
from erstwhile.server.websocket import Connection
from erstwhile.types.base import JsonObject

# For reads, authentication and health checks.
_MAX_THREADS = 128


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

        def run(operation: Operation[Any, Any]) -> Any:
            return service.run(state, operation, _parse_body(body))

        if operation is append_event and (event := await service.append_in_group(state, len(body), run)):
            return JSONResponse(operation.reply(event))
        return await service.in_thread(
            state, operation, len(body), lambda: JSONResponse(operation.reply(run(operation)))
        )

    @app.get("/v1/tools")
    def list_tools(request: Request) -> Response:
        key = RequestState.of(request.scope).key
        tools = operations.catalogue(service.local.config)
        return JSONResponse({"tools": [tool for tool in tools if may_call(key, operations.find(tool["name"]))]})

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
        with service.reads:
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

    async def in_thread(context: Context, operation: Operation[Any, Any], work: Callable[[], JsonObject]) -> JsonObject:
        assert context.request is not None
        size = int(context.request.headers.get("content-length", 0))
        try:
            return await service.in_thread(state(context), operation, size, work)
        except ErstwhileError as error:
            return error.reply()

    server = build_server(
        offered,
        call,
        lambda context, operation: may_call(state(context).key, operation),
        in_thread=in_thread,
    )
    # Without sessions, any server behind a load balancer can take any request.
    limit = config.limits.request_bytes
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=limit)
