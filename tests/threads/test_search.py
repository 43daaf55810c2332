"""`list_threads` with a `query`."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from runwire import JwtAuth, Policy
from runwire.access.identity import OBSERVE
from runwire.search import indexer, words
from tests.security.handlers import by_team
from tests.security.tokens import SECRET, mint
from tests.support.graphs import chain, chat_graph, chat_node
from tests.support.model import Call, ScriptedModel, Think
from tests.support.turns import settled, turn
from tests.support.waiting import Gate
from tests.threads.searching import CHAT, found, indexed

SAID = {
    "dessert": "Une CRÈME brûlée, s'il vous plaît",
    "street": "Straße in Łódź, İSTANBUL, ΟΔΌΣ, \N{FULLWIDTH LATIN CAPITAL LETTER W}ide",
    "order": "Refund order A1001 and B-2002, as a follow up",
    "ann": "Write to ann@example.com",
    "bob": "Announce it to bob@example.com",
    "tokyo": "明日の東京都内の天気はiPhoneで",
    "others": "서울에서 만나요, สวัสดีครับ, किताब 🎉",
    "odd": 'before\0after AND "quoted" 100% under_score co\N{SOFT HYPHEN}operate',
}
FINDS = {
    "dessert": ["creme", "Crème BRULEE", "cre\N{COMBINING GRAVE ACCENT}me", "brû", "plait une"],
    "street": ["STRASSE", "lodz", "istanbul", "οδος", "wide"],
    "order": ["a1001", "A100", "A-1001", "B2002", "2002", "follow-up", " refund,  ORDER! "],
    "ann": ["ann@example.com", "ann@ex"],
    "bob": ["bob example.com"],
    "tokyo": ["東京", "京都内の天", "気", "iphone"],
    "others": ["서울", "ครับ", "किता", "🎉"],
    "odd": ["before\0after", "after", '"quoted', "100%", "score", "cooperate", "and:* & after"],
}
FINDS_NOTHING = [
    "reme",
    "A1002",
    "東内",
    "कताब",
    "creme refund",
    "creme OR refund",
    "%",
    "_",
    "'*\\",
]


async def test_both_databases_read_text_and_queries_alike(serve, open_wire, database, small_index):
    server = await serve(CHAT)
    wire = await open_wire(server)
    for thread_id, text in [*SAID.items(), ("new", "Hi"), ("newer", "Hi")]:
        await turn(wire, text, thread_id=thread_id)
    await indexed(server)

    expected = {query: [thread_id] for thread_id, queries in FINDS.items() for query in queries}
    expected |= {query: [] for query in FINDS_NOTHING} | {"example.com": ["bob", "ann"]}
    assert {query: await found(wire, query) for query in expected} == expected
    assert len(await found(wire, " ")) == len(SAID) + 2


async def test_the_words_may_be_in_the_title_and_in_any_turn_or_branch(wire_to, database):
    wire = await wire_to(chat_graph(ScriptedModel("Paris", "Rome", "Oslo")))
    await turn(wire, "France", thread_id="t")
    second = await turn(wire, "Italy", thread_id="t")
    await settled(wire, await wire.start("fork", from_run_id=second.id, message="Norway"))
    await wire.ask("update_thread", thread_id="t", title="Capitals")
    assert await found(wire, "capitals france paris italy rome norway oslo") == ["t"]

    await wire.ask("update_thread", thread_id="t", title="Cities")
    assert (await found(wire, "capitals"), await found(wire, "cities")) == ([], ["t"])


async def test_a_result_names_the_newest_run_with_the_most_of_the_words(wire_to, database):
    wire = await wire_to(CHAT["chat"])
    said = ["red fox", "red hen", "grey fox"]
    first, second, third = [(await turn(wire, each, thread_id="t")).id for each in said]
    other = (await turn(wire, "hen", thread_id="u")).id
    await wire.ask("update_thread", thread_id="t", title="Farm")

    expected = {
        "fox red": [first],
        "red": [second],
        "farm gre": [third],
        "hen": [second, other],
        "farm": [None],
        "": [None, None],
    }
    for query, run_ids in expected.items():
        page = await wire.ask("list_threads", query=query)
        assert [each.get("run_id") for each in page["items"]] == run_ids, query


@pytest.mark.parametrize("query", ["every", "third", "every third", "ev t", "noted"])
async def test_pages_are_in_the_order_of_use_however_common_the_word(
    serve, open_wire, database, small_index, query
):
    server = await serve(CHAT | {"other": CHAT["chat"]})
    wire = await open_wire(server)
    for number in [*range(10), 3]:
        text = "every" if number % 3 else "every third"
        await turn(wire, text, thread_id=str(number), graph="other" if number == 6 else "chat")
    await indexed(server)
    expected = [each for each in "3987654210" if " t" not in f" {query}" or int(each) % 3 == 0]

    pages = [await wire.ask("list_threads", query=query, limit=3)]
    while cursor := pages[-1].get("cursor"):
        pages.append(await wire.ask("list_threads", query=query, limit=3, cursor=cursor))

    assert [thread["thread_id"] for page in pages for thread in page["items"]] == expected
    assert await found(wire, query, graph="other") == ["6"]


@pytest.mark.parametrize("auth", [JwtAuth(SECRET), by_team()], ids=["tokens", "handlers"])
async def test_a_caller_finds_only_what_they_can_list(
    serve, open_wire, database, small_index, auth
):
    server = await serve(CHAT, auth)
    tokens = [mint("ann", team=1), mint("bob", team=1), mint("eve", team=2)]
    wires = [await open_wire(server, token=each) for each in (*tokens, mint("o", OBSERVE, team=1))]
    for text in ("walrus", "Hi", "Hi"):
        for number, wire in enumerate(wires[:3]):
            await turn(wire, text, **({"thread_id": str(number)} if text == "walrus" else {}))

    seen = ["".join(await found(wire, "walrus")) for wire in wires]

    shared = not isinstance(auth, JwtAuth)
    assert seen == (["10", "10", "2", "10"] if shared else ["0", "1", "2", "210"])


async def test_nothing_is_found_that_the_transcript_does_not_show_as_a_message(wire_to):
    class State(MessagesState):
        note: str

    def look_up(name: str) -> str:
        """Look a name up."""
        return "result"

    async def grade(state):
        await ScriptedModel("retracted").ainvoke(state["messages"])
        return {"note": "private", "messages": [AIMessage("graded")]}

    model = ScriptedModel([Think("thought"), Call("look_up", {"name": "argument"})], "answer")
    agent = create_agent(model, [look_up], system_prompt="prompt")
    hidden = ("quiet", chat_node(ScriptedModel("hidden")))
    graph = chain(("agent", agent), hidden, grade, state=State).compile()
    wire = await wire_to(graph, Policy(hidden_nodes={"quiet"}))
    await turn(wire, "question", thread_id="t", metadata={"about": "label"})

    shown = ["question", "answer", "graded"]
    others = ["thought", "argument", "result", "prompt", "hidden", "retracted", "private", "label"]
    assert [word for word in (*shown, *others) if await found(wire, word)] == shown


async def test_a_message_is_found_while_its_run_streams_and_waits_but_a_draft_is_not(
    wire_to, database
):
    gate = Gate()

    def confirm(state):
        return {"messages": [AIMessage(interrupt("Sure?"))]}

    chat = ("chat", chat_node(ScriptedModel(["Checking ", gate, "stock"])))
    wire = await wire_to(chain(chat, confirm).compile())
    run = await wire.start(message=f"{'Please ' * 20} refund", thread_id="t")
    await run.until(lambda: run.all("token"))
    assert (await found(wire, "refund"), await found(wire, "checking")) == (["t"], [])

    gate.open()
    [asked] = await run.waiting()
    assert await found(wire, "refund checking stock") == ["t"]
    await wire.ask("resume", answers={asked["approval_id"]: "Paid"})
    await run.completed()
    assert await found(wire, "refund stock paid") == ["t"]


async def test_the_word_after_a_picture_is_found_while_its_run_goes_on_and_afterwards(wire_to):
    gate = Gate()
    wire = await wire_to(chat_graph(ScriptedModel([gate, "Noted."])))
    before, after = ({"type": "text", "text": text} for text in ("Here", "Teapot"))
    picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    run = await wire.start(message=[before, picture, after], thread_id="t")
    assert await found(wire, "here teapot") == ["t"]

    gate.open()
    await run.completed()

    assert (await found(wire, "here teapot"), await found(wire, "aaaa")) == (["t"], [])


async def test_what_a_graph_redacts_is_no_longer_found(wire_to, database):
    gate = Gate()
    agent = create_agent(ScriptedModel("Done"), middleware=[PIIMiddleware("email")])
    wire = await wire_to(chain(("wait", lambda state: gate.block()), ("agent", agent)).compile())
    run = await wire.start(message="Mail ann@example.org", thread_id="t")
    assert await found(wire, "ann@example.org") == ["t"]

    gate.open()
    await run.completed()

    assert (await found(wire, "ann"), await found(wire, "mail")) == ([], ["t"])


async def test_a_message_far_larger_than_a_tsvector_is_found_by_its_last_word(wire_to, database):
    wire = await wire_to(CHAT["chat"])
    many = " ".join(f"{number:039}x" for number in range(40_000))
    await turn(wire, f"{many} {'long' * 5000} needle", thread_id="t")
    assert await found(wire, f"needle {'long' * 20} {20_000:039}") == ["t"]


async def test_a_word_is_found_wherever_a_long_message_is_cut(wire_to):
    wire = await wire_to(CHAT["chat"])
    marked = ["किताब", "สวัสดี", "cre\N{COMBINING GRAVE ACCENT}me", "co\N{SOFT HYPHEN}operate"]
    for word in marked:
        await turn(wire, " " * (words._PIECE_CHARS - 1) + word + " end", thread_id=word[:2])
    assert [await found(wire, word) for word in marked] == [[word[:2]] for word in marked]


async def test_past_a_runs_limit_its_shorter_messages_are_still_found(wire_to, monkeypatch):
    monkeypatch.setattr(indexer, "_MAX_TERMS", 30)
    wire = await wire_to(CHAT["chat"])
    await turn(wire, " ".join(f"word{number}x" for number in range(100)), thread_id="t")
    assert (await found(wire, "noted word20x"), await found(wire, "word99x")) == (["t"], [])


async def test_a_query_past_its_limit_is_refused(wire_to):
    wire = await wire_to(CHAT["chat"])
    assert await found(wire, "".join(map(chr, range(0x4E00, 0x4E00 + 200)))) == []
    assert "query" in (await wire.refused("list_threads", query="x" * 201))["message"]


async def test_runs_are_listed_by_their_exact_owner(serve, open_wire, database):
    server = await serve(CHAT, JwtAuth(SECRET))
    wires = {name: await open_wire(server, token=mint(name)) for name in ("ann", "anna", "Ann")}
    runs = {name: await turn(wire) for name, wire in wires.items()}
    observer = await open_wire(server, token=mint("olga", OBSERVE))

    [run] = (await observer.ask("list_runs", owner="ann"))["items"]

    assert run["run_id"] == runs["ann"].id
    assert (await wires["anna"].ask("list_runs", owner="ann"))["items"] == []
