"""HTTP failures inside a user's function or a vendor's estimator."""

import re
import sys
from typing import NoReturn

from vipcop_backends.remote.http.failures import broken, from_status, unreachable
from vipcop_backends.remote.http.response import Response, secrets_of


def raise_as_ours(error: Exception, who: str) -> NoReturn:
    """Raise the error again, as the right kind if it is one of httpx or tabpfn-client."""
    if httpx := sys.modules.get("httpx"):
        if isinstance(error, httpx.HTTPStatusError):
            reply = error.response
            url = error.request.url
            secrets = [url.password, *secrets_of(url.query.decode(), error.request.headers)]
            raise Response(who, reply.status_code, reply.headers, reply.content, secrets).failure() from None
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            raise unreachable(who, error) from None
        if isinstance(error, httpx.RequestError):
            raise broken(who, error) from None
    if found := re.search(r"\[HTTP (\d{3})\] (.*)", str(error), re.DOTALL):  # all that tabpfn-client lets out
        raise from_status(who, int(found[1]), found[2]) from None
    raise error
