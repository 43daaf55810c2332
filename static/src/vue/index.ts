import {
  type ComputedRef,
  computed,
  hasInjectionContext,
  type InjectionKey,
  inject,
  type MaybeRefOrGetter,
  shallowRef,
  ssrContextKey,
  toRaw,
  toValue,
  watch,
} from "vue";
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

/** Gives the composables their client: `app.provide(clientKey, client)`. */
export const clientKey: InjectionKey<Client> = Symbol("runwire");

export function useClient(): Client {
  const client = inject(clientKey, null);
  if (!client) throw new Error("Runwire's composables need app.provide(clientKey, client).");
  return client;
}

/** Follows any of the client's stores, until the component or effect scope ends. */
export function useStore<T>(source: MaybeRefOrGetter<Store<T>>): ComputedRef<T> {
  // A `ref` puts a proxy round its store, and private fields can't be read through one.
  const store = computed(() => toRaw(toValue(source)));
  const beats = shallowRef(0);
  const onServer = hasInjectionContext() && inject(ssrContextKey, null);
  if (!onServer) {
    watch(store, (next, _, onCleanup) => onCleanup(onBeat(next, () => beats.value++)), {
      immediate: true,
    });
  }
  return computed(() => {
    void beats.value;
    return store.value.get();
  });
}

export function useConnection(): ComputedRef<ConnectionState> {
  return useStore(useClient().connection);
}

export function useRun(runId: MaybeRefOrGetter<string>): ComputedRef<RunState> {
  const client = useClient();
  return useStore(keyed(runId, (id) => client.run(id)));
}

/** A thread's state and actions. Both move to another thread when `threadId` changes. */
export function useThread(
  threadId: MaybeRefOrGetter<string>,
): { state: ComputedRef<ThreadState> } & ThreadActions {
  const client = useClient();
  const thread = keyed(threadId, (id) => client.thread(id));
  return { state: useStore(thread), ...actionsOf(() => thread.value) };
}

export function useWatch(filter: MaybeRefOrGetter<Protocol.Watch> = {}): ComputedRef<WatchState> {
  const client = useClient();
  const asJson = () => JSON.stringify(toValue(filter));
  return useStore(keyed(asJson, (json) => client.watch(JSON.parse(json))));
}

/** Made anew when the key changes, and not whenever something that its getter reads does. */
function keyed<T>(source: MaybeRefOrGetter<string>, make: (key: string) => T): ComputedRef<T> {
  const key = computed(() => toValue(source));
  return computed(() => make(key.value));
}
