"""What a graph and its factory are given: context, config, the user, and the store."""

import copy
import pickle
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import pytest
from httpx import HTTPStatusError
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from langgraph_sdk.auth.types import BaseUser
from langgraph_sdk.runtime import ServerRuntime
from pydantic import BaseModel, ConfigDict

from runwire import JwtAuth, NodePolicy, Policy, User
from runwire.access.identity import OBSERVE, STATE_READ, STATE_WRITE
from tests.langgraph_api.agent import drained, say
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain, chat_node
from tests.support.model import ScriptedModel


@dataclass
class Defaults:
    model: str = "small"
    dry_run: bool = False


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str = "small"
    dry_run: bool = False


class Loose(TypedDict, total=False):
    model: str


@dataclass
class Needy:
    account: str
    region: str = "eu"


class Spy:
    """A graph that notes what its node is given, after asking if the message says `ask`."""

    def __init__(self, context_schema=Defaults):
        self.seen = []

        def look(state, config: RunnableConfig, runtime):
            said = state["messages"][-1].text
            if said.startswith("ask"):
                interrupt({"required_scope": "refunds"} if "reviewer" in said else "Go on?")
            self.seen.append((config, runtime))
            if "fail" in said and len(self.seen) == 1:
                raise RuntimeError("once")

        self.graph = chain(look, context_schema=context_schema).compile()

    @property
    def config(self):
        return self.seen[-1][0]

    @property
    def context(self):
        return self.seen[-1][1].context


@pytest.fixture
def spy():
    return Spy()


@pytest.fixture
async def server(serve, spy):
    return await serve({"spy": spy.graph})


@pytest.fixture
async def guarded_server(serve, spy):
    policy = {"spy": Policy(context_keys={"dry_run"})}
    return await serve({"spy": spy.graph}, JwtAuth(SECRET), policy=policy)


async def refusal(request):
    with pytest.raises(HTTPStatusError) as raised:
        await request
    return raised.value.response.status_code, raised.value.response.json()["detail"]


@pytest.mark.parametrize("schema", [Defaults, Strict])
async def test_a_context_has_its_defaults_beside_what_was_sent(serve, sdk_for, open_wire, schema):
    spy = Spy(schema)
    server = await serve({"spy": spy.graph})
    await (await (await open_wire(server)).start(message="Hi")).ended()
    assert spy.context == schema()

    config = {"configurable": {"model": "large", "theme": "dark"}}
    await (await sdk_for(server)).runs.wait(None, "spy", input=say("Hi"), config=config)
    assert spy.context == schema(model="large")
    assert spy.config["configurable"]["theme"] == "dark"


@pytest.mark.parametrize("schema", [Loose, Needy, None])
async def test_a_schema_with_no_defaults_runs_without_a_context(serve, open_wire, schema):
    spy = Spy(schema)
    wire = await open_wire(await serve({"spy": spy.graph}))
    assert (await (await wire.start(message="Hi")).ended())["status"] == "completed"
    assert spy.context is None


@pytest.mark.parametrize(
    ("schema", "context", "named"),
    [(Needy, {"region": "us"}, "context.account"), (Strict, {"dry_run": []}, "context.dry_run")],
)
async def test_a_context_that_its_schema_rules_out_is_refused_by_name(
    serve, open_wire, schema, context, named
):
    wire = await open_wire(await serve({"spy": Spy(schema).graph}))
    nack = await wire.refused("start", message="Hi", context=context)
    assert (nack["code"], nack["message"].split(":")[0]) == ("invalid", named)


async def test_each_key_of_a_runs_config_reaches_the_node(sdk, spy):
    thread = await sdk.threads.create(metadata={"team": "blue", "level": "thread"})
    config = {
        "tags": ["beta"],
        "metadata": {"from_config": 1, "run_id": "forged", "langgraph_node": "forged"},
        "max_concurrency": 3,
        "recursion_limit": 7,
        "stray": "kept",
    }
    run = await sdk.runs.create(
        thread["thread_id"], "spy", input=say("Hi"), config=config, metadata={"level": "run"}
    )
    await sdk.runs.join(thread["thread_id"], run["run_id"])

    ids = {key: run[key] for key in ("run_id", "thread_id", "assistant_id")} | {"graph_id": "spy"}
    metadata = {"team": "blue", "level": "run", "from_config": 1, "langgraph_node": "look"}
    assert spy.config["metadata"].items() >= (metadata | ids).items()
    assert spy.config["configurable"].items() >= (ids | {"stray": "kept"}).items()
    assert spy.seen[0][1].execution_info.run_id == run["run_id"]
    assert "beta" in spy.config["tags"]
    assert (spy.config["max_concurrency"], spy.config["recursion_limit"]) == (3, 7)


