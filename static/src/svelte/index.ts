import { getContext, setContext } from "svelte";
import { createSubscriber } from "svelte/reactivity";
import { actionsOf, type ThreadActions } from "../binding/actions.js";
import { onBeat } from "../binding/beat.js";
import type {
  Client,
  ConnectionState,
  Protocol,
  RunState,
  Store,
  ThreadState,
  WatchState,
} from "../client/index.js";

export type { ThreadActions };

/** Its store is followed while markup or an effect reads `current`, and so never on a server. */
export interface Reactive<T> {
  readonly current: T;
}

/** Pass a function, such as `() => threadId`, for an argument that can change. */
export type MaybeGetter<T> = T | (() => T);

const CLIENT = Symbol("runwire");

/** Gives a client to this component and those below it. */
export function setClient(client: Client): void {
  setContext(CLIENT, client);
}

export function useClient(): Client {
  const client = getContext<Client | undefined>(CLIENT);
  if (!client) throw new Error("Runwire needs setClient(client), in this component or above it.");
  return client;
}

/** Follows any of the client's stores. It needs no context, so it works in `$derived` too. */
export function useStore<T>(store: Store<T>): Reactive<T> {
  const track = createSubscriber((update) => onBeat(store, update));
  return {
    get current() {
      track();
      return store.get();
    },
  };
}

export function useConnection(): Reactive<ConnectionState> {
  return useStore(useClient().connection);
}

export function useRun(runId: MaybeGetter<string>): Reactive<RunState> {
  const client = useClient();
  return follow(keyed(runId, (id) => client.run(id)));
}

/** A thread's state and actions. Both move to another thread when `threadId` changes. */
export function useThread(threadId: MaybeGetter<string>): Reactive<ThreadState> & ThreadActions {
  const client = useClient();
  const thread = keyed(threadId, (id) => client.thread(id));
  return Object.assign(follow(thread), actionsOf(thread));
}

export function useWatch(filter: MaybeGetter<Protocol.Watch> = {}): Reactive<WatchState> {
  const client = useClient();
  const asJson = () => JSON.stringify(read(filter));
  return follow(keyed(asJson, (json) => client.watch(JSON.parse(json))));
}

function follow<T>(store: () => Store<T>): Reactive<T> {
  const followed = keyed(store, useStore);
  return {
    get current() {
      return followed().current;
    },
  };
}

/** Made anew when the key changes. This does the work of `$derived`, which needs the compiler. */
function keyed<Key, T>(source: MaybeGetter<Key>, make: (key: Key) => T): () => T {
  let last: { key: Key; made: T } | undefined;
  return () => {
    const key = read(source);
    if (!last || last.key !== key) last = { key, made: make(key) };
    return last.made;
  };
}

function read<T>(source: MaybeGetter<T>): T {
  return source instanceof Function ? source() : source;
}
