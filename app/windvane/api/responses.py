"""HTTP responses: bodies with an ETag, and errors as RFC 9457 problems."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple, Self

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from windvane.briefing.query import QueryError
from windvane.briefing.schemas import ProblemError, ResponseSchema, encode_json, mark_simulated
from windvane.domain.errors import StorageError, WindvaneError

logger = logging.getLogger(__name__)

OpenApiResponses = dict[int | str, dict[str, Any]]

PROBLEM_MEDIA_TYPE = "application/problem+json"
RETRY_AFTER_S = 60
CSV_RESPONSE: OpenApiResponses = {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}}


class ProblemDoc(NamedTuple):
    """An error in a route's OpenAPI description. These are shared, and a route defines its own beside it."""

    status: int
    description: str
    example: str


NO_API_KEY = ProblemDoc(
    401, "The service has API keys, and the request has none of them.", "Send an API key as X-API-Key."
)
NOT_SERVED = ProblemDoc(404, "The airport is not served.", "'EGLL' is not served here: see /airports.")
NO_PARAMETERS = ProblemDoc(422, "A parameter was given.", "'x' is not a parameter: this route takes none.")
NO_FORECAST = ProblemDoc(
    503,
    "There is no forecast at present. `Retry-After` says when to ask again.",
    "LPMA has no forecast at present. The service is waiting for a GFS cycle.",
)
STORE_UNREADABLE = ProblemDoc(
    503, "The store cannot be read.", "The store cannot be read: the service's log has the cause."
)


@dataclass(frozen=True, slots=True)
class Body:
    content: bytes
    etag: str

    @classmethod
    def from_content(cls, content: bytes, etag_source: bytes | None = None) -> Self:
        """Hash `content` for the ETag, or a shorter `etag_source` that changes whenever it does."""
        return cls(content, f'"{hashlib.sha256(etag_source or content).hexdigest()[:20]}"')

    def to_response(self, request: Request, media_type: str = "application/json") -> Response:
        """Return the body, or 304 if the ETag matches. Clients must revalidate: the status may change."""
        headers = {"ETag": self.etag, "Cache-Control": "no-cache"}
        if self.etag in request.headers.get("If-None-Match", ""):
            return Response(status_code=304, headers=headers)
        return Response(self.content, headers=headers, media_type=media_type)


def build_json_response(request: Request, content: ResponseSchema) -> Response:
    return Body.from_content(encode_json(content)).to_response(request)


def build_csv_response(request: Request, content: bytes, file_name: str) -> Response:
    response = Body.from_content(content).to_response(request, "text/csv")
    response.headers["Content-Disposition"] = f'attachment; filename="{file_name}"'
    return response


def build_problem_response(
    error: ProblemError, *, simulated: bool, headers: Mapping[str, str] | None = None
) -> Response:
    status, content = error.problem["status"], encode_json(mark_simulated(error.problem, simulated))
    response = Response(content, status, headers, PROBLEM_MEDIA_TYPE)
    response.headers["Cache-Control"] = "no-store"
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = str(RETRY_AFTER_S)
    return response


def describe_problems(*problems: ProblemDoc) -> OpenApiResponses:
    """Return the OpenAPI response objects of `problems`."""
    schema = {"$ref": "#/components/schemas/Problem"}
    return {
        status: {
            "description": description,
            "content": {
                PROBLEM_MEDIA_TYPE: {"schema": schema, "example": ProblemError(status, example).problem}
            },
        }
        for status, description, example in problems
    }


def register_error_handlers(app: FastAPI, *, simulated: bool) -> None:
    """Make `app` respond to every exception with an RFC 9457 problem."""

    async def handle_error(_request: Request, error: Exception) -> Response:
        headers = getattr(error, "headers", None)
        return build_problem_response(to_problem_error(error), simulated=simulated, headers=headers)

    expected_types = WindvaneError, HTTPException, RequestValidationError, ClientDisconnect, SQLAlchemyError
    for error_type in (*expected_types, Exception):
        app.add_exception_handler(error_type, handle_error)


def to_problem_error(error: Exception) -> ProblemError:
    """Map an exception to an HTTP status and a message that is safe to send to the client."""
    match error:
        case ProblemError():
            return error
        case QueryError():
            return ProblemError(422, str(error))
        case StorageError():
            return ProblemError(503, str(error))
        case RequestValidationError():
            first_error = error.errors()[0]
            return ProblemError(422, f"{first_error['loc'][-1]}: {first_error['msg']}.")
        case HTTPException():
            return ProblemError(error.status_code, f"{error.detail}: /docs lists the routes.")
        case ClientDisconnect():
            return ProblemError(400, "The client disconnected before it had sent the whole body.")
        case SQLAlchemyError():
            logger.error("The store cannot be read: %s", str(error).splitlines()[0])
            return ProblemError(503, "The store cannot be read: the service's log has the cause.")
    return ProblemError(500, "The service failed: its log has the cause.")