async def test_history_can_be_searched_by_its_runs_metadata(sdk, thread):
    for turn in ("one", "two"):
        await sdk.runs.wait(thread, "spy", input=say("Hi"), metadata={"turn": turn, "step": "x"})
    found = await sdk.threads.get_history(thread, metadata={"turn": "one", "graph_id": "spy"})
    assert [state["metadata"]["step"] for state in found] == [1, 0, -1]
    assert (await sdk.threads.get_state(thread))["metadata"]["turn"] == "two"


async def test_regenerating_within_a_guarded_graphs_turn_keeps_its_context(serve, sdk_for):
    def check(state, runtime):
        if runtime.context.model == "large":
            interrupt("So costly?")

    graph = chain(check, ("pay", lambda state: {}), context_schema=Defaults)
    policy = Policy(context_keys={"model"}, nodes={"check": NodePolicy(required_scope="refunds")})
    server = await serve({"g": graph}, JwtAuth(SECRET), policy={"g": policy})
    sdk = await sdk_for(server, mint("alice", STATE_READ))
    thread = (await sdk.threads.create())["thread_id"]
    await sdk.runs.wait(thread, "g", input=say("Hi"), context={"model": "small"})
    [past] = [each for each in await sdk.threads.get_history(thread) if each["next"] == ["pay"]]

    again = partial(sdk.runs.wait, thread, "g", checkpoint=past["checkpoint"])
    assert (await refusal(again(context={"model": "large"})))[0] == 403
    await again(context={"model": "small"})


async def test_a_run_name_names_the_run_in_its_events(sdk):
    stream = sdk.runs.stream(
        None, "spy", input=say("Hi"), config={"run_name": "triage"}, stream_mode="events"
    )
    assert next(p for p in await drained(stream) if p.event == "events").data["name"] == "triage"


async def test_the_metadata_of_a_start_reaches_the_node(server, open_wire, spy):
    await (await (await open_wire(server)).start(message="Hi", metadata={"app": "ios"})).ended()
    assert spy.config["metadata"]["app"] == "ios"


@pytest.mark.parametrize("config", [{"callbacks": ["print"]}, {"run_id": "mine"}])
async def test_a_key_of_the_config_that_cannot_take_effect_is_refused_by_name(sdk, config):
    status, detail = await refusal(sdk.runs.wait(None, "spy", input=say("Hi"), config=config))
    assert (status, detail.split(":")[0]) == (422, f"config.{next(iter(config))}")


async def test_a_tag_that_hides_a_runs_tools_needs_the_write_scope(guarded_server, sdk_for):
    sdk = await sdk_for(guarded_server, mint("alice", STATE_READ))
    hidden = sdk.runs.wait(None, "spy", input=say("Hi"), config={"tags": ["nostream"]})
    assert await refusal(hidden) == (403, f"The tag 'nostream' needs the scope {STATE_WRITE}.")


async def test_the_user_is_an_object_and_a_mapping_with_the_tokens_claims(
    guarded_server, sdk_for, spy
):
    sdk = await sdk_for(guarded_server, mint("alice", STATE_READ, org_id="acme", identity="eve"))
    stream = sdk.runs.stream(None, "spy", input=say("Hi"), stream_mode=["debug", "events"])
    assert "acme" not in str(await drained(stream))

    configurable = spy.config["configurable"]
    user = configurable["langgraph_auth_user"]
    assert user is spy.seen[-1][1].server_info.user
    assert isinstance(user, BaseUser)
    assert (user.identity, user["identity"], dict(user)["identity"]) == ("alice",) * 3
    assert (user.org_id, user["org_id"], user.get("team")) == ("acme", "acme", None)
    assert configurable["langgraph_auth_user_id"] == "alice"
    assert configurable["langgraph_auth_permissions"] == user.permissions == [STATE_READ]


def test_a_user_can_be_copied_hashed_and_printed_without_its_claims():
    user = User("alice", ["a"], claims={"api_key": "secret"})
    assert copy.deepcopy(user) == pickle.loads(pickle.dumps(user)) == user
    assert user in {user}
    assert "secret" not in repr(user)
    assert not hasattr(user, "missing")


