"""Pressing at a person's pace.

Playwright presses a button the moment that it appears, and the console ignores such a press. A
person would see the control outlined, wait for the outline to go, and press again. Here, so do
`click`, `dblclick`, `tap` and `press`. `page.mouse`, `page.touchscreen` and `keyboard.down` are
left as they are, for tests of hasty presses.
"""

from functools import wraps

from playwright.async_api import Error, Keyboard, Locator

COUNT_IGNORED = """
window.ignored = { count: 0, over: Promise.resolve() };
new MutationObserver((changes) => {
  for (const { target } of changes) {
    if (!target.hasAttribute("data-ignored")) continue;
    ignored.count += 1;
    ignored.over = new Promise((resolve) => {
      const unmarked = () => target.hasAttribute("data-ignored") || resolve();
      new MutationObserver(unmarked).observe(target, { attributeFilter: ["data-ignored"] });
    });
  }
}).observe(document, { subtree: true, attributeFilter: ["data-ignored"] });
"""
_ATTEMPTS = 10


async def until_heeded(page, press, presses=1):
    """Await `press()`, and do so again for as long as the console ignores all of its presses."""
    for _ in range(_ATTEMPTS):
        await page.evaluate("window.ignored && (ignored.count = 0)")
        await press()
        try:
            if not await page.evaluate("n => window.ignored?.count >= n", presses):
                return
        except Error:
            return  # The press loaded another page.
        await page.evaluate("ignored.over")
    raise AssertionError(f"the console ignored {_ATTEMPTS} presses in a row")


async def pace(page):
    await page.add_init_script(COUNT_IGNORED)
    keyboard = page.keyboard
    keyboard.press = lambda key, **options: until_heeded(
        page, lambda: Keyboard.press(keyboard, key, **options)
    )


def pace_locators(monkeypatch):
    def paced(method, presses):
        @wraps(method)
        async def press(locator, *arguments, **options):
            count = options.get("click_count", presses)
            await until_heeded(locator.page, lambda: method(locator, *arguments, **options), count)

        return press

    for name, presses in {"click": 1, "dblclick": 2, "tap": 1, "press": 1}.items():
        monkeypatch.setattr(Locator, name, paced(getattr(Locator, name), presses))
