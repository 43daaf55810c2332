// The unsent commands are one record, so that a kill leaves either the old list or the new one.
// Another tab may be using that record too. So it is never written from memory: it is read, this
// client's changes are applied to it, and whatever else it has is taken over.

import type { KeptName, Unsent } from "../client/keeper.js";
import type { Cell } from "../client/store.js";
import type { Records } from "./records.js";

export const UNSENT_RECORD = "unsent";

/** A command that would take the record past this is kept in memory only. */
const MAX_CHARS = 500_000;
const MAX_REFUSED = 50;

const KEPT: KeptName[] = [
  "start",
  "retry",
  "fork",
  "replay",
  "resume",
  "cancel",
  "update_thread",
  "delete_thread",
];

export function isKept(command: unknown): command is KeptName {
  return KEPT.includes(command as KeptName);
}

/** The commands that wait or were refused, oldest first, and whose they are. */
export class UnsentList {
  /** Whom the server took this user for, the first time that it was asked. */
  identity: string | undefined;
  readonly commands: Cell<Unsent[]>;
  readonly #records: Records;
  readonly #makeRoom: () => Promise<void>;
  /** What the record may lack: removals, refusals, and this client's own waiting commands. */
  readonly #changes = new Map<string, Unsent | null>();

  constructor(commands: Cell<Unsent[]>, records: Records, makeRoom: () => Promise<void>) {
    this.commands = commands;
    this.#records = records;
    this.#makeRoom = makeRoom;
  }

  put(command: Unsent): Promise<void> {
    return this.#change(command.id, command);
  }

  remove(id: string): Promise<void> {
    return this.#change(id, null);
  }

  /** Brings the record and the list into line with each other. */
  sync(): Promise<void> {
    return this.#records.inTurn(async () => {
      const record = (await this.#records.read(UNSENT_RECORD)) as Record<string, unknown> | null;
      if (typeof record?.identity === "string") this.identity = record.identity;
      const stored = Array.isArray(record?.commands) ? record.commands.filter(isWellFormed) : [];
      this.#show(stored);

      const changes = new Map(this.#changes);
      const commands = withinLimits(changed(stored, changes), stored);
      const next = { identity: this.identity, commands };
      if (JSON.stringify(next) !== JSON.stringify(record ?? { commands: [] })) {
        await this.#write(next);
      }
      for (const [id, change] of changes) {
        const isDone = !change || (change.refusal && commands.some((each) => each.id === id));
        if (isDone && this.#changes.get(id) === change) this.#changes.delete(id);
      }
      this.#show(commands);
    });
  }

  #change(id: string, command: Unsent | null): Promise<void> {
    this.#changes.set(id, command);
    const synced = this.sync();
    this.commands.set(changed(this.commands.get(), new Map([[id, command]])));
    return synced;
  }

  /** A transcript can be read again from the server, and a message can't. */
  async #write(record: object): Promise<void> {
    try {
      await this.#records.write(UNSENT_RECORD, record);
    } catch {
      await this.#makeRoom();
      await this.#records.write(UNSENT_RECORD, record);
    }
  }

  #show(stored: Unsent[]): void {
    const ids = new Set(stored.map(({ id }) => id));
    const all = changed(stored, this.#changes);
    const shown = all.map((command) => ({ ...command, saved: ids.has(command.id) }));
    if (JSON.stringify(shown) !== JSON.stringify(this.commands.get())) this.commands.set(shown);
  }
}

/** A refused command keeps its place. This client's waiting ones come last, in their own order. */
function changed(commands: Unsent[], changes: Map<string, Unsent | null>): Unsent[] {
  const byId = new Map(commands.map((command) => [command.id, command]));
  for (const [id, command] of changes) {
    if (!command?.refusal) byId.delete(id);
    if (command) byId.set(id, command);
  }
  return [...byId.values()];
}

/** Only the oldest refusals are dropped. No other command gives way to a newer one. */
function withinLimits(commands: Unsent[], stored: Unsent[]): Unsent[] {
  const dropped = commands.filter(({ refusal }) => refusal).slice(0, -MAX_REFUSED);
  const ids = new Set(stored.map(({ id }) => id));
  let room = MAX_CHARS - JSON.stringify(commands.filter(({ id }) => ids.has(id))).length;
  return commands.filter((command) => {
    if (dropped.includes(command)) return false;
    if (ids.has(command.id)) return true;
    const size = JSON.stringify(command).length;
    if (size > room) return false;
    room -= size;
    return true;
  });
}

function isWellFormed(stored: Partial<Unsent> | null): stored is Unsent {
  const { id, command, data, at } = stored ?? {};
  return (
    typeof id === "string" && typeof at === "number" && isKept(command) && data instanceof Object
  );
}