async def test_what_comes_with_an_answer_is_laid_over_the_runs_own(database, sdk, thread, spy):
    await sdk.runs.wait(thread, "spy", input=say("ask"), context={"model": "large"})
    config = {"configurable": {"dry_run": True}, "tags": ["second"]}
    await sdk.runs.wait(thread, "spy", command={"resume": 1}, config=config, metadata={"n": 2})
    assert spy.context == Defaults("large", dry_run=True)
    assert spy.config["metadata"]["n"] == 2
    assert "second" in spy.config["tags"]


async def test_a_retry_keeps_the_context_that_came_with_the_answer(
    server, sdk, thread, open_wire, spy
):
    run = await sdk.runs.create(thread, "spy", input=say("ask, then fail"))
    await sdk.runs.join(thread, run["run_id"])
    command, context = {"resume": 1}, {"dry_run": True}
    await sdk.runs.wait(thread, "spy", command=command, context=context, raise_error=False)

    wire = await open_wire(server)
    retry = await wire.start("retry", from_run_id=run["run_id"])
    [asked] = await retry.waiting()
    await wire.ask("resume", answers={asked["approval_id"]: 1})
    await retry.ended()
    assert [runtime.context.dry_run for _, runtime in spy.seen] == [True, True]


async def test_an_answers_context_needs_the_same_permission_as_at_the_start(
    guarded_server, sdk_for, spy
):
    sdk = await sdk_for(guarded_server, mint("alice", STATE_READ))
    thread = (await sdk.threads.create())["thread_id"]
    await sdk.runs.wait(thread, "spy", input=say("ask"))

    closed = sdk.runs.wait(thread, "spy", command={"resume": 1}, context={"model": "large"})
    assert (await refusal(closed))[0] == 403
    assert (await sdk.threads.get(thread))["status"] == "interrupted"

    await sdk.runs.wait(thread, "spy", command={"resume": 1}, context={"dry_run": True})
    assert spy.context == Defaults(dry_run=True)


async def test_a_reviewer_cannot_change_the_context_of_the_run_that_they_approve(
    guarded_server, sdk_for, spy
):
    alice = await sdk_for(guarded_server, mint("alice", STATE_READ))
    rita = await sdk_for(guarded_server, mint("rita", "refunds", OBSERVE, STATE_WRITE))
    thread = (await alice.threads.create())["thread_id"]
    paused = await alice.runs.wait(thread, "spy", input=say("ask a reviewer"))
    command = {"resume": {paused["__interrupt__"][0]["id"]: True}}

    changed = rita.runs.wait(thread, "spy", command=command, context={"dry_run": True})
    assert (await refusal(changed))[0] == 403
    await rita.runs.wait(thread, "spy", command=command)
    assert spy.context == Defaults()
    assert spy.config["configurable"]["langgraph_auth_user_id"] == "alice"


async def test_a_factory_is_told_why_it_is_called_and_for_whom(serve, sdk_for, spy):
    calls, executions = [], []

    async def make(config, runtime: ServerRuntime[Defaults]):
        calls.append((runtime.access_context, runtime.user and runtime.user.identity))
        if executing := runtime.execution_runtime:
            context = executing.context
            executions.append((dict(context), context.model, context.dry_run))
            await runtime.store.aput(("made",), "for", {"graph": config["metadata"]["graph_id"]})
        return spy.graph

    policy = {"spy": Policy(question_scopes=set())}  # It is sent nothing that needs a reviewer.
    server = await serve({"spy": make}, JwtAuth(SECRET), policy=policy)
    sdk = await sdk_for(server, mint("alice", STATE_WRITE))
    thread = (await sdk.threads.create())["thread_id"]
    await sdk.runs.wait(thread, "spy", input=say("Hi"), context={"dry_run": True})
    await sdk.threads.update_state(thread, say("More"))
    await sdk.assistants.get_schemas("spy")

    purposes = ("threads.create_run", "threads.read", "threads.update", "assistants.read")
    assert set(calls) == {("assistants.read", None), *((each, "alice") for each in purposes)}
    assert executions == [({"dry_run": True}, "small", True)]
    assert (await spy.seen[0][1].store.aget(("made",), "for")).value == {"graph": "spy"}


