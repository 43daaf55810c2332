// Each saved transcript is a record in one of a fixed set of slots, and an index says which. A store
// need not be able to list its keys, so that is what lets all of them be erased for certain.

import type { Turn } from "../client/protocol.js";
import type { Cell } from "../client/store.js";
import type { Records } from "./records.js";

export interface SavedThread {
  threadId: string;
  /** How its oldest saved message begins. */
  preview: string;
}

interface Entry extends SavedThread {
  slot: string;
}

const MAX_THREADS = 20;
const MAX_TURNS = 20;
const MAX_CHARS = 100_000;
const PREVIEW_CHARS = 80;

const INDEX = "threads";
const SLOTS = Array.from({ length: MAX_THREADS }, (_, number) => `thread${number}`);

export const TRANSCRIPT_RECORDS = [...SLOTS, INDEX];

/** The newest turns of the threads that were last shown. Use it only in a turn of the records. */
export class Transcripts {
  readonly #threads: Cell<SavedThread[]>;
  readonly #records: Records;

  constructor(threads: Cell<SavedThread[]>, records: Records) {
    this.#threads = threads;
    this.#records = records;
  }

  /** The last shown first. */
  async index(): Promise<Entry[]> {
    const stored = await this.#records.read(INDEX);
    const index = Array.isArray(stored) ? stored.filter(isEntry) : [];
    this.#show(index);
    return index;
  }

  async read(threadId: string): Promise<Turn[]> {
    const entry = (await this.index()).find((each) => each.threadId === threadId);
    const turns = entry && (await this.#records.read(entry.slot));
    return Array.isArray(turns) && turns.every((turn) => isTurnOf(threadId, turn)) ? turns : [];
  }

  /** With no turns, the thread is forgotten. `refresh` only replaces what is already saved. */
  async write(threadId: string, all: Turn[], { refresh = false } = {}): Promise<void> {
    const turns = newest(all);
    const index = await this.index();
    const known = index.find((each) => each.threadId === threadId);
    const others = index.filter((each) => each !== known);
    if (turns.length === 0) return known && this.#forget(known, others);
    if (refresh && !known) return;

    const free = SLOTS.find((slot) => !others.some((each) => each.slot === slot));
    const slot = known?.slot ?? free ?? (others.pop() as Entry).slot;
    const opening = turns[0]?.messages[0]?.text ?? "";
    const entry = { threadId, slot, preview: [...opening].slice(0, PREVIEW_CHARS).join("") };
    const next = refresh
      ? index.map((each) => (each === known ? entry : each))
      : [entry, ...others];
    try {
      // In this order, a kill leaves no transcript that the index doesn't know of.
      if (!known) await this.#records.remove(slot);
      if (JSON.stringify(next) !== JSON.stringify(index)) await this.#writeIndex(next);
      await this.#records.write(slot, turns);
    } catch (error) {
      // The older copy may have words that have since been redacted.
      await this.#forget(entry, others);
      throw error;
    }
  }

  async forgetAll(): Promise<void> {
    for (const name of TRANSCRIPT_RECORDS) await this.#records.remove(name);
    this.#show([]);
  }

  async #forget({ slot }: Entry, others: Entry[]): Promise<void> {
    await this.#records.remove(slot);
    await this.#writeIndex(others);
  }

  async #writeIndex(index: Entry[]): Promise<void> {
    await this.#records.write(INDEX, index);
    this.#show(index);
  }

  #show(index: Entry[]): void {
    const threads = index.map(({ threadId, preview }) => ({ threadId, preview }));
    if (JSON.stringify(threads) !== JSON.stringify(this.#threads.get())) this.#threads.set(threads);
  }
}

/** Turns are saved whole or not at all, since each is a snapshot that later events are folded into. */
function newest(turns: Turn[]): Turn[] {
  const kept: Turn[] = [];
  let room = MAX_CHARS;
  for (const turn of turns.slice(-MAX_TURNS).reverse()) {
    room -= JSON.stringify(turn).length;
    if (room < 0) break;
    kept.unshift(turn);
  }
  return kept;
}

function isEntry(stored: Partial<Entry> | null): stored is Entry {
  const { threadId, preview, slot = "" } = stored ?? {};
  return typeof threadId === "string" && typeof preview === "string" && SLOTS.includes(slot);
}

function isTurnOf(threadId: string, stored: Partial<Turn> | null): boolean {
  const { thread_id, seq, messages, tools, ui, approvals, nodes, siblings } = stored ?? {};
  const lists = [messages, tools, ui, approvals, nodes, siblings];
  return thread_id === threadId && typeof seq === "number" && lists.every(Array.isArray);
}
