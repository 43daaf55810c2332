"""Starting a process costs seconds, so one kill serves many cases.

A case is a coroutine that brings its runs to some state, calls `await thread.interlude()`, and
checks what became of them. The interlude comes once all are ready for it. Each is a subtest.
"""

import asyncio

from tests.support.turns import settled

_GRAPHS = """
    chat story agent careful paced asks asks_safely twice deadline jams dies blocks remembers
    nested sync_tool guarded careless careless_inside
"""
ARGUMENTS = [
    *(f"{name}=tests.recovery.graphs:{name}" for name in _GRAPHS.split()),
    *("--policies", "tests.recovery.graphs:POLICIES"),
]
LEASE = 3
STORY = ["Once upon a time.", "Then came the wolf.", "Canned.", "The end."]
APPROVE = {"decisions": [{"type": "approve"}]}
REJECT = {"decisions": [{"type": "reject"}]}


def environment(database, **settings):
    # On SQLite nobody waits for a lease to lapse.
    lease = 600 if database.startswith("sqlite") else LEASE
    settings = {"lease": lease, "poll_interval": 0.2} | settings
    return {f"RUNWIRE_{name.upper()}": str(value) for name, value in settings.items()}


class Cases(dict):
    """A decorator that collects cases by name."""

    def __call__(self, case):
        self[case.__name__] = case
        return case


class CaseThread:
    """One case's thread, and its connection to whichever server is running now."""

    def __init__(self, play, thread_id):
        self.thread_id = thread_id
        self.wire = None
        self.holds = set()
        """Every point at which it has been held."""
        self._play = play

    @property
    def server(self):
        return self._play.server

    async def connect(self):
        self.wire = await self._play.open_wire(self.server)

    async def start(self, graph, message="Hi", *, until=None, **fields):
        """Start a run. With `until`, return once it is held at that point."""
        arrivals = until and self.hold(until)
        run = await self.wire.start(
            graph=graph, thread_id=self.thread_id, message=message, **fields
        )
        if until:
            await self.reached(until, arrivals + 1)
        return run

    async def answer(self, approval, value, **more):
        await self.wire.ask("resume", answers={approval["approval_id"]: value}, **more)

    def hold(self, point):
        """Return how often the point was passed before."""
        self.holds.add(point)
        self._play.points.hold(self.thread_id, point)
        return self.count(point)

    def release(self, point):
        self._play.points.release(self.thread_id, point)

    def count(self, point):
        return self._play.points.count(self.thread_id, point)

    async def reached(self, point, times=1):
        await self._play.points.reached(self.thread_id, point, times)

    async def wait(self):
        """Wait for the next interlude, and keep the connection."""
        await self._play.ready(self)

    async def interlude(self, run=None):
        """Wait for the next interlude, and return the run as a new connection finds it."""
        await self.wait()
        await self.connect()
        return run and await self.rejoin(run)

    async def rejoin(self, run):
        again = await self.wire.subscribe(run.id, after=0)
        assert again.events[: len(run.events)] == run.events, "what was sent is not in the log"
        return again

    async def settled(self, run, status="completed"):
        return await settled(self.wire, run, status)

    async def lost(self, run):
        snapshot = await self.settled(run, "failed")
        assert (snapshot["error"]["code"], snapshot["error"]["retryable"]) == ("worker_lost", True)
        return snapshot

    async def history(self):
        """The texts that the model would be given."""
        state = await self.wire.ask("get_state", thread_id=self.thread_id)
        assert state["next"] == []
        return [message["content"] for message in state["values"]["messages"]]

    async def takes_another_turn(self):
        run = await self.wire.start(thread_id=self.thread_id, message="And now?")
        await self.settled(run)


class Play:
    def __init__(self, open_wire, points, subtests):
        self.open_wire = open_wire
        self.points = points
        self.server = None
        self._subtests = subtests
        self._waiting = {}
        self._stirred = asyncio.Event()

    async def __call__(self, cases, server, interlude):
        """`interlude` may return another server, for the cases to go on with."""
        self.server = server
        tasks = {name: asyncio.create_task(self._act(name, case)) for name, case in cases.items()}
        try:
            while True:
                await self._stirred.wait()
                self._stirred.clear()
                acting = sum(not task.done() for task in tasks.values())
                if not acting:
                    break
                if len(self._waiting) == acting:
                    self.server = await interlude() or self.server
                    while self._waiting:
                        self._waiting.popitem()[1].set_result(None)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
        for name, task in tasks.items():
            with self._subtests.test(name):
                task.result()

    async def ready(self, thread):
        self._waiting[thread] = asyncio.get_running_loop().create_future()
        self._stirred.set()
        await self._waiting[thread]

    async def _act(self, name, case):
        try:
            thread = CaseThread(self, name)
            await thread.connect()
            await case(thread)
        finally:
            self._stirred.set()


def cards(run):
    return [(tool["name"], tool["status"]) for tool in run.snapshot["tools"]]


def still_open(run):
    return [approval for approval in run.snapshot["approvals"] if "decision" not in approval]
