"""Pressing at a person's pace.

Playwright presses a button the moment that it appears, and the console ignores such a press. A
person would see the control outlined, wait for the outline to go, and press again. Here, so do
`click`, `dblclick`, `tap` and `press`. `page.mouse`, `page.touchscreen` and `keyboard.down` are
left as they are, for tests of hasty presses.
"""

from playwright.async_api import Error, Keyboard, Locator

_NOTE_IGNORED = """
window.pressing = {};
addEventListener("pointerdown", () => pressing.clicks++, { capture: true });
new MutationObserver((changes) => {
  for (const { target } of changes) {
    if (!target.hasAttribute("data-ignored")) continue;
    // The second click of a double click is meant to be ignored.
    pressing.ignored ||= pressing.clicks < 2;
    pressing.over = new Promise((resolve) => {
      const unmarked = () => target.hasAttribute("data-ignored") || resolve();
      new MutationObserver(unmarked).observe(target, { attributeFilter: ["data-ignored"] });
    });
  }
}).observe(document, { subtree: true, attributeFilter: ["data-ignored"] });
"""
_ATTEMPTS = 10


async def until_heeded(page, press):
    """Await `press()`, and do so again for as long as the console ignores it."""
    for _ in range(_ATTEMPTS):
        await page.evaluate("window.pressing = { clicks: 0 }")
        await press()
        try:
            if not await page.evaluate("window.pressing?.ignored"):
                return
        except Error:
            return  # The press loaded another page.
        await page.evaluate("pressing.over")
    raise AssertionError(f"the console ignored {_ATTEMPTS} presses in a row")


async def pace(page):
    await page.add_init_script(_NOTE_IGNORED)
    keyboard = page.keyboard
    keyboard.press = lambda key, **options: until_heeded(
        page, lambda: Keyboard.press(keyboard, key, **options)
    )


def pace_locators(monkeypatch):
    def paced(method):
        return lambda locator, *arguments, **options: until_heeded(
            locator.page, lambda: method(locator, *arguments, **options)
        )

    for name in ("click", "dblclick", "tap", "press"):
        monkeypatch.setattr(Locator, name, paced(getattr(Locator, name)))
