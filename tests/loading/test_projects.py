import json
import os
import sys

import pytest

from runwire.errors import StartupError
from runwire.graphs.loading.imports import load_graphs
from runwire.graphs.loading.project import project_with, read_project
from tests.loading.projects import as_windows_saves, graph_saying, reply_of, write

HELLO = graph_saying("'hello'")
WORDS = "WORD = 'hello'"
FROM_ENV = graph_saying("WORD", "import os; WORD = os.environ['WORD']")


def load(*targets):
    return load_graphs([read_project(target) for target in targets])


def importing(module):
    return graph_saying("WORD", f"from {module} import WORD")


def manifest(path, **keys):
    return {"langgraph.json": {"dependencies": ["."], "graphs": {"agent": path}} | keys}


DATACLASS = """
    from __future__ import annotations
    from dataclasses import dataclass

    @dataclass
    class Greeting:
        word: str = "hello"
    """

LAYOUTS = {
    "one file": manifest("./agent.py:graph") | {"agent.py": HELLO},
    "a module": manifest("shop.agent:builder") | {"shop/agent.py": HELLO},
    "backslashes": manifest(".\\shop\\agent.py:graph") | {"shop/agent.py": HELLO},
    "a dataclass": manifest("agent.py:graph")
    | {"agent.py": graph_saying("Greeting().word", DATACLASS)},
    "a file named like a library": manifest("json.py:graph")
    | {"json.py": graph_saying("Greeting().word", DATACLASS)},
    "a file named like no module": manifest("my agent.v2.py:graph") | {"my agent.v2.py": HELLO},
    "a file saved on Windows": manifest("agent.py:graph") | {"agent.py": as_windows_saves(HELLO)},
    "a sibling": manifest("graphs/agent.py:graph")
    | {"graphs/agent.py": importing("words"), "graphs/words.py": WORDS},
    "a relative import at the top": manifest("agent.py:graph")
    | {"agent.py": importing(".words"), "words.py": WORDS},
    "a relative import in a plain folder": manifest("graphs/agent.py:graph")
    | {"graphs/agent.py": importing(".words"), "graphs/words.py": WORDS},
    "a relative import in the module that it imports": manifest("graphs/agent.py:graph")
    | {
        "graphs/agent.py": importing("graphs.near"),
        "graphs/near.py": "from .words import WORD",
        "graphs/words.py": WORDS,
    },
    "a relative import from two levels down": manifest("src/shop/graphs/agent.py:graph")
    | {
        "src/shop/__init__.py": "",
        "src/shop/words.py": WORDS,
        "src/shop/graphs/__init__.py": "",
        "src/shop/graphs/agent.py": importing("..words"),
    },
    "a package under src": manifest("./src/shop/agent.py:graph")
    | {"src/shop/agent.py": importing("shop.words"), "src/shop/words.py": WORDS},
    "a package's own __init__": manifest("shop/__init__.py:graph")
    | {"shop/__init__.py": importing(".words"), "shop/words.py": WORDS},
    "a project that is a package": manifest("agent.py:graph")
    | {"__init__.py": "", "agent.py": importing(".words"), "words.py": WORDS},
    "a local dependency": manifest("agent.py:graph", dependencies=[".", "../library"])
    | {"agent.py": importing("words"), "../library/words.py": WORDS},
    "a dependency that is a package": manifest("agent.py:graph", dependencies=["./libs/shop"])
    | {"agent.py": importing("shop"), "libs/shop/__init__.py": WORDS},
    "its own gateway and protocol": manifest("gateway.py:graph")
    | {"gateway.py": importing("protocol"), "protocol.py": WORDS},
    "a neighbour named like a library": manifest("graphs/agent.py:graph")
    | {
        "graphs/agent.py": graph_saying("'hello'", "from colorsys import rgb_to_hls"),
        "graphs/colorsys.py": "",
    },
    "a uv workspace": {
        "langgraph.json": {"source": {"kind": "uv", "root": ".."}, "graphs": {"agent": "a:graph"}},
        "a.py": importing("words"),
        "../pyproject.toml": "[tool.uv.workspace]\nmembers = ['libs/*']\nexclude = ['libs/old']",
        "../libs/old/src/words.py": "WORD = 'excluded'",
        "../libs/shop/src/words.py": WORDS,
    },
    "paths that start at the working folder": manifest("./agent.py:graph", env="dev.env")
    | {"../agent.py": FROM_ENV, "../dev.env": "WORD=hello"},
    "an env list": manifest("agent.py:graph", env=["SOME_KEY"]) | {"agent.py": HELLO},
    "a virtual environment called .env": manifest("agent.py:graph", env=".env")
    | {"agent.py": HELLO, ".env/pyvenv.cfg": ""},
    "an env object": manifest("agent.py:graph", env={"WORD": "hello"}) | {"agent.py": FROM_ENV},
    "an env file": manifest("agent.py:graph", env="conf/dev.env")
    | {"agent.py": FROM_ENV, "conf/dev.env": as_windows_saves('export WORD="hello" # hi\n')},
}


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_project_loads_from_another_folder(folder, layout):
    write(folder / "café app", LAYOUTS[layout])
    assert await reply_of(load("café app/langgraph.json")["agent"]) == "hello"


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("agent.py:graph", "graph"),
        ("chat=agent.py:builder", "chat"),
        ("agent:graph", "graph"),
        ("my-chat=agent:graph", "my-chat"),
        ("{folder}/agent.py:graph", "graph"),
        (".", "agent"),
    ],
)
async def test_the_command_line_names_a_file_a_module_or_a_folder(folder, target, name):
    write(folder, LAYOUTS["one file"])
    assert await reply_of(load(target.format(folder=folder))[name]) == "hello"


