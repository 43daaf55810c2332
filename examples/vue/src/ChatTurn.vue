<script setup lang="ts">
import type { Protocol } from "runwire";
import { computed } from "vue";
import ApprovalCard from "./ApprovalCard.vue";

const { snapshot } = defineProps<{ snapshot: Protocol.Snapshot }>();
defineEmits<{ retry: [] }>();

// `seq` puts a run's items in order, and never changes, so it is their key too.
const items = computed(() =>
  [...snapshot.messages, ...snapshot.tools, ...snapshot.approvals].sort((a, b) => a.seq - b.seq),
);
</script>

<template>
  <template v-for="item in items" :key="item.seq">
    <ApprovalCard v-if="'approval_id' in item" :approval="item" />
    <p v-else-if="'call_id' in item" class="tool">{{ item.summary }} · {{ item.status }}</p>
    <p v-else-if="item.text" class="message" :class="item.role">{{ item.text }}</p>
  </template>
  <p v-if="snapshot.status === 'cancelled'" class="note">Stopped</p>
  <p v-if="snapshot.error" role="alert">
    {{ snapshot.error.message }}
    <button v-if="snapshot.error.retryable" type="button" @click="$emit('retry')">Retry</button>
  </p>
</template>
