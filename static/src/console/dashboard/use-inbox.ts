// The inbox's cards. A watch says which approvals are open, and the server puts them in order.
// A card is read once, and again when its run changes. New ones are only ever added at the end.

import { useCallback, useMemo, useState } from "react";
import type { Client, Protocol } from "runwire";
import { useClient, useWatch } from "runwire/react";
import { readItems, useQuery } from "../use-query";

const PAGE = 20;
/** The most that one `list_approvals` may name. */
const MAX_IDS = 1000;

type Card = Protocol.ApprovalRecord;

export function useInbox(graph: string | undefined) {
  const client = useClient();
  // The sidebar's watch, so that the two counts agree.
  const { runs, refusal: watchRefusal } = useWatch();
  const shown = useMemo(() => new Shown(client, graph), [client, graph]);
  const [changes, setChanges] = useState(0);
  const { data, refusal } = useQuery(
    useCallback(async () => runs && shown.update(runs), [shown, runs]),
    changes,
  );

  const andUpdate = (change: () => void) => () => {
    change();
    setChanges((before) => before + 1);
  };
  return {
    cards: data?.cards,
    unseen: data?.unseen ?? 0,
    open: openIds(runs ?? [], graph).length,
    inAll: openIds(runs ?? []).length,
    refusal: refusal ?? watchRefusal,
    showMore: andUpdate(() => shown.makeRoom()),
    clearDecided: andUpdate(() => shown.dropDecided()),
  };
}

function openIds(runs: Protocol.RunSummary[], graph?: string): string[] {
  return runs
    .filter((run) => run.approvals.length > 0 && (!graph || run.graph === graph))
    .flatMap((run) => run.approvals.map(({ approval_id }) => approval_id));
}

class Shown {
  /** By id and in order, each with the `seq` that its run had before it was read. */
  readonly #cards = new Map<string, { card: Card; seq: number | undefined }>();
  /** Decided cards take room too, so an inbox that is left open does not grow without end. */
  #room = PAGE;
  #list: Card[] = [];

  constructor(
    readonly client: Client,
    readonly graph: string | undefined,
  ) {}

  makeRoom(): void {
    this.#room += PAGE;
  }

  dropDecided(): void {
    for (const [id, { card }] of this.#cards) if (card.decision) this.#cards.delete(id);
  }

  async update(runs: Protocol.RunSummary[]): Promise<{ cards: Card[]; unseen: number }> {
    const seqs = new Map(runs.map((run) => [run.run_id, run.seq]));
    const unseen = () => openIds(runs, this.graph).filter((id) => !this.#cards.has(id));
    const take = (card: Card) =>
      this.#cards.set(card.approval_id, { card, seq: seqs.get(card.run_id) });

    // A decided card too: its answer is withdrawn if the graph then asks something else.
    const stale = [...this.#cards].filter(([, { card, seq }]) => seqs.get(card.run_id) !== seq);
    for (const card of await this.#read(stale.map(([id]) => id))) {
      if (this.#cards.has(card.approval_id)) take(card);
    }
    for (const card of await this.#oldestOf(unseen())) take(card);

    const list = [...this.#cards.values()].map(({ card }) => card);
    const isSame =
      list.length === this.#list.length && list.every((card, at) => card === this.#list[at]);
    if (!isSame) this.#list = list;
    return { cards: this.#list, unseen: unseen().length };
  }

  async #read(ids: string[]): Promise<Card[]> {
    if (ids.length === 0) return [];
    const some = await this.#ask(MAX_IDS, { approval_ids: ids.slice(0, MAX_IDS) });
    return [...some, ...(await this.#read(ids.slice(MAX_IDS)))];
  }

  /** As many as there is room for. No cursor is kept between calls, so none can be passed over. */
  async #oldestOf(ids: string[]): Promise<Card[]> {
    const room = this.#room - this.#cards.size;
    if (room <= 0 || ids.length === 0) return [];
    const filter = { graph: this.graph, status: "open", order: "oldest" } as const;
    if (ids.length <= MAX_IDS) return this.#ask(room, { ...filter, approval_ids: ids });
    const found = await this.#ask(this.#room, filter);
    return found.filter((card) => !this.#cards.has(card.approval_id)).slice(0, room);
  }

  async #ask(count: number, filter: Protocol.ListApprovals): Promise<Card[]> {
    const limit = Math.min(count, MAX_IDS);
    const { items } = await readItems(count, (cursor) =>
      this.client.command("list_approvals", { ...filter, limit, cursor }),
    );
    return items.slice(0, count);
  }
}