def test_a_manifest_saved_on_windows_gives_its_graphs_and_descriptions(folder):
    graphs = {"agent": {"path": "agent.py:graph", "description": "Répond"}}
    text = json.dumps({"graphs": graphs}, indent=2, ensure_ascii=False)
    write(folder, {"langgraph.json": as_windows_saves(text), "agent.py": HELLO})
    assert load("langgraph.json")["agent"].description == "Répond"


def test_a_file_runs_once_however_it_is_reached(folder):
    counting = graph_saying("'hello'", "import shop; shop.runs += 1")
    files = {"__init__.py": "runs = 0", "agent.py": counting, "b.py": "from .agent import graph"}
    write(folder / "src/shop", files)
    load("a=src/shop/agent.py:graph", "b=src/shop/b.py:graph", "c=shop.agent:builder")
    assert sys.modules["shop"].runs == 1


async def test_two_files_of_one_name_stay_apart(folder):
    write(folder, {f"{name}/agent.py": graph_saying(repr(name)) for name in ("one", "two")})
    graphs = load("one=one/agent.py:graph", "two=two/agent.py:graph")
    assert [await reply_of(source) for source in graphs.values()] == ["one", "two"]


async def test_the_real_environment_wins_over_the_projects(folder):
    write(folder, LAYOUTS["an env object"])
    os.environ["WORD"] = "real"
    [notice] = read_project("langgraph.json").notices
    assert "already sets WORD" in notice
    assert await reply_of(load("langgraph.json")["agent"]) == "real"


def test_an_env_objects_values_become_text_as_typed_and_null_is_unset(folder):
    write(folder, manifest("agent.py:graph", env={"A": "é", "B": 3, "C": True, "D": None}))
    assert read_project("langgraph.json").env == {"A": "é", "B": "3", "C": "true"}


def test_whatever_has_no_effect_is_reported(folder):
    graph = {"path": "agent.py:graph", "config": {}}
    keys = {
        "$schema": "x",
        "ui": {},
        "webhooks": {"retries": 3},
        "env": ".env",
        "dependencies": ["./lib"],
    }
    write(folder, manifest(graph, **keys))
    notices = read_project("langgraph.json").notices
    named = ['"ui"', '"webhooks.retries"', '"graphs.agent.config"', '"./lib"', ".env"]
    assert [name in notice for name, notice in zip(named, notices, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"priority": {"path": "p.py:p"}}, '"priority"'),
        ({"auth": {"path": "a.py:a", "cache": {"max_size": 1}}}, '"auth.cache"'),
        ({"http": {"cors": {"allow_orgins": []}}}, '"http.cors.allow_orgins"'),
        ({"store": {"index": {"embed": "a:b", "distance_type": "l2"}}}, "index.distance_type"),
        ({"store": {"path": "s.py:s", "ttl": {"default_ttl": 1}}}, '"store.ttl"'),
        ({"checkpointer": {"path": "c.py:c", "serde": {}}}, '"checkpointer.serde"'),
        ({"checkpointer": {"ttl": {"strategy": "keep_latest"}}}, "keep_latest"),
        ({"env": ["conf/dev.env"]}, "only names variables"),
    ],
)
def test_a_key_at_any_depth_that_has_no_effect_is_named(folder, keys, named):
    write(folder, manifest("agent.py:graph", **keys))
    [notice] = read_project("langgraph.json").notices
    assert named in notice


def test_what_only_concerns_an_image_or_reference_pages_is_passed_over(folder):
    keys = {
        "python_version": "3.12",
        "api_version": "0.8",
        "image_distro": "wolfi",
        "base_image": "image",
        "dockerfile_lines": ["RUN true"],
        "pip_installer": "uv",
        "pip_config_file": "pip.conf",
        "keep_pkg_tools": True,
        "dependencies": [".", "numpy>=2"],
        "auth": {"openapi": {"security": []}, "disable_studio_auth": True},
        "env": ["SOME_KEY"],
        "ui": None,
    }
    write(folder, manifest("agent.py:graph", **keys))
    project = read_project("langgraph.json")
    assert (project.notices, project.auth) == ([], None)


