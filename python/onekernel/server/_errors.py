"""Errors in OpenAI's shape."""

from typing import Any

from onekernel._errors import Error, InputError
from onekernel._progress import log


class ApiError(Error):
    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None):
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code

    def document(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, Error):
        return ApiError(400 if isinstance(error, InputError) else 500, str(error))
    log.error("a request failed", exc_info=error)
    return ApiError(500, "the server failed on this request: its log says why")
