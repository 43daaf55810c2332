"""What a test sees of one run or one watch, among all that a wire has received."""

from runwire_protocol import ENDED, fold
from runwire_protocol.lifecycle import ENDINGS


class View:
    """The envelopes that came after an `ack` and belong to it. Nothing is dropped as a repeat."""

    def __init__(self, wire, ack):
        self._wire = wire
        self._scanned = wire.position(ack)
        self._envelopes = []
        self._taken = {}

    @property
    def envelopes(self):
        fresh = self._wire.received[self._scanned :]
        self._scanned += len(fresh)
        self._envelopes += filter(self._owns, fresh)
        return self._envelopes

    def all(self, event, **fields):
        """Return the `data` of each such event so far whose data has these fields."""
        return [
            envelope["data"]
            for envelope in self.envelopes
            if envelope["event"] == event and fields.items() <= envelope["data"].items()
        ]

    async def next(self, event, **fields):
        """Return the `data` of the first such event that this same call hasn't returned yet."""
        key = repr((event, fields))
        taken = self._taken.get(key, 0)
        await self.until(lambda: len(self.all(event, **fields)) > taken, f"{event} {fields}")
        self._taken[key] = taken + 1
        return self.all(event, **fields)[taken]

    async def until(self, probe, what="the condition"):
        """Return the first true result of `probe`, which is tried after each frame."""
        return await self._wire.until(probe, what, self)


class RunView(View):
    def __init__(self, wire, ack, run_id):
        super().__init__(wire, ack)
        self.id = run_id
        self.thread_id = ack["data"].get("thread_id")

    def _owns(self, envelope):
        return envelope.get("run_id") == self.id

    @property
    def events(self):
        """The logged events."""
        return [envelope for envelope in self.envelopes if "seq" in envelope]

    @property
    def names(self):
        return [envelope["event"] for envelope in self.events]

    @property
    def seqs(self):
        return [envelope["seq"] for envelope in self.events]

    @property
    def text(self):
        """All the tokens, joined."""
        return "".join(token["text"] for token in self.all("token"))

    @property
    def snapshot(self):
        """What a client would draw: the last `snapshot` it was sent, plus the events since."""
        base, events = None, []
        for envelope in self.envelopes:
            if envelope["event"] == "snapshot":
                base, events = envelope["data"], []
            elif "seq" in envelope:
                events.append(envelope)
        return fold(events, base)

    async def until(self, probe, what="the condition"):
        def possible():
            result = probe()
            over = not result and self._ending() and self.all("synced")
            assert not over, f"the run ended before {what}: {self._ending()}"
            return result

        return await super().until(possible, what)

    async def ended(self):
        """Wait for the run's ending, whichever it is, and return the snapshot."""
        await self.until(self._ending, "the ending")
        return self.snapshot

    async def completed(self):
        snapshot = await self.ended()
        assert snapshot["status"] == "completed", self._ending()
        return snapshot

    async def waiting(self):
        """Wait for the run's next pause, and return its open approvals."""
        await self.next("status", status="waiting")
        return [item for item in self.snapshot["approvals"] if "decision" not in item]

    async def shows(self, text):
        """Wait until the tokens hold `text`, however they were joined on the way."""
        await self.until(lambda: text in self.text, f"the text {text!r}")

    def _ending(self):
        for envelope in self.envelopes[-3:]:
            if envelope["event"] in ENDINGS:
                return envelope
            if envelope["event"] == "snapshot" and envelope["data"]["status"] in ENDED:
                return envelope
        return None


class WatchView(View):
    def __init__(self, wire, ack):
        super().__init__(wire, ack)
        self.id = ack["data"]["watch_id"]

    def _owns(self, envelope):
        return (
            envelope["event"] in ("runs", "run", "runs_end", "thread")
            and envelope["data"]["watch_id"] == self.id
        )

    @property
    def runs(self):
        """The set that a dashboard would hold, by run id."""
        runs = {}
        for envelope in self.envelopes:
            data = envelope["data"]
            if envelope["event"] == "runs":
                runs = {run["run_id"]: run for run in data["runs"]}
            elif envelope["event"] in ("runs_end", "thread"):
                continue
            elif data.get("deleted"):
                runs.pop(data["run_id"], None)
            elif data["seq"] >= runs.get(data["run_id"], data)["seq"]:
                runs[data["run_id"]] = data
        return runs

    async def sees(self, run_id, status):
        """Wait until the set has that run in that status, and return its summary."""
        await self.until(
            lambda: self.runs.get(run_id, {}).get("status") == status, f"{run_id} to be {status}"
        )
        return self.runs[run_id]
