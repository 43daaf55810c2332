import type { Thread } from "../client/index.js";

export type ThreadActions = Pick<
  Thread,
  "send" | "stop" | "retry" | "fork" | "showBranch" | "loadEarlier"
>;

/** Each acts on whichever thread is the current one when it is called. */
export function actionsOf(current: () => Thread): ThreadActions {
  return {
    send: (...args) => current().send(...args),
    stop: () => current().stop(),
    retry: (...args) => current().retry(...args),
    fork: (...args) => current().fork(...args),
    showBranch: (...args) => current().showBranch(...args),
    loadEarlier: () => current().loadEarlier(),
  };
}
