import ssl

import pytest
import trustme
from yarl import URL

from tests.fakes.http import Outgoing, listening
from vipcop_backends.remote.http import client
from vipcop_backends.remote.http.address import Address, as_given
from vipcop_remote.errors import Fatal, InputError, Transient


def recording(seen, **reply):
    return lambda request: seen.append(request) or Outgoing(**{"body": {}, **reply})


async def send(url, method="GET", *more, times=1):
    async with client.Client() as sender:
        return [await sender.send(method, as_given(url), *more) for _ in range(times)][-1]


async def test_a_signed_url_goes_byte_for_byte_with_no_header_of_our_own_choosing(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine localhost login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    target, seen = "/a%2Fb/%7Ex?Credential=k%2F1%40h&Signature=a%2Bb%3D", []
    with listening(recording(seen, headers={"Set-Cookie": "a=" + "b" * 20_000})) as base:
        await send(base.replace("127.0.0.1", "localhost") + target, "PUT", b"x" * 3_000_000, times=2)
    assert [(request.target, len(request.body)) for request in seen] == [(target, 3_000_000)] * 2
    assert set(seen[1].headers) == {"Host", "Accept", "Accept-Encoding", "User-Agent", "Content-Length"}


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
async def test_a_dropped_request_is_sent_once_and_may_have_been_billed(method):
    with listening(recording(seen := [], drop=True)) as base, pytest.raises(Transient, match="broke") as caught:
        await send(base, method)
    assert len(seen) == 1 and caught.value.billed


async def test_the_environments_proxy_is_used_but_never_for_this_machine(monkeypatch):
    with listening(recording(proxied := [])) as proxy, listening(recording(direct := [])) as base:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        await send("http://models.invalid/predict")
        await send(base)
    assert [request.target for request in proxied] == ["http://models.invalid/predict"] and len(direct) == 1


async def test_a_proxy_that_refuses_costs_nothing_and_sees_no_token(monkeypatch):
    with listening(recording(seen := [], status=407)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.replace("//", "//me:hunter2@"))
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        with pytest.raises(Transient, match="proxy answered 407") as caught:
            await send("https://models.invalid/predict", "POST", b"rows", {"Authorization": "Bearer abc"})
    assert not caught.value.billed and "hunter2" not in str(caught.value)
    assert seen[0].method == "CONNECT" and "Authorization" not in seen[0].headers


async def test_a_certificate_is_trusted_only_if_its_authority_is(monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    monkeypatch.setattr(client, "_trust", client._trust.__wrapped__)
    with listening(recording(seen := []), tls=tls) as base, authority.cert_pem.tempfile() as file:
        with pytest.raises(Fatal, match="securely") as caught:
            await send(base)
        assert not seen and not caught.value.billed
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
    ],
)
def test_an_address_has_one_spelling(given, host, whole):
    address = Address(given, "", "TOKEN", insecure=False)
    assert (address.host, str(address.url), address.shown) == (host, whole, whole.partition("?")[0])
    assert URL(address.shown).host == address.url.host


@pytest.mark.parametrize(
    "url", ["ftp://host/x", "http:///predict", "http://host:99999", "http://host:x", "http://[::1"]
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(InputError, match="valid host and port"):
        Address(url, "", "TOKEN", insecure=False)
