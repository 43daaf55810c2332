import shutil

import pytest

from hatch_build import build_console, install_packages
from runwire.demo import GRAPHS, POLICIES
from tests.browser.console import Console
from tests.browser.pressing import pace, pace_locators
from tests.support.browser import browser, open_page  # noqa: F401
from tests.support.process import ROOT


@pytest.fixture(params=["chromium", "firefox"])
def browser_name(request):
    return request.param


@pytest.fixture(scope="session")
def static(npm_lock):
    """The npm package's folder, with its dependencies installed and the console built."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("the console and its client need Node.js and npm, which are not on PATH")
    with npm_lock:
        install_packages(ROOT / "static")
        build_console(ROOT)
    return ROOT / "static"


@pytest.fixture
def open_console(static, open_page, monkeypatch):  # noqa: F811
    """`await open_console(url)` gives a `Console`. `before(page)` runs ahead of the first load."""
    pace_locators(monkeypatch)

    async def open_console(url, *, token=None, sockets=True, before=None, **options):
        page = await open_page(**options)
        await pace(page)
        if not sockets:
            await page.route_web_socket("**/ws", lambda socket: socket.close())
        if before:
            await before(page)
        await page.goto(url)
        console = Console(page)
        if token:
            await console.sign_in(token)
        return console

    return open_console


@pytest.fixture
def serve_demo(serve):
    return lambda **options: serve(GRAPHS, policy=POLICIES, default_graph="support", **options)
