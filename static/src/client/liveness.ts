// A link that dies in a tunnel tells nobody. Only silence shows it, and silence has other causes: a
// tool that takes a minute, or something large on a slow network. So how long a silence may last
// depends on what the client is waiting for.

/**
 * - `idle`: for nothing. The server's heartbeat is enough, and a phone's radio can rest.
 * - `light`: for tokens or an `ack`. After a short silence the server is asked for a word.
 * - `heavy`: for a large frame, command or file. That word could not get past it.
 */
export type Load = "idle" | "light" | "heavy";

/** How long the server has to greet a new link. */
const GREETING_MS = 8_000;
/** With a tick between them, these two make nine seconds. */
const QUIET_MS = 3_000;
const PROBE_MS = 5_000;
/** After a sleep the link is more likely dead than slow. */
const WAKING_PROBE_MS = 3_000;
/** Time is read from the wall clock at each tick, because timers stand still in a sleep. */
const TICK_MS = 1_000;
const LONGEST_STRETCH = 8;

interface Watched {
  load(): Load;
  probe(): void;
  lost(): void;
}

/** Decides when the current link counts as dead. A frame costs it no timer. */
export class Liveness {
  readonly #link: Watched;
  #timer: ReturnType<typeof setTimeout> | undefined;
  /** Zero until the link has opened. */
  #heartbeatMs = 0;
  #heardAt = 0;
  #waitingSince = 0;
  #deadline = 0;
  #probed = false;
  /** The size of the frame that is on its way, if the server has warned of it. */
  #comingBytes = 0;
  /** Doubles when a large frame runs out of time, or it would be cut off on every link. */
  #stretch = 1;
  #cutOffBytes = 0;

  constructor(link: Watched) {
    this.#link = link;
  }

  /** Whether a heartbeat or the greeting is already late. */
  get overdue(): boolean {
    return Date.now() - this.#heardAt > (this.#heartbeatMs || WAKING_PROBE_MS) + TICK_MS;
  }

  connecting(): void {
    this.#heartbeatMs = 0;
    this.#comingBytes = 0;
    this.#heardAt = Date.now();
    this.#deadline = this.#heardAt + GREETING_MS;
    this.#schedule();
  }

  opened(heartbeatSeconds: number): void {
    this.#heartbeatMs = heartbeatSeconds * 1000;
    this.heard();
  }

  /** A frame came. It may be a warning that the next one is large. */
  heard(nextBytes = 0): void {
    if (this.#comingBytes >= this.#cutOffBytes) this.#stretch = 1;
    const silence = this.#heartbeatMs ? 2 * this.#heartbeatMs + TICK_MS : GREETING_MS;
    this.#heardAt = this.#waitingSince = Date.now();
    this.#deadline = this.#heardAt + silence * (nextBytes ? this.#stretch : 1);
    this.#probed = false;
    this.#comingBytes = nextBytes;
  }

  woken(): void {
    if (this.#heartbeatMs && this.#load !== "heavy") this.#probe(WAKING_PROBE_MS);
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  get #load(): Load {
    return this.#comingBytes ? "heavy" : this.#link.load();
  }

  #tick(): void {
    const [now, load] = [Date.now(), this.#load];
    const open = this.#heartbeatMs > 0;
    if (now >= this.#deadline) {
      if (this.#comingBytes) {
        this.#cutOffBytes = this.#comingBytes;
        this.#stretch = Math.min(2 * this.#stretch, LONGEST_STRETCH);
      }
      this.#link.lost();
      return;
    }
    this.#schedule();
    if (load !== "light") this.#waitingSince = now;
    else if (open && !this.#probed && now - this.#waitingSince >= QUIET_MS) this.#probe(PROBE_MS);
  }

  #probe(patience: number): void {
    this.#probed = true;
    this.#deadline = Math.min(this.#deadline, Date.now() + patience);
    this.#link.probe();
  }

  #schedule(): void {
    this.stop();
    this.#timer = setTimeout(() => this.#tick(), Math.min(TICK_MS, this.#deadline - Date.now()));
  }
}
