import pytest

from tests.steering.graphs import Shop


@pytest.fixture
def wired(serve, open_wire):
    """`await wired(graph, policy=None, **settings)` gives a socket to a server of that graph."""

    async def wired(graph, policy=None, **settings):
        policies = {"policy": {"graph": policy}} if policy else {}
        return await open_wire(await serve({"graph": graph}, **policies, **settings))

    return wired


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["batched", "per_call"])
def mode(request):
    """Each way in which the approval middleware asks."""
    return request.param
