"""The guard on presses, tried on two buttons of the test's own that are put into the console."""

import pytest
from playwright.async_api import expect

from tests.browser.pressing import until_heeded

PHONE = {"width": 375, "height": 700}

ADD_BUTTONS = """() => {
  window.pressed = [];
  window.shelf = document.body.appendChild(document.createElement("div"));
  shelf.style.cssText = "position: fixed; top: 200px; left: 20px; display: grid; width: 200px";
  for (const name of ["first", "second"]) {
    window[name] = shelf.appendChild(document.createElement("button"));
    window[name].textContent = name;
    window[name].addEventListener("click", () => pressed.push(name));
  }
}"""
ON_THE_FIRST = 120, 215
GIVE_WAY = "first.addEventListener('click', () => { first.remove(); second.focus(); })"
# How the page was, what it does as the pointer arrives, and which button is then there.
CHANGES = [
    ("", "first.remove()", "second"),
    ("first.style.visibility = 'hidden'", "first.style.visibility = ''", "first"),
    ("first.disabled = true", "first.disabled = false", "first"),
    ("", "first.textContent = 'other'", "first"),
]


@pytest.fixture
async def fresh(serve_demo, open_console):
    """`await fresh(script)` gives a page with the two buttons, which have had time to be seen."""
    console = await open_console((await serve_demo()).url)
    page = console.page
    await expect(console.box).to_be_visible()

    async def fresh(script=""):
        await page.evaluate("window.shelf?.remove()")
        await page.evaluate(ADD_BUTTONS)
        await page.evaluate(f"() => {{ {script} }}")
        await console.button("second").click()
        await page.evaluate("pressed.length = 0")
        return page

    return fresh


async def strike(page, key, times=1):
    for _ in range(times):
        await page.keyboard.down(key)
        await page.keyboard.up(key)


async def test_a_click_on_what_has_just_changed_is_ignored_and_says_so(fresh):
    for before, change, there in CHANGES:
        arrival = f"addEventListener('pointermove', () => {{ {change} }}, {{ once: true }})"
        page = await fresh(before)
        await page.evaluate(arrival)

        await page.mouse.click(*ON_THE_FIRST)
        await expect(page.get_by_role("alert")).to_contain_text("only just changed")
        assert await page.evaluate("pressed") == []

        await until_heeded(page, lambda page=page: page.mouse.click(*ON_THE_FIRST))
        assert await page.evaluate("pressed") == [there]
        await expect(page.get_by_role("alert")).to_have_count(0)


async def test_a_second_click_counts_only_on_the_same_harmless_control(fresh):
    for script, expected in [
        ("", ["first"]),
        (GIVE_WAY, ["first"]),
        (f"first.dataset.harmless = second.dataset.harmless = ''; {GIVE_WAY}", ["first"]),
        ("first.dataset.harmless = ''", ["first", "first"]),
    ]:
        page = await fresh(script)
        await page.get_by_role("button", name="first").dblclick(delay=50)
        assert await page.evaluate("pressed") == expected


async def test_a_held_or_doubled_key_acts_once_and_a_quick_typist_is_not_slowed(fresh):
    async def hold(page):
        for _ in range(4):
            await page.keyboard.down("Enter")
        await page.keyboard.up("Enter")

    for keys in (hold, lambda page: strike(page, "Enter", 2), lambda page: strike(page, " ", 2)):
        page = await fresh(GIVE_WAY)
        await page.keyboard.press("Shift+Tab")
        await keys(page)
        assert await page.evaluate("pressed") == ["first"]

    page = await fresh()
    for key in ("Shift+Tab", "Enter", "Tab", "Space"):
        await (page.keyboard.press(key) if "Tab" in key else strike(page, key))
    # As a screen reader clicks: with no press.
    await page.evaluate("first.click()")
    assert await page.evaluate("pressed") == ["first", "second", "first"]


async def test_a_phones_menu_closes_by_its_dimmed_area_and_big_text_fits(serve_demo, open_console):
    console = await open_console((await serve_demo()).url, viewport=PHONE)
    page = console.page
    await console.say("Refund order A1001")
    await console.reaches("waiting_for_approval")
    await console.box.fill("A draft")
    send = await console.button("Send").bounding_box()

    await console.button("Menu").click()
    await page.mouse.click(send["x"] + send["width"] / 2, send["y"] + send["height"] / 2)

    await expect(page.get_by_role("link", name="Dashboard")).to_be_hidden()
    assert await page.evaluate("document.activeElement.ariaLabel") != "Send"
    await expect(console.box).to_have_value("A draft")
    await expect(page.get_by_role("alert")).to_have_count(0)
    assert (await page.get_by_role("link", name="History").bounding_box())["height"] >= 44

    await page.evaluate("document.documentElement.style.fontSize = '200%'")
    lines = """badge => {
      const range = new Range();
      range.selectNodeContents(badge);
      return range.getClientRects().length;
    }"""
    assert await console.card.locator("header .badge").evaluate(lines) == 1


# Playwright's `tap` does nothing in Firefox.
@pytest.mark.parametrize("browser_name", ["chromium"])
async def test_a_tap_counts_and_a_second_that_strays_does_not(serve_demo, open_console):
    console = await open_console((await serve_demo()).url, viewport=PHONE, has_touch=True)
    page = console.page
    await page.evaluate(ADD_BUTTONS)
    await console.button("second").tap(position={"x": 5, "y": 5})
    x, y = ON_THE_FIRST

    await page.touchscreen.tap(x, y + 10)
    await page.touchscreen.tap(x + 5, y + 35)

    await expect(page.get_by_role("alert")).to_have_text("A second press was ignored.")
    assert await page.evaluate("pressed") == ["second", "first"]
