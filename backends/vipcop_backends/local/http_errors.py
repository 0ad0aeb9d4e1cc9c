"""HTTP failures inside a user's function or a vendor's estimator."""

import re
import sys
from typing import NoReturn

from vipcop_backends.remote.http.failures import from_status, from_transport_error
from vipcop_backends.remote.http.response import Response, secrets_of

# tabpfn-client has no error types of its own. The status is in its message.
_VENDOR_STATUS = re.compile(r"\[HTTP (?P<status>\d{3})\] (?P<words>.*)", re.DOTALL)


def raise_as_ours(error: Exception, source: str) -> NoReturn:
    """Raise an error of httpx or tabpfn-client as a `BackendError`, and any other as it is.

    Args:
        source: The model's name, for the message.
    """
    httpx = sys.modules.get("httpx")  # if it was never imported, it raised nothing
    if httpx and isinstance(error, httpx.HTTPStatusError):
        url = error.request.url
        secrets = [url.password, *secrets_of(url.query.decode(), error.request.headers)]
        reply = error.response
        response = Response(source, reply.status_code, reply.headers, reply.content, secrets)
        raise response.failure() from None
    if httpx and isinstance(error, httpx.RequestError):
        raise from_transport_error(source, error) from None
    found = _VENDOR_STATUS.search(str(error))
    if found:
        raise from_status(source, int(found["status"]), found["words"]) from None
    raise error
