"""Tokens, signed URLs, TLS, and the pages of other sites."""

import hashlib
import hmac
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from http.client import HTTPSConnection

import pytest

from splatserve import InvalidArgumentError, sign_url
from splatserve.scene.errors import PermissionDeniedError
from splatserve.server.calls.security import SecurityConfig
from splatserve.server.config import ServerConfig
from splatserve.server.web.sites import Sites
from tests.support.certificates import Authority
from tests.support.repository import ply
from tests.support.serving import run_cli
from tests.support.web import bearer, fetch, serving_web

RENDER, MANAGE, TENANT = (f"{name}-token-0123456789" for name in ("render", "manage", "tenant"))
SHOP, OTHER = "https://shop.example", "https://other.example"
PICTURE = "/v1/models/cloud/image.png?width=16&height=16"


@pytest.fixture(scope="module")
def guarded(engine):
    security = SecurityConfig(render_tokens=(RENDER, TENANT, "prefix=ha"), manage_tokens=(MANAGE,))
    with serving_web(engine, security=security, web_origins=(SHOP,), web_cache_seconds=900) as site:
        yield site


@pytest.mark.parametrize(
    ("verb", "path", "body", "admitted"),
    [
        ("GET", PICTURE, None, {RENDER}),
        ("POST", "/v1/render", {"scene": {"instances": [{"model": "haze"}]}}, {RENDER}),
        ("GET", "/v1/models", None, {RENDER, MANAGE}),
        ("GET", "/v1/models/cloud", None, {RENDER, MANAGE}),
        ("GET", "/v1/server", None, {RENDER, MANAGE}),
        ("PUT", "/v1/models/new", ply(5), {MANAGE}),
        ("DELETE", "/v1/models/new", None, {MANAGE}),
    ],
    ids=range(7),
)
def test_a_route_needs_the_right_of_its_call(guarded, verb, path, body, admitted):
    def status(headers):
        return guarded.fetch(path, headers, method=verb, body=body).status

    assert status({}) == status(bearer("unknown-token-0123456789")) == 401
    for token in (RENDER, MANAGE):
        assert status(bearer(token)) in ((200, 201) if token in admitted else (403,))


def test_a_tenant_learns_nothing_of_other_models_even_by_an_etag(guarded):
    answer = guarded.fetch(PICTURE, bearer(RENDER))
    assert answer.headers["Cache-Control"].startswith("private")
    headers = bearer(TENANT) | {"If-None-Match": answer.headers["ETag"]}
    assert guarded.fetch(PICTURE, headers).status == 404
    assert fetch(sign_url(guarded.url + PICTURE, TENANT)).status == 404
    listed = guarded.fetch("/v1/models", bearer(TENANT)).json()["models"]
    assert [model["name"] for model in listed] == ["haze"]


def test_a_signed_url_shows_its_picture_to_any_page_until_it_expires(guarded):
    url = sign_url(guarded.url + PICTURE, RENDER, expires=timedelta(minutes=1))
    answer = fetch(url, {"Sec-Fetch-Site": "cross-site", "Referer": OTHER})
    assert answer.body == guarded.fetch(PICTURE, bearer(RENDER)).body
    kind, age, _ = answer.headers["Cache-Control"].split(", ")
    assert (kind, answer.headers["Cross-Origin-Resource-Policy"]) == ("public", "cross-origin")
    assert int(age.removeprefix("max-age=")) <= 60
    assert RENDER not in url
    late = fetch(sign_url(guarded.url + PICTURE, RENDER, expires=timedelta(seconds=-1)))
    assert (late.status, "expired" in late.error["message"]) == (401, True)


def test_a_signed_url_cannot_be_changed_or_used_to_change_anything(guarded):
    url = sign_url(guarded.url + PICTURE, RENDER)
    for changed in (
        url.replace("cloud", "haze"),
        url.replace("width=16", "width=17"),
        url.replace("expires=", "expires=1"),
        f"{url}&near=1",
        url[:-1],
        f"{url[:-6]}%C3%A9",
        sign_url(guarded.url + PICTURE, MANAGE),
    ):
        assert fetch(changed).status == 401
    described = sign_url(f"{guarded.url}/v1/models/cloud", RENDER)
    assert [fetch(described, method=verb).status for verb in ("GET", "DELETE")] == [200, 403]


def test_the_manuals_recipe_and_the_command_sign_as_python_does(guarded, tmp_path):
    key = hashlib.sha256(RENDER.encode()).hexdigest()[:16]
    target = f"{PICTURE}&expires={int(time.time()) + 600}&key={key}"
    signature = hmac.new(RENDER.encode(), target.encode(), "sha256").hexdigest()
    assert guarded.fetch(f"{target}&signature={signature}").status == 200
    (tmp_path / "token").write_text(RENDER)
    signed = run_cli("sign", guarded.url + PICTURE, "--token-file", tmp_path / "token")
    assert fetch(signed.stdout.strip()).status == 200


