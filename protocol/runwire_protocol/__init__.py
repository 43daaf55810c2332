"""Runwire's wire contract: events, commands, errors, the lifecycle and the fold. No I/O."""

from runwire_protocol.envelopes import PROTOCOL_VERSION, Envelope
from runwire_protocol.errors import Refusal
from runwire_protocol.folding import Fold, fold
from runwire_protocol.lifecycle import ENDED, TRANSITIONS, RunStatus
from runwire_protocol.snapshot import Snapshot

__all__ = [
    "ENDED",
    "PROTOCOL_VERSION",
    "TRANSITIONS",
    "Envelope",
    "Fold",
    "Refusal",
    "RunStatus",
    "Snapshot",
    "fold",
]
