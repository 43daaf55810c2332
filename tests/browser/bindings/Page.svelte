<script>
import { setClient, useConnection } from "runwire/svelte";
import { onMount, untrack } from "svelte";
import Chat from "./Chat.svelte";

const { client, store } = $props();
setClient(untrack(() => client));
const connection = useConnection();
let chosen = $state({ id: "first" });
let mounted = $state(false);

onMount(() => {
  mounted = true;
  globalThis.choose = (thread) => {
    chosen = thread;
  };
});
</script>

<p id="connection">{mounted ? connection.current.status : "unknown"}</p>
{#if chosen}
  <Chat {chosen} {store} />
{/if}
