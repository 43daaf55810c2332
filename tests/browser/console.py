"""The console as a person finds their way in it: by roles, labels and words."""

import re

from playwright.async_api import expect

from runwire.access.identity import User


async def by_name(token):
    """Auth for tests. A token is `user-` and a name, then any scopes: `user-ada refunds`."""
    identity, *scopes = token.removeprefix("user-").split()
    return User(identity, scopes) if token.startswith("user-") else None


class Console:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_label("Message", exact=True)
        self.log = page.get_by_role("log")
        self.turns = self.log.locator(".turn")
        self.answers = self.log.locator(".from-agent .markdown")
        self.cards = page.get_by_role("article", name=re.compile("^Approval"))
        self.card = self.cards.last
        self.tools = page.get_by_role("article", name=re.compile("^Tool"))
        self.rows = page.get_by_role("region", name="Runs").get_by_role("listitem")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    async def sign_in(self, token):
        await self.page.get_by_label("Token").fill(token)
        async with self.page.expect_event("load"):
            await self.button("Sign in").click()

    async def go(self, link):
        await self.page.get_by_role("link", name=link).first.click()

    async def choose(self, graph):
        await self.go("New thread")
        await self.page.get_by_role("radio", name=re.compile(f"^{graph}")).check()

    async def say(self, text):
        """Send a message, and return once its turn is shown."""
        turns = await self.turns.count()
        await self.box.fill(text)
        await self.box.press("Enter")
        await expect(self.turns).to_have_count(turns + 1)

    async def pick(self, decision, within=None):
        """Pick a decision on a card, which sends nothing yet."""
        await (within or self.card).get_by_role("radio", name=decision, exact=True).check()

    async def reaches(self, phase):
        await expect(self.turns.last).to_have_attribute("data-phase", phase)

    async def marked(self, mark, card=None):
        await expect((card or self.card).locator("header .badge")).to_have_text(mark)
