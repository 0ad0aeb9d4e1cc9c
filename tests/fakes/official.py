"""The vendor's unmodified client, pointed at a fake."""

from contextlib import contextmanager
from unittest.mock import patch

import httpx
import tabpfn_client
from tabpfn_client import hosted
from tabpfn_client.client import ServiceClient

from tests.fakes.cloud import Cloud


def official_estimator(service, regression=False, timeout=30.0):
    """The cloud client fixes its base URL on import, so its one shared connection is redirected."""
    name = "TabPFNRegressor" if regression else "TabPFNClassifier"
    if not isinstance(service, Cloud):
        return getattr(hosted, name)(service.url, api_key=service.token, timeout_s=timeout)
    ServiceClient.base_url = service.base
    ServiceClient.httpx_client.base_url = service.base
    ServiceClient.httpx_client.timeout = httpx.Timeout(timeout)
    ServiceClient._api_settings = None
    tabpfn_client.set_access_token(service.token)
    return getattr(tabpfn_client, name)()


@contextmanager
def closing_connections():
    """Close the connections that the vendor's estimators open in this block. They never do."""
    transports = set()
    handle_request = httpx.HTTPTransport.handle_request

    def recording(transport, request):
        transports.add(transport)
        return handle_request(transport, request)

    with patch.object(httpx.HTTPTransport, "handle_request", recording):
        try:
            yield
        finally:
            for transport in transports:
                transport.close()
