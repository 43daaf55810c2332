"use client";

import {
  createContext,
  createElement,
  type ReactElement,
  type ReactNode,
  useCallback,
  useContext,
  useMemo,
  useSyncExternalStore,
} from "react";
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

const ClientContext = createContext<Client | null>(null);

/** Gives the hooks their client. Make that once, outside any component. */
export function RunwireProvider(props: { client: Client; children?: ReactNode }): ReactElement {
  return createElement(ClientContext.Provider, { value: props.client }, props.children);
}

export function useClient(): Client {
  const client = useContext(ClientContext);
  if (!client) throw new Error("Runwire's hooks need a <RunwireProvider> above them.");
  return client;
}

/** Follows any of the client's stores. Keep `store` the same from one render to the next. */
export function useStore<T>(store: Store<T>): T {
  const subscribe = useCallback((render: () => void) => onBeat(store, render), [store]);
  const get = useCallback(() => store.get(), [store]);
  return useSyncExternalStore(subscribe, get, get);
}

export function useConnection(): ConnectionState {
  return useStore(useClient().connection);
}

export function useRun(runId: string): RunState {
  const client = useClient();
  return useStore(useMemo(() => client.run(runId), [client, runId]));
}

/** A thread's state and actions. The actions stay the same for as long as `threadId` does. */
export function useThread(threadId: string): ThreadState & ThreadActions {
  const client = useClient();
  const thread = useMemo(() => client.thread(threadId), [client, threadId]);
  const actions = useMemo(() => actionsOf(() => thread), [thread]);
  return { ...useStore(thread), ...actions };
}

export function useWatch({ thread_id, graph, since }: Protocol.Watch = {}): WatchState {
  const client = useClient();
  return useStore(
    useMemo(() => client.watch({ thread_id, graph, since }), [client, thread_id, graph, since]),
  );
}
