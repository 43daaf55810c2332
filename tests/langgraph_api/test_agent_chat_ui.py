"""The calls that Agent Chat UI makes in one sitting."""

from uuid import uuid4

from runwire import JwtAuth
from runwire.access.identity import STATE_READ
from tests.langgraph_api.agent import APPROVE, BEGINNING, text_of, texts
from tests.security.tokens import SECRET, mint
from tests.support.sse import EventStream

ORIGIN = "http://localhost:3000"


def typed(text):
    return {"id": str(uuid4()), "type": "human", "content": [{"type": "text", "text": text}]}


async def test_a_sitting_in_agent_chat_ui(serve, agent, http, stack):
    server = await serve({"agent": agent.graph}, JwtAuth(SECRET), allowed_origins=[ORIGIN])
    api, headers = f"{server.url}/langgraph", {"X-Api-Key": mint("al", STATE_READ)}
    headers["Origin"] = ORIGIN

    async def call(method, path, body=None):
        async with http.request(method, api + path, json=body, headers=headers) as response:
            assert response.ok, await response.text()
            return await response.json() if response.status == 200 else None

    async def stream(method, path, body=None, **more):
        response = await http.request(method, api + path, json=body, headers=headers | more)
        opened = EventStream(response)
        stack.push_async_callback(opened.aclose)
        return opened

    async def submit(**fields):
        options = {"stream_subgraphs": True, "stream_resumable": True, "on_disconnect": "continue"}
        body = {"assistant_id": "agent", "stream_mode": ["values", "messages-tuple", "custom"]}
        return await stream("POST", f"{thread}/runs/stream", body | options | fields)

    async def last_values(opened):
        return [said for said in await opened.rest() if said.event == "values"][-1].data

    assert (await call("GET", "/info"))["flags"]["crons"] is True
    thread = "/threads/" + (await call("POST", "/threads", {"metadata": {}}))["thread_id"]

    # An answer, rejoined and stopped.
    first = await submit(input={"messages": [typed("story")]})
    sent = first.response.headers
    exposed = sent["Access-Control-Expose-Headers"].lower().split(",")
    assert {"location", "content-location", "runwire-ignored"} <= set(exposed)
    run = sent["Content-Location"]
    assert run == f"{thread}/runs/{(await first.until('metadata')).data['run_id']}"
    await agent.gate.reached()
    again = await stream("GET", sent["Location"], **{"Last-Event-ID": "-1"})
    assert text_of((await again.until("messages")).data[0]) == "Once "
    await call("POST", f"{run}/cancel?wait=0&action=interrupt")
    assert texts(await last_values(again)) == ["story", BEGINNING]
    assert (await call("GET", run))["status"] == "interrupted"

    # An approval, given from the inbox view.
    asked = await last_values(await submit(input={"messages": [typed("email")]}))
    assert (await call("GET", f"{thread}/state"))["interrupts"] == asked["__interrupt__"]
    done = await last_values(await submit(input={}, command={"resume": APPROVE}))
    assert (texts(done)[-1], agent.sent) == ("Done.", ["ann"])

    # One that is marked as resolved, and one that is typed over.
    await (await submit(input={"messages": [typed("email")]})).rest()
    assert "__interrupt__" not in await last_values(
        await submit(input={}, command={"goto": "__end__"})
    )
    asked = await last_values(await submit(input={"messages": [typed("email")]}))
    call_id = asked["messages"][-1]["tool_calls"][0]["id"]
    made_up = {"type": "tool", "tool_call_id": call_id, "id": f"do-not-render-{uuid4()}"}
    made_up["content"] = "Successfully handled tool call."
    done = await last_values(await submit(input={"messages": [made_up, typed("hi")]}))
    [result] = (each for each in done["messages"] if each.get("tool_call_id") == call_id)
    assert "not carried out" in result["content"]
    assert agent.sent == ["ann"]

    # An edit of the last message, and the thread list.
    history = await call("POST", f"{thread}/history", {"limit": 10})
    seen = [state for state in history if texts(state["values"])[-1] == "hi"][-1]
    edit = await submit(input={"messages": [typed("bye")]}, checkpoint=seen["parent_checkpoint"])
    assert texts(await last_values(edit))[-3:] == [result["content"], "bye", "You said: bye"]
    [assistant] = await call("POST", "/assistants/search", {})
    for key in ("graph_id", "assistant_id"):
        search = {"metadata": {key: assistant[key]}, "limit": 100}
        [listed] = await call("POST", "/threads/search", search)
        assert texts(listed["values"])[0] == "story"
