"""The routes."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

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

from erstwhile import tools
from erstwhile.agent.sockets import PATH as AGENT_PATH
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, TooLargeError, UnavailableError
from erstwhile.mcp import Context, build_server
from erstwhile.model.fields import JsonObject
from erstwhile.server import openapi
from erstwhile.server.agents import Connection
from erstwhile.server.events import stream_events
from erstwhile.server.gate import Gate
from erstwhile.server.observing import Metrics, Observer
from erstwhile.server.service import Service, Visit, refusal

# Most of these threads only wait for a workspace's turn to write, and readers must not queue behind them.
_THREADS = 128


def create_app(service: Service, page: ASGIApp | None = None) -> FastAPI:
    mcp = _mcp_sessions(service)
    metrics = Metrics(service.local.store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        async with mcp.run():
            yield

    # FastAPI's own documentation pages load scripts from a CDN, so they are off.
    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = cache(openapi.document)  # type: ignore[method-assign]
    app.router.routes.append(Route("/mcp", StreamableHTTPASGIApp(mcp), methods=["POST"]))

    @app.post("/v1/tools/{name}")
    async def call(name: str, request: Request) -> Response:
        visit, operation, body = Visit.of(request.scope), tools.find(name), await request.body()
        service.admit(visit, operation)
        return await to_thread.run_sync(
            lambda: JSONResponse(operation.reply(service.run(visit, operation, _json(body))))
        )

    @app.get("/v1/tools")
    def listing(request: Request) -> Response:
        key = Visit.of(request.scope).key
        return JSONResponse(
            {
                "tools": [
                    tool for tool in tools.catalogue(service.local.config) if key and key.permits(tool["permission"])
                ]
            }
        )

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
        if service.closing.is_set() or not service.local.store.answers():
            raise UnavailableError("the server is stopping, or its store doesn't answer")
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    def measurements() -> Response:
        return Response(metrics.page(), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(ErstwhileError)
    async def refuse(_: Request, error: ErstwhileError) -> Response:
        return refusal(error)

    @app.exception_handler(HTTPException)
    async def no_route(_: Request, error: HTTPException) -> Response:
        kind = NotFoundError if error.status_code == NotFoundError.status else InvalidError
        reply = kind(f"{error.detail}; tools are at POST /v1/tools/NAME, and /openapi.json lists all routes").reply()
        return JSONResponse(reply, error.status_code, error.headers)

    app.add_middleware(Gate, service, page)
    if origins := service.local.config.serving.allowed_origins:
        app.add_middleware(CORSMiddleware, origins, ["GET", "POST"], ["*"], expose_headers=["Retry-After"])
    app.add_middleware(Observer, metrics)
    return app


def _json(body: bytes) -> object:
    try:
        return json.loads(body) if body.strip() else {}
    except RecursionError:
        raise TooLargeError("the nesting of the request is past the limit (limits.json_depth)") from None
    except ValueError as error:
        raise InvalidError(f"the body is not valid JSON: {error}") from None


def _mcp_sessions(service: Service) -> StreamableHTTPSessionManager:
    config = service.local.config
    offered = [
        one for one in tools.chosen(config.serving.mcp_tools or tools.AGENT_GROUPS) if tools.is_offered(one, config)
    ]

    def visit(context: Context) -> Visit:
        assert context.request is not None
        return Visit.of(context.request.scope)

    def call(context: Context, name: str, arguments: JsonObject) -> JsonObject:
        operation = tools.find(name)
        try:
            return operation.reply(service.run(visit(context), operation, arguments))
        except ErstwhileError as error:
            return error.reply()

    server = build_server(
        offered, call, lambda context, needed: bool((key := visit(context).key) and key.permits(needed))
    )
    # Without sessions, any server behind a load balancer can take any request.
    limit = config.limits.request_bytes
    return StreamableHTTPSessionManager(server, json_response=True, stateless=True, max_request_body_size=limit)