def test_a_javascript_graph_is_named_and_the_python_one_is_served(folder):
    graphs = {"web": "./src/graph.mts:graph", "bare": "./index.js", "agent": "agent.py:graph"}
    write(folder, {"langgraph.json": {"graphs": graphs}, "agent.py": HELLO})
    web, bare = read_project("langgraph.json").notices
    assert '"web" is JavaScript' in web
    assert '"bare" is JavaScript' in bare
    assert list(load("langgraph.json")) == ["agent"]


@pytest.mark.parametrize("key", ["auth", "http", "store", "checkpointer"])
def test_only_one_project_may_set_what_rules_the_whole_server(folder, key):
    value = {"app" if key == "http" else "path": "code.py:name"}
    for name, keys in {"plain": {}, "one": {key: value}, "two": {key: value}}.items():
        write(folder / name, manifest("agent.py:graph", **keys))
    plain, one, two = map(read_project, ("plain", "one", "two"))
    assert project_with(key, [plain, one]) is one
    with pytest.raises(StartupError, match=f'one and .*two both set "{key}"'):
        project_with(key, [one, plain, two])


FAULTS = {
    "encryption": (manifest("a.py:g", encryption={"path": "e.py:e"}), '"encryption" key'),
    "only JavaScript": (manifest("./graph.ts:graph"), "only JavaScript graphs"),
    "no time to live": (
        manifest("a.py:g", store={"ttl": {"default_ttl": -1}}),
        r"store\.ttl\.default_ttl: .*greater than 0",
    ),
    "a custom backend with no path": (
        manifest("a.py:g", checkpointer={"backend": "custom"}),
        r'checkpointer: .*"path" goes with',
    ),
    "auth with a misspelt path": (
        manifest("agent.py:graph", auth={"pth": "auth.py:auth"}),
        r'auth: .*"pth" but no "path"',
    ),
    "no manifest": ({}, r"langgraph\.json: No such file"),
    "broken JSON": ({"langgraph.json": '{\n"graphs": {,}}'}, r"langgraph\.json: .*line 2"),
    "UTF-16": ({"langgraph.json": "{}".encode("utf-16")}, r"langgraph\.json is not UTF-8"),
    "no graphs": ({"langgraph.json": {"graph": {}}}, r"langgraph\.json: graphs: "),
    "no path": (manifest({"description": "x"}), r"graphs\.agent\.path: "),
    "a number for env": (manifest("agent.py:graph", env=3), '"env" must be an object'),
    "no colon": (manifest("agent.py"), r"'agent\.py' names no attribute"),
    "no file": (manifest("agent.py:graph"), r"agent\.py:graph: there is no Python file"),
    "no module": (manifest("absent:graph"), r"absent:graph: .*No module named 'absent'"),
    "no attribute": (
        manifest("agent.py:grpah") | {"agent.py": HELLO},
        r"agent\.py has no attribute 'grpah'",
    ),
    "a syntax error": (
        manifest("agent.py:graph") | {"agent.py": "x = 1\ndef (:"},
        r"agent\.py:graph: SyntaxError: .*line 2",
    ),
    "an error in an imported file": (
        manifest("agent.py:graph") | {"agent.py": "import words", "words.py": "x = 1\n{}['KEY']"},
        r"agent\.py:graph: KeyError: 'KEY' \(.*words\.py, line 2\)",
    ),
    "a missing library": (
        manifest("agent.py:graph") | {"agent.py": "import absent"},
        r"No module named 'absent' \(.*agent\.py, line 1\)\. Install",
    ),
    "a script that exits": (
        manifest("agent.py:graph") | {"agent.py": "raise SystemExit('no key')"},
        r"agent\.py:graph: SystemExit: no key",
    ),
    "a broken env file": (
        manifest("agent.py:graph", env=".env") | {".env": 'A=1\n\nSECRET="unclosed\n'},
        r"\.env, line 3: expected NAME=value",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failure_names_the_file_and_the_cause(folder, fault):
    files, message = FAULTS[fault]
    write(folder, files)
    with pytest.raises(StartupError, match=message):
        load("langgraph.json")


def test_two_graphs_of_one_name_are_refused(folder):
    write(folder, {"a.py": HELLO, "b.py": HELLO})
    with pytest.raises(StartupError, match=r"a\.py:graph and b\.py:graph are both called 'graph'"):
        load("a.py:graph", "b.py:graph")
