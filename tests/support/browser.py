"""The system's Chromium, under Playwright. Import `browser` and `open_page` into a conftest."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect
from yarl import URL

from tests.support.waiting import PATIENCE

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
async def browser():
    if not (path := next(filter(None, map(shutil.which, _NAMES)), None)):
        pytest.skip("browser tests need Chromium, and none is on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        yield browser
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

    async def check_dialog(dialog):
        faults.append(f"opened a dialog: {dialog.message}")
        await dialog.dismiss()

    async def open_page(**options):
        context = await browser.new_context(locale="en-US", **options)
        context.set_default_timeout(PATIENCE * 1000)
        context.on("weberror", lambda report: faults.append(report.error.stack or report.error))
        context.on("request", check_request)
        context.on("console", check_console)
        context.on("dialog", check_dialog)
        return await context.new_page()

    yield open_page
    assert faults == []
