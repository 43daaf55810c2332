"""The system's browsers, under Playwright. Import `browser` and `open_page` into a conftest.

Each worker starts a browser once, and each test connects to it and has contexts of its own.
"""

import json
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from playwright.async_api import async_playwright, expect
from yarl import URL

from tests.support.waiting import PATIENCE

_PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
_FIREFOX_PREFERENCES = {
    # It calls home by name. So it looks up no name but `localhost`, and has no proxy to do so.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    # With no screen it would say that it has no pointer. These bits mean a mouse.
    "ui.primaryPointerCapabilities": 6,
    "ui.allPointerCapabilities": 6,
    # A process for each site, and spare ones, cost more than most tests do.
    "fission.autostart": False,
    "dom.ipc.processCount": 1,
    "dom.ipc.keepProcessesAlive.web": 1,
    "dom.ipc.processPrelaunch.enabled": False,
}
_OPTIONS = {
    "chromium": {},
    # Playwright's own Firefox is a patched one. This channel drives a stock one by WebDriver BiDi.
    "firefox": {"channel": "moz-firefox", "firefoxUserPrefs": _FIREFOX_PREFERENCES},
}
# In Firefox, the driver's way to `fill` is to set `value`, which React does not take for typing.
_FILL_BY_TYPING = """
Object.defineProperty(window, "__pw_bidiInsertText", {
  get: () => (text) => void document.execCommand("insertText", false, text),
  set() {},
});
"""
_LOST_CONNECTION = re.compile("establish a connection to|interrupted while the page was loading")
"""Firefox reports these of a socket as if the page had thrown them."""

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def _launched(name, folder):
    if not (path := next(filter(None, map(shutil.which, _PROGRAMS[name])), None)):
        pytest.skip(f"this test needs {name.title()}, and none is on PATH")
    if name == "firefox" and not version("playwright").startswith("1.64."):
        pytest.skip("this Playwright can't drive Firefox: install the one in pyproject.toml")
    config = folder / f"{name}.json"
    config.write_text(json.dumps({"executablePath": path, "host": "127.0.0.1", **_OPTIONS[name]}))
    command = ["-m", "playwright", "launch-server", "--browser", name, "--config", config]
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        endpoint = server.stdout.readline().strip()
        assert endpoint, f"{path} did not start"
        # Its only child is Playwright's driver, which closes the browser when it is interrupted.
        [driver] = psutil.Process(server.pid).children()
        try:
            yield endpoint
        finally:
            driver.send_signal(signal.SIGINT)


@cache
def _endpoint(name, config):
    stack = ExitStack()
    config.add_cleanup(stack.close)
    return stack.enter_context(_launched(name, Path(stack.enter_context(TemporaryDirectory()))))


@pytest.fixture
async def browser(browser_name, pytestconfig):
    endpoint = _endpoint(browser_name, pytestconfig)
    async with async_playwright() as playwright:
        browser = await playwright[browser_name].connect(endpoint)
        yield browser
        for context in browser.contexts:
            await context.close()
        await browser.close()


@pytest.fixture
async def open_page(browser):
    """`await open_page(**context_options)` gives a blank page, with cookies and storage of its own.

    The test fails if the page throws, breaks its Content-Security-Policy, opens a dialog, or asks
    for anything from beyond loopback.
    """
    faults = []

    def check_request(request):
        if URL(request.url).host not in ("127.0.0.1", "localhost"):
            faults.append(f"requested {request.url}")

    def check_console(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            faults.append(message.text)

    def check_error(report):
        if not _LOST_CONNECTION.search(report.error.message):
            faults.append(report.error.stack or report.error)

    async def check_dialog(dialog):
        faults.append(f"opened a dialog: {dialog.message}")
        await dialog.dismiss()

    async def open_page(**options):
        context = await browser.new_context(locale="en-US", **options)
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", check_error)
        context.on("request", check_request)
        context.on("console", check_console)
        context.on("dialog", check_dialog)
        if browser.browser_type.name == "firefox":
            await context.add_init_script(_FILL_BY_TYPING)
        return await context.new_page()

    yield open_page
    assert faults == []
