"""A run of this API is a Runwire run like any other, so the console has it."""

from playwright.async_api import expect

from tests.langgraph_api.agent import BEGINNING, STORY, say, texts


async def test_the_console_shows_a_run_live_and_decides_its_approval(
    server, sdk, thread, agent, open_console
):
    console = await open_console(f"{server.url}/#dashboard")
    await sdk.runs.create(thread, "agent", input=say("story"))
    await expect(console.rows).to_contain_text(BEGINNING)
    agent.gate.open()
    await expect(console.rows).to_contain_text(STORY)

    await sdk.runs.wait(thread, "agent", input=say("email"))
    await console.card.get_by_role("link", name="Open thread").click()
    await expect(console.log).to_contain_text(STORY)
    await console.button("Approve", console.card).click()
    await expect(console.answers.last).to_have_text("Done.")
    assert texts((await sdk.threads.get(thread))["values"])[-2] == "Sent to ann"
