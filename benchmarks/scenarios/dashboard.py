"""The console's dashboard in Chromium, with 10,000 past runs and 200 that stream and are replaced.

Every run is a real one. The page must show text streaming, and end with the right count.
"""

import asyncio
import shutil
from itertools import pairwise
from statistics import median, quantiles

from playwright.async_api import CDPSession, Page, async_playwright, expect

from benchmarks.servers import Servers
from benchmarks.stage import Stage
from benchmarks.workloads import Figures, WrongResult, check_text, in_lanes, prefixed

VIEWS = {"page": "as it opens", "all": "with a row for each streaming run"}

_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_PAUSE_MS = 40
_PATIENCE_MS = 60_000

_FIRST_ROWS = """
    window.firstRows = new Promise((resolve) => {
        const look = () => document.querySelector(".run")
            ? setTimeout(() => resolve(performance.now())) // Once this frame is painted.
            : requestAnimationFrame(look);
        look();
    });
"""
_RECORD = """(ms) => new Promise((resolve) => {
    const [frames, longTasks, texts] = [[], [], new Set()];
    new PerformanceObserver((list) => longTasks.push(...list.getEntries().map((t) => t.duration)))
        .observe({ type: "longtask" });
    requestAnimationFrame(function record(time) {
        frames.push(time);
        texts.add([...document.querySelectorAll(".streaming")].at(-1)?.textContent);
        if (time - frames[0] < ms) requestAnimationFrame(record);
        else resolve({ frames, longTasks, texts: texts.size });
    });
})"""


def browser_path() -> str | None:
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


async def measure(stage: Stage) -> Figures:
    if not (path := browser_path()):
        raise RuntimeError("This scenario needs Chromium on PATH. Or pass --skip dashboard.")
    past, streaming = stage.scaled(10_000, 20), stage.scaled(200, 5)
    seconds = stage.scaled(10, 2)
    figures: Figures = {"past": past, "streaming": streaming}
    async with stage.own() as servers, async_playwright() as playwright:
        await in_lanes(lambda _: _run(servers, tokens=1, pause_ms=0), past, at_once=50)
        browser = await playwright.chromium.launch(executable_path=path)
        page = await browser.new_page(viewport={"width": 1280, "height": 900}, locale="en-US")
        page.set_default_timeout(_PATIENCE_MS)
        await page.add_init_script(_FIRST_ROWS)
        session = await page.context.new_cdp_session(page)
        await session.send("Performance.enable")
        measured = asyncio.Event()

        async def keep_streaming(number: int) -> None:
            while not measured.is_set():
                await _run(servers, tokens=100 + number, pause_ms=_PAUSE_MS)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(in_lanes(keep_streaming, streaming, at_once=streaming))
            openings = [await _open(page, servers) for _ in range(stage.scaled(5))]
            figures["first_rows_ms"] = median(openings)
            figures |= prefixed("page", await _watch(page, session, seconds))
            await _show(page, streaming)
            figures |= prefixed("all", await _watch(page, session, seconds))
            measured.set()
        completed = (await servers.socket(0).ask("get_run_stats"))["total"]["completed"]
        await page.get_by_role("button", name=f"Completed {completed:,}", exact=True).wait_for()
        await browser.close()
    return figures


async def _run(servers: Servers, *, tokens: int, pause_ms: int) -> None:
    run = await servers.socket(0).start(f"{tokens} {pause_ms} 0")
    check_text(await run.finish(), tokens)


async def _open(page: Page, servers: Servers) -> float:
    await page.goto("about:blank")
    await page.goto(f"{servers.urls[0]}/#dashboard")
    await page.locator(".run").first.wait_for()
    return float(await page.evaluate("firstRows"))


async def _show(page: Page, count: int) -> None:
    """With no pointer, which would hold the rows still."""
    rows = page.locator(".run")
    while (shown := await rows.count()) < count:
        await page.get_by_role("button", name="Show more runs").dispatch_event("click")
        await expect(rows).not_to_have_count(shown, timeout=_PATIENCE_MS)


async def _watch(page: Page, session: CDPSession, seconds: int) -> Figures:
    before = await _metrics(session)
    recorded = await page.evaluate(_RECORD, 1000 * seconds)
    after = await _metrics(session)
    if recorded["texts"] < 2:
        raise WrongResult("the dashboard showed no text streaming")
    await session.send("HeapProfiler.collectGarbage")
    frames = [later - earlier for earlier, later in pairwise(recorded["frames"])]
    elapsed = after["Timestamp"] - before["Timestamp"]
    return {
        "frame_p50_ms": median(frames),
        "frame_p95_ms": quantiles(frames, n=20)[-1],
        "long_tasks": len(recorded["longTasks"]),
        "longest_task_ms": max(recorded["longTasks"], default=0),
        "busy_percent": 100 * (after["TaskDuration"] - before["TaskDuration"]) / elapsed,
        "heap_mib": (await _metrics(session))["JSHeapUsedSize"] / 2**20,
    }


async def _metrics(session: CDPSession) -> Figures:
    reply = await session.send("Performance.getMetrics")
    return {metric["name"]: metric["value"] for metric in reply["metrics"]}
