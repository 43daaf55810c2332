import { Trash2 } from "lucide-react";
import { useState } from "react";
import { useClient } from "runwire/react";
import { Confirm } from "../parts/Confirm";
import { IconButton } from "../parts/IconButton";
import { href } from "../route";

export function DeleteThread({ threadId }: { threadId: string }) {
  const client = useClient();
  const [asking, setAsking] = useState(false);

  async function remove() {
    await client.command("delete_thread", { thread_id: threadId });
    location.replace(href({ view: "new" }));
  }

  return (
    <>
      <IconButton icon={Trash2} label="Delete thread" onClick={() => setAsking(true)} />
      {asking && (
        <Confirm
          title="Delete this thread?"
          yes="Delete"
          no="Keep it"
          onConfirm={remove}
          onClose={() => setAsking(false)}
        >
          Its runs, branches and checkpoints go too. This can’t be undone.
        </Confirm>
      )}
    </>
  );
}
