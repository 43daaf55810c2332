<script setup lang="ts">
import type { Protocol } from "runwire";
import { useClient } from "runwire/vue";
import { ref } from "vue";

/** Of a form, or of the tool calls that `HumanInTheLoopMiddleware` asks about. */
interface Question {
  title?: string;
  fields?: { name: string; label?: string; type?: string; default?: unknown }[];
  action_requests?: { name: string; args: unknown }[];
}

const { approval } = defineProps<{ approval: Protocol.ApprovalItem }>();
const client = useClient();
const { title, fields = [], action_requests: calls = [] } = (approval.value ?? {}) as Question;
const values = ref(Object.fromEntries(fields.map((field) => [field.name, field.default])));
const problem = ref("");

function answer(approved: boolean) {
  if (approval.kind === "tools") {
    return { decisions: calls.map(() => ({ type: approved ? "approve" : "reject" })) };
  }
  return approved ? { ...values.value, approved } : { approved };
}

// A double click does no harm: the server records one decision.
async function decide(approved: boolean) {
  problem.value = "";
  const answers = { [approval.approval_id]: answer(approved) };
  await client.command("resume", { answers }).catch((error: Error) => {
    problem.value = error.message;
  });
}
</script>

<template>
  <form class="approval" @submit.prevent="decide(true)">
    <h2>{{ title ?? approval.action ?? "May I go ahead?" }}</h2>
    <code v-for="({ name, args }, index) in calls" :key="index">
      {{ name }} {{ JSON.stringify(args) }}
    </code>
    <p v-if="approval.decision" class="note">
      {{ approval.decision.verdicts?.join(", ") ?? approval.decision.outcome }}
    </p>
    <template v-else>
      <label v-for="{ name, label, type } in fields" :key="name">
        {{ label ?? name }}
        <input
          v-model="values[name]"
          :type="type === 'currency' || type === 'number' ? 'number' : 'text'"
          step="any"
        />
      </label>
      <p v-if="problem" role="alert">{{ problem }}</p>
      <div>
        <button type="submit" class="primary">Approve</button>
        <button type="button" @click="decide(false)">Reject</button>
      </div>
    </template>
  </form>
</template>
