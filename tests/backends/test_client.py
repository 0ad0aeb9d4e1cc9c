import logging
import socket
import ssl

import pytest
import trustme

from tests.fakes.http import Outgoing, listening
from vipcop_backends.remote.http import transports
from vipcop_backends.remote.http.address import Address
from vipcop_backends.remote.http.client import Client
from vipcop_remote.errors import Fatal, InputError, Transient


def recording(seen, **reply):
    def respond(request):
        seen.append(request)
        return Outgoing(**{"body": {}, **reply})

    return respond


async def send(url, method="GET", *more, times=1):
    async with Client() as client:
        for _ in range(times):
            response = await client.send(method, url, *more)
    return response


async def test_a_signed_url_goes_byte_for_byte_with_no_cookie_or_netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine localhost login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    target = "/a%2Fb/%7Ex?Credential=k%2F1%40h&Signature=a%2Bb%3D"
    seen = []
    with listening(recording(seen, headers={"Set-Cookie": "a=" + "b" * 20_000})) as base:
        url = base.replace("127.0.0.1", "localhost") + target
        await send(url, "PUT", b"x" * 3_000_000, times=2)
    assert [(request.target, len(request.body)) for request in seen] == [(target, 3_000_000)] * 2
    expected = {"Host", "Accept", "Accept-Encoding", "User-Agent", "Content-Length"}
    assert set(seen[1].headers) == expected


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_dropped_request_is_sent_once_and_may_have_been_billed(method):
    seen = []
    with listening(recording(seen, drop=True)) as base:
        with pytest.raises(Transient, match="broke") as caught:
            await send(base, method)
        assert len(seen) == 1
    assert caught.value.billed


async def test_a_refused_connection_costs_nothing():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(Transient, match="connection refused") as caught:
            await send(f"http://127.0.0.1:{not_listening.getsockname()[1]}", "POST", b"rows")
    assert not caught.value.billed


async def test_a_connection_is_used_again():
    connections = set()
    with listening(recording([]), connections) as base:
        async with Client() as client:
            await client.send("GET", base)
            first = set(connections)
            await client.send("GET", base)
            assert connections == first


async def test_an_oversized_reply_is_given_up(monkeypatch):
    monkeypatch.setattr(transports, "LARGEST_REPLY", 1000)
    with listening(recording([], body=b" " * 2000)) as base, pytest.raises(Fatal, match="1,000"):
        await send(base)


async def test_a_download_follows_redirects_and_logs_no_signature(caplog):
    caplog.set_level(logging.DEBUG)

    def respond(request):
        if request.path == "/file":
            return Outgoing(body=[1])
        return Outgoing(302, {}, {"Location": "/file?sig=hunter2"})

    with listening(respond) as base:
        async with Client() as client:
            response = await client.download(f"{base}/start?sig=hunter2")
    assert response.json() == [1]
    assert "hunter2" not in caplog.text


async def test_the_environments_proxy_is_used_but_never_for_this_machine(monkeypatch):
    proxied = []
    direct = []
    with listening(recording(proxied)) as proxy, listening(recording(direct)) as base:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        await send("http://models.invalid/predict")
        await send(base)
    assert [request.target for request in proxied] == ["http://models.invalid/predict"]
    assert len(direct) == 1


async def test_no_proxy_is_obeyed(monkeypatch):
    monkeypatch.setattr(transports, "is_loopback", lambda host: False)
    proxied = []
    with listening(recording(proxied)) as proxy, listening(recording([])) as base:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        await send(base)
    assert not proxied


async def test_a_proxy_that_refuses_costs_nothing_and_sees_no_token(monkeypatch):
    seen = []
    with listening(recording(seen, status=407)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.replace("//", "//me:hunter2@"))
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        headers = {"Authorization": "Bearer abc"}
        with pytest.raises(Transient, match="proxy answered 407") as caught:
            await send("https://models.invalid/predict", "POST", b"rows", headers)
    assert not caught.value.billed
    assert "hunter2" not in str(caught.value)
    assert seen[0].method == "CONNECT"
    assert "Authorization" not in seen[0].headers


async def test_a_proxy_of_an_unknown_kind_is_refused_without_its_password(monkeypatch):
    with listening(recording([])) as proxy:
        monkeypatch.setenv("http_proxy", proxy.replace("http://", "ftp://me:hunter2@"))
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        with pytest.raises(Fatal, match="cannot be used") as caught:
            await send("http://models.invalid/predict")
    assert "hunter2" not in str(caught.value)


async def test_a_certificate_is_trusted_only_if_its_authority_is(monkeypatch):
    authority = trustme.CA()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    seen = []
    with listening(recording(seen), tls=tls) as base, authority.cert_pem.tempfile() as file:
        with pytest.raises(Fatal, match="securely") as caught:
            await send(base)
        assert not seen
        assert not caught.value.billed
        monkeypatch.setenv("SSL_CERT_FILE", file)
        assert (await send(base)).json() == {}


@pytest.mark.parametrize(
    ("given", "host", "whole"),
    [
        (
            "HTTPS://Models.Example:443/Predict?key=a%2Fb#top",
            "models.example",
            "https://models.example/Predict?key=a%2Fb",
        ),
        ("http://[::1]:8000/my model", "[::1]:8000", "http://[::1]:8000/my%20model"),
        ("https://bücher.example", "xn--bcher-kva.example", "https://xn--bcher-kva.example"),
        ("https://models.example?model=a", "models.example", "https://models.example/?model=a"),
    ],
)
def test_an_address_has_one_spelling(given, host, whole):
    address = Address(given, "", "TOKEN", insecure=False)
    assert address.host == host
    assert address.url == whole
    assert address.shown == whole.partition("?")[0]


@pytest.mark.parametrize(
    "url",
    ["ftp://host/x", "http:///predict", "http://host:99999", "http://host:x", "http://[::1"],
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(InputError, match="valid host and port"):
        Address(url, "", "TOKEN", insecure=False)
