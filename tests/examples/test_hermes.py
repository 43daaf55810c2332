"""The client in Hermes, React Native's engine, against a real server behind a failing network."""

import json
import platform
from pathlib import Path
from subprocess import run

import pytest

from runwire import User
from tests.examples import projects
from tests.examples.hermes.device import App, needs_x86
from tests.support.graphs import chat_graph
from tests.support.model import ScriptedModel, echo
from tests.support.packages import installed_in
from tests.support.waiting import Gate, eventually

pytestmark = needs_x86


@pytest.fixture(scope="module")
def built(npm_lock, tmp_path_factory):
    """The program, and the app for it."""
    env = projects.node_environment()
    folder = installed_in(Path(__file__).with_name("hermes"), npm_lock)
    bundle = tmp_path_factory.mktemp("hermes") / "app.js"
    run(["node", "build.js", bundle], cwd=folder, env=env, check=True)
    system = "osx" if platform.system() == "Darwin" else "linux64"
    return folder / f"node_modules/hermes-engine-cli/{system}-bin/hermes", bundle


@pytest.fixture
def disk():
    return {}


@pytest.fixture
def launch(built, disk, stack):
    async def launch(network, token="token-of-ada"):
        app = App(disk)
        await app.launch(*built, network.url, token)
        stack.push_async_callback(app.kill)
        return app

    return launch


@pytest.fixture
def network_to(serve, proxy):
    """With a heartbeat of an hour, only the client's own probes can find a dead link."""

    async def auth(token):
        return User(token.removeprefix("token-of-"))

    async def network_to(model):
        return await proxy(await serve({"chat": chat_graph(model)}, auth=auth, heartbeat=3600))

    return network_to


def say(app, text):
    app.do(f"thread.send({json.dumps(text)})")


async def test_messages_outlast_kills_before_and_after_they_are_sent(launch, network_to, disk):
    model = ScriptedModel(echo)
    network = await network_to(model)
    app = await launch(network)
    say(app, "Grüße 😀")
    first = ["Grüße 😀", "You said: Grüße 😀"]
    await app.shows(texts=first, phase="completed", unsent=[])

    app.deaf = True
    say(app, "Its ack is lost")
    say(app, "Never sent")
    unsent = ["Its ack is lost", "Never sent"]
    await app.shows(unsent=unsent)
    await eventually(lambda: len(model.histories) == 2)
    await app.kill()

    network.refusing = True
    app = await launch(network)
    await app.shows(texts=first, unsent=unsent, restored=True)
    await app.kill()

    network.refusing = False
    app = await launch(network)
    later = ["Its ack is lost", "You said: Its ack is lost", "Never sent", "You said: Never sent"]
    await app.shows(texts=first + later, phase="completed", unsent=[])
    assert [history[-1].text for history in model.histories] == [first[0], *unsent]
    assert "token-of" not in json.dumps(disk)


async def test_an_answer_goes_on_through_a_kill_a_new_network_and_a_dead_link(
    launch, network_to, disk
):
    gates = [Gate(), Gate(), Gate()]
    model = ScriptedModel(["One", gates[0], " two", gates[1], " three", gates[2], " four"])
    network = await network_to(model)
    app = await launch(network)
    say(app, "Count")
    await eventually(lambda: any('"One"' in record for record in disk.values()))
    await app.kill()

    gates[0].open()
    app = await launch(network)
    await app.shows(texts=["Count", "One two"], restored=False)

    network.black_hole()
    app.do("client.reconnect()")
    gates[1].open()
    await app.shows(texts=["Count", "One two three"])

    network.black_hole()
    gates[2].open()
    await app.shows(texts=["Count", "One two three four"], phase="completed")
    assert len(model.histories) == 1
