"""The benchmarks run, notice wrong results, and judge figures rightly. Nothing here is timed."""

import asyncio
import shutil
import subprocess
import sys
from urllib.parse import urlsplit
from xml.etree import ElementTree

import psycopg
import pytest

from benchmarks.databases import fresh
from benchmarks.processes import ROOT
from benchmarks.proxy import counting_proxy
from benchmarks.report import markdown
from benchmarks.results import Results
from benchmarks.rounds import SCENARIOS
from benchmarks.scenarios.dashboard import browser_path
from benchmarks.workloads import WrongResult, check_text

pytestmark = pytest.mark.slow

TINY = ["--scale", "0.002", "--rounds", "1", "--no-peer"]
TIMES = "\N{MULTIPLICATION SIGN}"


def benchmarks(*arguments, cwd=ROOT):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.timeout(400)
def test_every_scenario_runs_and_its_saved_figures_give_the_same_report(tmp_path):
    if not browser_path():
        pytest.skip("the dashboard's scenario needs Chromium, and none is on PATH")
    saved, chart = tmp_path / "figures.json", tmp_path / "chart.svg"
    measured = benchmarks(*TINY, "--database", "sqlite", "--save", saved)
    assert measured.returncode == 0, measured.stderr
    results = Results.load([saved])
    for name, scenario in SCENARIOS.items():
        assert bool(results.medians(f"sqlite.{name}")) == ("sqlite" in scenario.databases)
    assert "| Memory per idle socket, at 20 |" in measured.stdout

    assert benchmarks(saved, "--chart", chart).stdout == measured.stdout
    elements = list(ElementTree.parse(chart).iter())
    assert "Runwire, SQLite" in [element.text for element in elements]
    assert not [element for element in elements if element.tag.endswith("script")]
    assert "//" not in chart.read_text().replace("http://www.w3.org/2000/svg", "")


@pytest.mark.timeout(600)
def test_the_costs_are_measured_on_postgresql(tmp_path):
    saved = tmp_path / "figures.json"
    measured = benchmarks(*TINY, "-d", "postgres", "-s", "costs", "--skip=fan_out", "--save", saved)
    assert measured.returncode == 0, measured.stderr
    figures = Results.load([saved]).medians("postgres")
    scenarios = {name.partition(".")[0] for name in figures}
    assert scenarios == {"load", "round_trips", "four_servers", "long_thread"}
    assert figures["round_trips.first.median"] >= 2
    assert figures["long_thread.whole_mb"] > figures["long_thread.tenth_mb"]


async def test_the_proxy_counts_one_round_trip_for_a_statement_however_long():
    def ask(url, proxy):
        with psycopg.connect(url, autocommit=True) as connection:
            before = proxy.round_trips
            for text in ("", "x" * 1_000_000, "x"):
                assert connection.execute("SELECT %s::text", [text]).fetchone() == (text,)
            return proxy.round_trips - before

    with fresh("postgres") as database:
        port = urlsplit(database.url).port
        async with counting_proxy(port) as proxy:
            url = database.url.replace(f":{port}/", f":{proxy.port}/")
            assert await asyncio.to_thread(ask, url, proxy) == 3


def test_a_model_that_drops_a_token_fails_the_program(tmp_path):
    graphs = shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks") / "graphs.py"
    graphs.write_text(graphs.read_text().replace("range(tokens)", "range(1, tokens)"))
    done = benchmarks(*TINY, "--database", "sqlite", "--scenario", "cancel", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "gave the wrong text: '1 2 3 4 '" in done.stderr


@pytest.mark.parametrize("text", ["", "0 1 ", "0 1 1 2 ", "0 2 1 ", "0 1 2 3 "])
def test_text_that_is_short_repeated_reordered_or_long_is_wrong(text):
    with pytest.raises(WrongResult):
        check_text(text, 3)


def test_parts_are_joined_and_each_median_is_judged_against_its_target(tmp_path):
    paths = []
    for ours in (100, 900, 120):
        part = Results(scale=1)
        for database in ("sqlite", "postgres"):
            part.add({f"{database}.load.runwire.burst.us_per_token": ours})
            part.add({f"{database}.load.floor.burst.us_per_token": 100})
        part.add({"limit.burst.us_per_token": 60, "sqlite.replay.us_per_event": 5})
        paths.append(tmp_path / f"{ours}.json")
        part.save(paths[-1])

    report = markdown(Results.load(paths))
    assert (
        "| Per token, burst (the limit: 60 µs; the peer: n/a µs) "
        f"| SQLite ≤ 1 {TIMES} the floor; PostgreSQL ≤ 1.3 {TIMES} the floor "
        f"| **120 µs: 1.2 {TIMES} 100** | 120 µs: 1.2 {TIMES} 100 |"
    ) in report
    assert "| ≥ 100,000 | 200,000 | |" in report
    assert "Memory" not in report

    Results(scale=0.5).save(paths[0])
    with pytest.raises(ValueError, match="different scales"):
        Results.load(paths)
