"""The vendor's unmodified client, pointed at a fake."""

import httpx
import tabpfn_client
from tabpfn_client import hosted
from tabpfn_client.client import ServiceClient

from tests.fakes.cloud import Cloud


def official_estimator(service, regression=False, timeout=30.0):
    """The client fixes its base URL on import, so for the cloud its one shared connection is redirected."""
    name = "TabPFNRegressor" if regression else "TabPFNClassifier"
    if not isinstance(service, Cloud):
        return getattr(hosted, name)(service.url, api_key=service.token, timeout_s=timeout)
    ServiceClient.base_url = service.base
    ServiceClient.httpx_client.base_url = service.base
    ServiceClient.httpx_client.timeout = httpx.Timeout(timeout)
    ServiceClient._api_settings = None
    tabpfn_client.set_access_token(service.token)
    return getattr(tabpfn_client, name)()
