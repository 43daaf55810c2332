"""Settings as people type them. Nothing here sends a request."""

import traceback

import pytest

from runwire import Settings, StartupError, create_app
from runwire.graphs.loading.manifest import WebhooksConfig
from runwire.webhooks.receivers import Receivers
from runwire_protocol import Refusal
from tests.support.receiver import SECRET
from tests.webhooks.graphs import graph

URL = "https://me:its-password@hooks.test/its-path"


def receivers(hosts=(), disabled=False, **manifest):
    config = WebhooksConfig.model_validate(manifest)
    return Receivers.of(Settings(webhook_hosts=[*hosts]), config, disabled=disabled)


def allows(listed, url):
    try:
        return listed.of_callback(url) in listed.names
    except Refusal:
        return False


@pytest.mark.parametrize(
    ("url", "secret", "complaint"),
    [
        (URL, "", "URL needs a RUNWIRE_WEBHOOK_SECRET"),
        ("", SECRET, "no RUNWIRE_WEBHOOK_URL"),
        (URL, SECRET.removeprefix("whsec_"), "SECRET must begin with whsec_"),
        (URL, "whsec_its-not_base64" + "x" * 32, "SECRET must be base64"),
        (URL, "whsec_c2hvcnQ=", "SECRET must hold 24 to 64 bytes, and holds 5"),
        (URL, f'"{SECRET}"', "SECRET has quotes"),
        (URL, f"{SECRET}\n", "SECRET has a space or a line break"),
        (f"'{URL}'", SECRET, "URL has quotes"),
        (f"{URL}\r\n", SECRET, "URL has a space or a line break"),
        (URL.removeprefix("https://"), SECRET, "URL must begin with https://"),
        ("https://me:its-password@hooks.test:port/", SECRET, "URL is not a URL with a valid host"),
    ],
)
def test_a_bad_setting_stops_start_up_and_is_not_quoted(monkeypatch, url, secret, complaint):
    monkeypatch.setenv("RUNWIRE_WEBHOOK_URL", url)
    monkeypatch.setenv("RUNWIRE_WEBHOOK_SECRET", secret)

    with pytest.raises(StartupError, match=complaint) as raised:
        create_app({"chat": graph}, auth=None)

    shown = "".join(traceback.format_exception(raised.value)) + repr(Settings())
    assert "its-" not in shown
    assert SECRET.removeprefix("whsec_") not in shown


@pytest.mark.parametrize(
    "entry", ["*", "hooks.*.test", "hooks.test/path", "me@hooks.test", '"hooks.test"', "ftp://a"]
)
def test_a_bad_entry_in_the_list_of_hosts_stops_start_up(entry):
    with pytest.raises(StartupError, match="Entry 2 of RUNWIRE_WEBHOOK_HOSTS"):
        receivers(["good.test", entry])


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        (
            "Hooks.test",
            ["https://hooks.test", "HTTPS://HOOKS.TEST:443/a?b", "https://me:pw@hooks.test/"],
            ["http://hooks.test", "https://hooks.test:8443", "https://a.hooks.test"],
        ),
        (
            "*.corp.test",
            ["https://a.corp.test", "https://a.b.corp.test"],
            [
                "https://corp.test",
                "https://evilcorp.test",
                "https://a.corp.test.evil.test",
                "https://evil.test%2f.corp.test",
                "https://evil.test\uff0f.corp.test",
                "https://.corp.test",
            ],
        ),
        ("http://[::1]:3000/", ["http://[0::1]:3000/a"], ["http://[::1]:3001"]),
        ("bücher.test", ["https://xn--bcher-kva.test"], ["https://bucher.test"]),
    ],
)
def test_an_entry_allows_its_own_scheme_host_and_port(entry, allowed, refused):
    listed = receivers([entry])

    assert [url for url in allowed + refused if allows(listed, url)] == allowed


def test_a_manifest_lists_hosts_over_https_unless_it_says_otherwise():
    listed = receivers(url={"allowed_domains": ["a.test"], "max_url_length": 20})

    assert allows(listed, "https://a.test/hook")
    assert not allows(listed, "http://a.test/hook")
    assert not allows(listed, "https://a.test/a-longer-path")


@pytest.mark.parametrize(
    ("options", "why"),
    [({"disabled": True}, "disable_webhooks"), ({"only_these": []}, "webhooks.only_these")],
)
def test_a_manifest_that_holds_webhooks_back_is_obeyed(options, why):
    with pytest.raises(Refusal, match=why):
        receivers(["a.test"], **options).of_callback("https://a.test")


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        ({"url": {"require_https": True}}, "forbids"),
        ({"url": {"allowed_ports": [443]}}, "forbids"),
        ({"headers": {"X": "${{ env.LG_WEBHOOK_UNSET }}"}}, "LG_WEBHOOK_UNSET, which is not set"),
        ({"headers": {"X": "${{ env.PATH }}"}}, "does not begin with LG_WEBHOOK_"),
        ({"headers": {"X": "${{ TOKEN }}"}}, "not of the form"),
        ({"headers": {"X": "a\nb"}}, "line break"),
        ({"headers": {"X Y": "a"}}, "not a header's name"),
    ],
)
def test_a_manifest_that_cannot_be_honoured_stops_start_up(manifest, complaint):
    with pytest.raises(StartupError, match=complaint):
        receivers(["http://a.test"], **manifest)