async def test_a_factory_that_needs_its_user_and_config_serves_a_new_thread(serve, sdk_for, spy):
    def make(config, runtime: ServerRuntime):
        assert runtime.ensure_user().model_dump()["identity"] == "alice"
        assert runtime.access_context == "threads.update" or config["configurable"]["model"]
        return spy.graph

    policy = {"spy": Policy(context_keys={"model"})}
    server = await serve({"spy": make}, JwtAuth(SECRET), policy=policy)
    sdk = await sdk_for(server, mint("alice", STATE_READ))
    await sdk.runs.wait(None, "spy", input=say("Hi"), context={"model": "large"})
    assert spy.context.model == "large"


@pytest.mark.parametrize("modes", [["messages-tuple"], ["messages-tuple", "values", "updates"]])
async def test_a_subgraphs_reply_comes_whole_to_a_client_that_streams_no_subgraphs(
    serve, sdk_for, modes
):
    async def muse(state):
        await ScriptedModel("An aside").ainvoke("Hm")

    inner = chain(muse, ("chat", chat_node(ScriptedModel("Hello there")))).compile()
    outer = chain(("agent", inner), ("sign", chat_node(ScriptedModel(["Bye"]))))
    sdk = await sdk_for(await serve({"g": outer}))

    async def said(**options):
        parts = await drained(
            sdk.runs.stream(None, "g", input=say("Hi"), stream_mode=modes, **options)
        )
        found = [part.data for part in parts if part.event == "messages"]
        return [(about["langgraph_node"], m["content"]) for m, about in found if m["content"]]

    assert await said() == [("agent", "Hello there"), ("sign", "Bye")]
    assert await said(stream_subgraphs=True) == [("sign", "Bye")]


async def test_the_schemas_describe_the_context_and_the_state(sdk):
    schemas = await sdk.assistants.get_schemas("spy")
    assert schemas["context_schema"]["properties"]["model"]["default"] == "small"
    assert schemas["config_schema"] == schemas["context_schema"]
    assert "messages" in schemas["state_schema"]["properties"]


async def test_memories_outlive_a_restart_though_the_graph_brought_a_store_in_memory(
    serve, sdk_for
):
    def build():
        async def remember(state):
            earlier = await get_store().asearch(("notes",))
            await get_store().aput(("notes",), state["messages"][-1].text, {})
            return {"messages": [("ai", ",".join(item.key for item in earlier))]}

        return {"notes": chain(remember).compile(store=InMemoryStore())}

    server = await serve(build())
    await (await sdk_for(server)).runs.wait(None, "notes", input=say("tea"))
    await server.restart(build())
    values = await (await sdk_for(server)).runs.wait(None, "notes", input=say("cake"))
    assert values["messages"][-1]["content"] == "tea"


async def test_an_assistant_also_answers_to_its_id_on_langgraphs_server(serve, sdk_for, spy):
    sdk = await sdk_for(await serve({"agent": spy.graph}))
    assistant = await sdk.assistants.get("fe096781-5601-53d2-b2f6-0d3403f7e9ca")
    assert assistant["graph_id"] == "agent"


async def test_a_result_and_its_stream_keep_to_the_output_schema(serve, sdk_for):
    class Answer(TypedDict):
        answer: str

    class Working(Answer):
        question: str
        notes: str

    nodes = [("think", lambda state: {"notes": "Hm"}), ("say", lambda state: {"answer": "Yes"})]
    graph = chain(*nodes, state=Working, output_schema=Answer).compile()
    sdk = await sdk_for(await serve({"g": graph}))
    thread, given = (await sdk.threads.create())["thread_id"], {"question": "Tea?"}

    parts = await drained(
        sdk.runs.stream(None, "g", input=given, stream_mode=["values", "updates"])
    )
    assert [part.data for part in parts[1:]] == [
        {"think": None},
        {"say": {"answer": "Yes"}},
        {"answer": "Yes"},
    ]
    assert await sdk.runs.wait(thread, "g", input=given) == {"answer": "Yes"}
    assert (await sdk.threads.get_state(thread))["values"]["notes"] == "Hm"


async def test_threads_can_be_sorted_by_status(sdk):
    for said in ("Hi", "ask", "Hi"):
        await sdk.runs.wait((await sdk.threads.create())["thread_id"], "spy", input=say(said))
    found = await sdk.threads.search(sort_by="status", sort_order="desc")
    assert [thread["status"] for thread in found] == ["interrupted", "idle", "idle"]
