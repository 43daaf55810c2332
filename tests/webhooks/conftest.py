import pytest
from langgraph_sdk import get_client
from prometheus_client.parser import text_string_to_metric_families

from runwire.webhooks import sender
from tests.support.receiver import Receiver


@pytest.fixture
def listen(stack):
    """`await listen(*replies)` gives a running `Receiver`."""
    return lambda *replies, **options: stack.enter_async_context(Receiver(*replies, **options))


@pytest.fixture
async def receiver(listen):
    return await listen()


@pytest.fixture
def sdk_for(stack):
    return lambda server, token=None: stack.enter_async_context(
        get_client(url=f"{server.url}/langgraph", api_key=token)
    )


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_RETRY_SECONDS", 0.01)


@pytest.fixture
def counted(http):
    """`await counted(server)` gives its webhooks' metrics, by outcome and as `queued`."""

    async def counted(server):
        async with http.get(f"{server.url}/metrics") as response:
            families = text_string_to_metric_families(await response.text())
        return {
            sample.labels.get("outcome", "queued"): sample.value
            for family in families
            for sample in family.samples
            if sample.name in ("runwire_webhooks_total", "runwire_webhooks_queued")
        }

    return counted
