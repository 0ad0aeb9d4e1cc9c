import pytest

from tests.fakes.official import closing_connections


@pytest.fixture(autouse=True)
def no_vendor_connection_left_open():
    with closing_connections():
        yield
