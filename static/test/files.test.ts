import { expect, test, vi } from "vitest";
import { Files } from "../src/client/files";
import type { Commands } from "../src/client/protocol";

function filesThatGet(response: Response) {
  const fetch = vi.fn(async (_url: unknown, _init?: RequestInit) => response);
  return { fetch, files: new Files({ url: "http://server/agents/", token: () => "t", fetch }) };
}

test("a file is sent under its own name, and the reply is a block for a message", async () => {
  const block = { type: "image", upload_id: "u", mime_type: "image/png", size: 1 };
  const { fetch, files } = filesThatGet(Response.json(block));
  const body = new File(["x"], "a&b.png");

  const start: Commands["start"] = { message: [await files.upload(body, {})] };

  expect(start.message).toEqual([block]);
  expect(fetch.mock.calls[0]).toMatchObject([
    "http://server/agents/uploads?filename=a%26b.png",
    { body, headers: { Authorization: "Bearer t" } },
  ]);
});

test("the server's refusal and a proxy's both reject with a Refusal", async () => {
  const error = { code: "limit_exceeded", message: "Full", retryable: false };
  const refused = filesThatGet(Response.json({ error }, { status: 429 })).files;
  const proxied = filesThatGet(new Response("<html>", { status: 413 })).files;

  await expect(refused.upload(new Blob(["x"]), {})).rejects.toMatchObject(error);
  await expect(proxied.download("u")).rejects.toMatchObject({ name: "Refusal", code: "invalid" });
});

test("bare bytes are given a type, without which Android sends nothing", async () => {
  const { fetch, files } = filesThatGet(Response.json({}));
  await files.upload(new Uint8Array(1), { filename: "photo.jpg" });
  expect(fetch.mock.calls[0]?.[1]?.headers).toHaveProperty(
    "Content-Type",
    "application/octet-stream",
  );
});
