import type { Keeper } from "./keeper.js";

/** The part of a WebSocket that the client uses. The `ws` package and React Native's have it. */
export interface SocketLike {
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  addEventListener(type: "close" | "error", listener: () => void): void;
  send(text: string): void;
  close(): void;
}

/** The part of an EventSource that the client uses. */
export interface EventSourceLike {
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  addEventListener(type: "error", listener: () => void): void;
  close(): void;
}

export interface ClientOptions {
  /** The server's address, with its prefix if it has one: `https://example.com/agents`. */
  url: string;
  /** A bearer token, or a function that is asked at each connection and before each expiry. */
  token?: string | (() => string | undefined | Promise<string | undefined>);
  /** By default, the global one. `null` leaves only SSE. */
  WebSocket?: (new (url: string) => SocketLike) | null;
  /** By default, the global one. `null` turns the fallback off. */
  EventSource?: (new (url: string) => EventSourceLike) | null;
  /** Sends uploads, and commands when the client has fallen back to SSE. By default, the global one. */
  fetch?: typeof fetch;
  /** Makes run ids, which must be unguessable. By default, from `crypto` or from Expo. */
  newId?: () => string;
  /** Asked at each command for the W3C `traceparent` of the trace that it belongs to. */
  traceparent?: () => string | undefined;
  /** A `DeviceStorage` from `runwire/storage`, to outlast a reload or a killed app. */
  storage?: Keeper;
}

/** An unguessable id. `crypto.randomUUID` would do, but pages served over plain HTTP lack it. */
export function newId(): string {
  // React Native has no `crypto`. Expo gives it the system's own UUIDs.
  const { crypto, expo } = globalThis as { crypto?: Crypto; expo?: { uuidv4?(): string } };
  if (crypto?.getRandomValues) {
    const bytes = crypto.getRandomValues(new Uint8Array(16));
    return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  }
  if (expo?.uuidv4) return expo.uuidv4();
  throw new TypeError("Runwire needs crypto.getRandomValues for its ids, or the option newId.");
}
