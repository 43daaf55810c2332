// A link is one attempt at a transport. It never reconnects: the connection makes another.

import type { Load } from "./liveness.js";
import type { Hello, LoggedEvent, Nack, UnloggedEvent, Watch } from "./protocol.js";

export type Envelope = LoggedEvent | UnloggedEvent;

export type Reply = UnloggedEvent & { event: "ack" | "nack"; id: string | number };

/** A `nack` with no id answers no command: it is about a subscription or the watch. */
export function isReply(envelope: Envelope): envelope is Reply {
  return (envelope.event === "ack" || envelope.event === "nack") && envelope.id != null;
}

/** The size of the next frame, if this is the server's warning that it is large. Otherwise zero. */
export function nextBytes(envelope: Envelope | undefined): number {
  return (envelope?.event === "ping" && envelope.data.next_bytes) || 0;
}

/** A command, encoded once however often it is sent. */
export interface Outgoing {
  id: number;
  text: string;
  /** The id of the run that it starts, if it starts one. */
  starts?: string;
}

/** A wish to follow a run. Links compare these by identity: a new object subscribes anew. */
export interface Subscription {
  runId: string;
  /** The cursor, as it is at the moment of subscribing. Without one, a snapshot comes first. */
  after(): number | undefined;
}

/** All that the client wants to be told about. The watch is compared by identity too. */
export interface Interests {
  subscriptions: Subscription[];
  watch: Watch | undefined;
}

/** What a link needs from its connection, and what it reports. */
export interface LinkOwner {
  /** The server's address, with no slash at the end. */
  url: string;
  token(): Promise<string | undefined>;
  interests(): Interests;
  load(): Load;
  /** The link is authenticated and takes commands. It is said again when the scopes may differ. */
  opened(hello: Hello): void;
  /** A frame came, less what is for the link itself or for a subscription since dropped. */
  received(envelopes: Envelope[]): void;
  /** The credential is no good, so another link would fare no better. */
  refused(reason: Nack): void;
  lost(): void;
}

export interface Link {
  send(command: Outgoing): void;
  /** Brings what the server sends into line with the owner's interests. */
  sync(): void;
  /** Makes the server say something, if it is still there. */
  probe(): void;
  close(): void;
}
