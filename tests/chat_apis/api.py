"""Either API over plain HTTP, with no client library."""

import json

from tests.security.tokens import mint

AS_ALICE = {"Authorization": f"Bearer {mint('alice')}"}


class Api:
    def __init__(self, name, http, server):
        self.name = name
        self.http = http
        self.url = f"{server.url}/{name}/chat"

    def message(self, message_id, text, *files, role="user"):
        parts = [{"type": "text", "text": text}]
        if self.name == "ai-sdk":
            parts += [{"type": "file", "mediaType": "image/png", "url": url} for url in files]
            return {"id": message_id, "role": role, "parts": parts}
        parts += [{"type": "image", "source": {"type": "url", "value": url}} for url in files]
        return {"id": message_id, "role": role, "content": parts if files else text}

    def open(self, *messages, **more):
        body = {"id": "t", "threadId": "t", "runId": "r", "messages": messages, **more}
        return self.http.post(self.url, json=body, headers=AS_ALICE)

    async def post(self, *messages, **more):
        """The events, or the code of the refusal."""
        async with self.open(*messages, **more) as response:
            if not response.ok:
                return 413 if response.status == 413 else (await response.json())["error"]["code"]
            lines = (await response.text()).split("\n\n")
        events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
        return events[-1].get("code", events)

    async def history(self):
        async with self.http.get(f"{self.url}/t/messages", headers=AS_ALICE) as response:
            return await response.json()
