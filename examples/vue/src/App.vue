<script setup lang="ts">
import { newId } from "runwire";
import { useConnection, useThread } from "runwire/vue";
import { computed, ref, watchEffect } from "vue";
import ChatTurn from "./ChatTurn.vue";

// With the thread's id in the address, a reload restores the chat, even in mid-answer.
const threadId = ref(new URLSearchParams(location.search).get("thread") ?? newId());
watchEffect(() => history.replaceState(null, "", `?thread=${encodeURIComponent(threadId.value)}`));

const connection = useConnection();
const { state, send, stop, retry } = useThread(threadId);
const busy = computed(
  () => !["idle", "completed", "cancelled", "failed"].includes(state.value.phase),
);

const draft = ref("");
const problem = ref("");

function report(error: Error) {
  problem.value = error.message;
}

async function submit() {
  const message = draft.value;
  if (busy.value || !message.trim()) return;
  draft.value = problem.value = "";
  await send({ graph: "support", message }).catch((error) => {
    draft.value ||= message;
    report(error);
  });
}
</script>

<template>
  <header>
    <h1>Support</h1>
    <span role="status" :class="connection.status">{{ connection.status }}</span>
    <button type="button" @click="threadId = newId()">New chat</button>
  </header>

  <main>
    <div role="log">
      <p v-if="state.loaded && !state.turns.length" class="note">
        Try “Where is order A1001?” or “Refund order A1001”.
      </p>
      <template v-for="{ runId, snapshot } in state.turns" :key="runId">
        <ChatTurn v-if="snapshot" :snapshot="snapshot" @retry="retry(runId).catch(report)" />
      </template>
    </div>
  </main>

  <p v-if="problem || state.refusal" role="alert">{{ problem || state.refusal?.message }}</p>
  <form class="composer" @submit.prevent="submit">
    <input v-model="draft" aria-label="Message" placeholder="Write a message" autocomplete="off" />
    <button v-if="busy" type="button" @click="stop().catch(report)">Stop</button>
    <button v-else type="submit" class="primary">Send</button>
  </form>
</template>