def test_an_unknown_key_is_not_an_empty_token(guarded):
    target = f"{PICTURE}&expires={int(time.time()) + 600}&key=none"
    signature = hmac.new(b"", target.encode(), "sha256").hexdigest()
    assert guarded.fetch(f"{target}&signature={signature}").status == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": OTHER},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Referer": f"{OTHER}/page"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "0.0.0.0"},
    ],
    ids=str,
)
def test_another_sites_page_reaches_nothing_on_loopback(site, client, headers):
    for path in (PICTURE, f"{PICTURE}&signature=0", "/", "/v1/models", "/v1/live", "/none"):
        answer = site.fetch(path, headers)
        assert (answer.status, answer.error["reason"]) == (403, "PERMISSION_DENIED")
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert site.fetch("/v1/models/planted", headers, method="PUT", body=ply(5)).status == 403
    assert site.fetch("/v1/render", headers, method="OPTIONS").status == 403
    assert "planted" not in [model.name for model in client.models.list()]


def test_the_servers_own_page_and_a_typed_address_pass(site):
    for headers in ({"Origin": site.url}, {"Sec-Fetch-Site": "none"}, {"Referer": f"{site.url}/"}):
        assert site.fetch(PICTURE, headers).status == 200
    assert site.fetch("/").headers["Content-Security-Policy"].endswith("frame-ancestors 'self'")


def test_a_listed_origin_may_call_read_errors_and_embed(guarded):
    asking = {"Origin": SHOP, "Access-Control-Request-Method": "POST"}
    preflight = guarded.fetch("/v1/render", asking, method="OPTIONS")
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    answers = [
        preflight,
        *(guarded.fetch(PICTURE, {"Origin": SHOP} | x) for x in ({}, bearer(RENDER))),
    ]
    assert [answer.status for answer in answers] == [204, 401, 200]
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in answers} == {SHOP}
    assert {answer.headers["Vary"] for answer in answers} == {"Origin"}
    framed = guarded.fetch("/", {"Sec-Fetch-Site": "cross-site", "Referer": f"{SHOP}/item"})
    assert framed.headers["Content-Security-Policy"].endswith(f"'self' {SHOP}")
    assert guarded.fetch(PICTURE, {"Origin": f"{SHOP}.evil.example"} | bearer(RENDER)).status == 403


def test_an_open_server_beyond_loopback_answers_only_to_names_that_no_site_can_have():
    sites = Sites(ServerConfig(host="0.0.0.0", web_hosts=("Render.example",)))
    for host in ("192.0.2.7:8000", "[2001:db8::1]", "splatserve:8000", "render.example:443"):
        sites.check({"host": host}, guarded=False)
    sites.check({"host": "rebound.example"}, guarded=True)
    with pytest.raises(PermissionDeniedError, match="--web-hosts"):
        sites.check({"host": "rebound.example"}, guarded=False)


@pytest.mark.parametrize(
    "origin", ["shop.example", "https://shop.example/item", "https://*.example"]
)
def test_what_is_no_origin_is_refused(origin):
    with pytest.raises(InvalidArgumentError, match="web_origins"):
        ServerConfig(web_origins=(origin,))


@pytest.mark.skipif(not hasattr(socket, "TCP_CORK"), reason="this needs Linux")
def test_tls_clients_that_ask_and_leave_at_once_log_no_error(engine, tmp_path, caplog):
    authority = Authority(tmp_path, "authority")
    cert, key = authority.issue("server")
    tls = ssl.create_default_context(cafile=authority.cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with serving_web(engine, security=SecurityConfig(tls_cert=cert, tls_key=key)) as site:

        def ask_and_leave(_):
            address = site.url.removeprefix("https://")
            with closing(HTTPSConnection(address, context=tls)) as connection:
                connection.connect()
                # This keeps the request back, so that it arrives together with the farewell.
                connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
                connection.request("GET", PICTURE)
                connection.sock.setblocking(False)
                with suppress(OSError):
                    connection.sock.unwrap()

        with ThreadPoolExecutor(8) as clients:
            list(clients.map(ask_and_leave, range(100)))
        assert site.fetch(PICTURE, tls=tls).status == 200
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_the_web_port_has_the_servers_mutual_tls(engine, tmp_path):
    authority = Authority(tmp_path, "authority")
    cert, key = authority.issue("server")
    security = SecurityConfig(tls_cert=cert, tls_key=key, tls_client_ca=authority.cert)
    tls = ssl.create_default_context(cafile=authority.cert)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with serving_web(engine, security=security) as site:
        assert site.url.startswith("https://")
        with pytest.raises((ssl.SSLError, ConnectionError)):
            site.fetch(PICTURE, tls=tls)
        tls.load_cert_chain(*authority.issue("client", "DNS:client.test"))
        assert site.fetch(PICTURE, tls=tls).status == 200
