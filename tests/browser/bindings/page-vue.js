import { clientKey, useConnection, useRun, useStore, useThread, useWatch } from "runwire/vue";
import { createSSRApp, h, onMounted, ref } from "vue";
import { renderToString } from "vue/server-renderer";

export { Client } from "runwire";

const Run = {
  props: ["runId"],
  setup(props) {
    const run = useRun(() => props.runId);
    return () => h("p", { id: "run" }, run.value.phase);
  },
};

const Chat = {
  props: ["chosen", "store"],
  setup(props) {
    const { state, send } = useThread(() => props.chosen.id);
    const watched = useWatch(() => ({ thread_id: props.chosen.id }));
    const other = useStore(ref(props.store));
    return () => {
      const { loaded, turns } = state.value;
      const texts = turns.flatMap(({ snapshot }) => snapshot.messages.map(({ text }) => text));
      return h("div", [
        h("p", { id: "thread" }, loaded ? `[${texts.join("|")}]` : "loading"),
        h("p", { id: "watched" }, watched.value.runs?.length),
        h("p", { id: "other" }, other.value),
        turns.length ? h(Run, { runId: turns.at(-1).runId }) : null,
        h("button", { type: "button", onClick: () => send("Hi") }, "Send"),
      ]);
    };
  },
};

function create({ client, store }) {
  const chosen = ref({ id: "first" });
  const setup = () => {
    const connection = useConnection();
    const mounted = ref(false);
    onMounted(() => {
      mounted.value = true;
      globalThis.choose = (thread) => {
        chosen.value = thread;
      };
    });
    return () =>
      h("main", [
        h("p", { id: "connection" }, mounted.value ? connection.value.status : "unknown"),
        chosen.value ? h(Chat, { chosen: chosen.value, store }) : null,
      ]);
  };
  return createSSRApp({ setup }).provide(clientKey, client);
}

export const renderOnServer = (props) => renderToString(create(props));
export const hydrateIn = (target, props) => create(props).mount(target);
