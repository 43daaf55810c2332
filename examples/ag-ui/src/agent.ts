import { type BaseEvent, HttpAgent, type RunAgentInput } from "@ag-ui/client";
import { defer, filter, type Observable, retry, throwError, timer } from "rxjs";

export class RunwireAgent extends HttpAgent {
  run(input: RunAgentInput) {
    return rejoining(() => super.run(input));
  }
  connect(input: RunAgentInput) {
    const url = `${this.url}/connect`;
    return rejoining(() => new HttpAgent({ url, headers: this.headers }).run(input));
  }
  async abortRun() {
    const url = `${this.url}/${encodeURIComponent(this.threadId)}/stop`;
    await fetch(url, { method: "POST", headers: this.headers }).catch(console.error);
  }
}

/** Sends a request again when its connection is lost, and joins the streams into one run. */
function rejoining(request: () => Observable<BaseEvent>) {
  const delay = (error: unknown) =>
    error instanceof TypeError ? timer(1000) : throwError(() => error);
  return defer(request).pipe(
    retry({ delay, count: 60, resetOnSuccess: true }),
    filter((event, index) => event.type !== "RUN_STARTED" || index === 0),
  );
}
