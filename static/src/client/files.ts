import type { ClientOptions } from "./options.js";
import type { Nack, Upload as Reply } from "./protocol.js";
import { nack, Refusal } from "./refusal.js";

/** Not an interface, which TypeScript would not take for one of a message's blocks. */
export type Upload = { [Key in keyof Reply]: Reply[Key] };

export interface UploadOptions {
  /** By default, a `File`'s own. */
  filename?: string;
  /** By default, a `Blob`'s own, or else the server tells it from the name. */
  mime_type?: string;
  /** The graph whose key encrypts it, where graphs have different ciphers. */
  graph?: string;
  signal?: AbortSignal;
  /** Told the share that has been sent, from 0 to 1, where there is an `XMLHttpRequest`. */
  onProgress?: (share: number) => void;
}

export type FileBody = Blob | ArrayBuffer | Uint8Array<ArrayBuffer>;

/** Uploads, which go over plain HTTP and so hold up nothing on the connection. */
export class Files {
  readonly #options: ClientOptions;
  readonly #url: string;
  #transfers = 0;

  constructor(options: ClientOptions) {
    this.#options = options;
    this.#url = options.url.replace(/\/+$/, "");
  }

  /** Whether a file is on its way. It can fill a slow network, and so delay the link's frames. */
  get busy(): boolean {
    return this.#transfers > 0;
  }

  async upload(body: FileBody, options: UploadOptions): Promise<Upload> {
    const { filename = (body as File).name, mime_type, graph, signal = null, onProgress } = options;
    const query = Object.entries({ filename, graph })
      .flatMap(([name, value]) => (value ? `${name}=${encodeURIComponent(value)}` : []))
      .join("&");
    const init = { method: "POST", body, signal };
    // Given no type, React Native sends nothing on Android, and calls the body a form on iOS.
    const type = mime_type || (body as Blob).type || "application/octet-stream";
    const send = onProgress && globalThis.XMLHttpRequest ? reporting(onProgress) : undefined;
    return this.#transfer(async () =>
      (await this.#ask(`/uploads?${query}`, init, type, send)).json(),
    );
  }

  async download(uploadId: string): Promise<Blob> {
    return this.#transfer(async () => (await this.#ask(path(uploadId), {})).blob());
  }

  async url(upload_id: string): Promise<string> {
    const init = { method: "POST", body: JSON.stringify({ upload_id }) };
    const { ticket } = await (await this.#ask("/tickets", init, "application/json")).json();
    return `${this.#url}${path(upload_id)}?ticket=${ticket}`;
  }

  #transfer<T>(move: () => Promise<T>): Promise<T> {
    this.#transfers++;
    return move().finally(() => this.#transfers--);
  }

  async #ask(route: string, init: RequestInit, type?: string, send?: Send): Promise<Response> {
    const { token, fetch = globalThis.fetch } = this.#options;
    const bearer = typeof token === "function" ? await token() : token;
    const headers: Record<string, string> = {};
    if (bearer) headers.Authorization = `Bearer ${bearer}`;
    if (type) headers["Content-Type"] = type;
    const response = await (send ?? fetch)(this.#url + route, { ...init, headers });
    if (response.ok) return response;
    // A proxy has its own errors.
    const refused: { error?: Nack } | undefined = await response.json().catch(() => undefined);
    const code = response.status < 500 ? "invalid" : "unavailable";
    throw new Refusal(refused?.error ?? nack(code, `The status is ${response.status}.`));
  }
}

type Send = (url: string, init: RequestInit) => Promise<Response>;

/** As `fetch`, which can't tell how much of a body it has sent. */
function reporting(onProgress: (share: number) => void): Send {
  return (url, { headers = {}, body, signal }) =>
    new Promise((resolve, reject) => {
      if (signal?.aborted) throw signal.reason;
      const request = new XMLHttpRequest();
      request.open("POST", url);
      for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
      request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / (total || 1));
      request.onload = () => resolve(new Response(request.response, { status: request.status }));
      request.onerror = () => reject(new TypeError("The upload failed."));
      request.onabort = () => reject(signal?.reason);
      signal?.addEventListener("abort", () => request.abort());
      request.send(body as XMLHttpRequestBodyInit);
    });
}

function path(uploadId: string): string {
  return `/uploads/${encodeURIComponent(uploadId)}`;
}
