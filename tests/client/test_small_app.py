"""All that a small chat app needs, on two servers, as its devices and back end would do it."""

import base64
import random

import pytest

from runwire.client import Client
from tests.security.tokens import SECRET, mint
from tests.support.model import Call, Usage
from tests.support.provider import Provider
from tests.support.receiver import Receiver
from tests.support.waiting import Gate, eventually

AGENT = '''
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI


def refund(order: str) -> str:
    """Refund an order."""
    with open("refunds", "a") as refunds:
        print(order, file=refunds)
    return "Refunded"


graph = create_agent(
    ChatOpenAI(model="vision", stream_usage=True),
    [refund],
    middleware=[HumanInTheLoopMiddleware({"refund": True})],
)
'''


@pytest.mark.slow
async def test_a_photo_is_sent_from_a_phone_and_its_refund_approved_from_a_laptop(
    spawn, migrated_postgres_url, stack, tmp_path
):
    looking = Gate()
    asks = [looking, Call("refund", {"order": "A1001"}), Usage(900, 20)]
    provider = await stack.enter_async_context(Provider(asks, ["It is refunded.", Usage(950, 5)]))
    back_end = await stack.enter_async_context(Receiver())
    (tmp_path / "agent.py").write_text(AGENT)
    env = {
        "RUNWIRE_JWT_SECRET": SECRET,
        "OPENAI_BASE_URL": provider.url,
        "OPENAI_API_KEY": "unused",
        **{f"RUNWIRE_{name.upper()}": value for name, value in back_end.settings.items()},
    }
    one, two = [
        await spawn("agent.py:graph", env=env, database=migrated_postgres_url) for _ in range(2)
    ]
    photo = random.Random(0).randbytes(15_000_000)

    async with Client(one.url, token=mint("ann")) as phone:
        block = await phone.upload(photo, filename="teapot.jpg")
        run = await phone.start([{"type": "text", "text": "My teapot came broken."}, block])
        await looking.reached()
    looking.open()

    asked = await back_end.told("approval.requested", run_id=run.run_id, owner="ann")
    assert asked["owner_watching"] is False

    laptop = await stack.enter_async_context(Client(two.url, token=mint("ann")))
    following = await laptop.subscribe(asked["run_id"])
    await laptop.resume({asked["approval_id"]: {"decisions": [{"type": "approve"}]}})
    await back_end.told("approval.decided", approval_id=asked["approval_id"], by="ann")
    assert (await back_end.told("run.completed", run_id=run.run_id))["owner_watching"] is True
    ended = await following.wait()
    assert ended["answer"] == "It is refunded."
    assert (tmp_path / "refunds").read_text() == "A1001\n"

    sent = [history[0]["content"][1]["image_url"]["url"] for history in provider.histories]
    assert sent == [f"data:image/jpeg;base64,{base64.b64encode(photo).decode()}"] * 2
    assert await laptop.download(ended["messages"][0]["blocks"][1]["upload_id"]) == photo

    [found] = (await laptop.list_threads(query="teapot"))["items"]
    assert found["thread_id"] == asked["thread_id"]

    phone = await stack.enter_async_context(Client(one.url, token=mint("ann")))
    watch = await phone.watch()
    await laptop.update_thread(found["thread_id"], title="Crockery")
    await eventually(lambda: found["thread_id"] in watch.threads, "the phone to hear of the title")
    assert watch.threads[found["thread_id"]]["title"] == "Crockery"
    assert [each["title"] for each in (await phone.list_threads(query="crock"))["items"]] == [
        "Crockery"
    ]

    [used] = (await phone.get_usage(group_by=["user", "model"]))["items"]
    assert (used["user"], used["model"]) == ("ann", "vision")
    assert (used["input_tokens"], used["output_tokens"]) == (1850, 25)

    stranger = await stack.enter_async_context(Client(two.url, token=mint("bob")))
    assert (await stranger.list_threads(query="teapot"))["items"] == []
    assert (await stranger.get_usage())["items"] == []
