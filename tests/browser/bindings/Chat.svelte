<script>
import { useRun, useStore, useThread, useWatch } from "runwire/svelte";

const { chosen, store } = $props();
const thread = useThread(() => chosen.id);
const { loaded, turns } = $derived(thread.current);
const texts = $derived(turns.flatMap(({ snapshot }) => snapshot.messages.map(({ text }) => text)));
const watched = useWatch(() => ({ thread_id: chosen.id }));
const other = $derived(useStore(store));
const run = useRun(() => turns.at(-1).runId);
</script>

<p id="thread">{loaded ? `[${texts.join("|")}]` : "loading"}</p>
<p id="watched">{watched.current.runs?.length}</p>
<p id="other">{other.current}</p>
{#if turns.length}
  <p id="run">{run.current.phase}</p>
{/if}
<button type="button" onclick={() => thread.send("Hi")}>Send</button>
