import { useRef, useState } from "react";
import { Refusal } from "runwire";

/** Runs one command at a time for a control, and keeps its refusal for the control to show. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; refusal?: Refusal }>({ busy: false });
  // A second click can come before React has drawn the disabled button.
  const running = useRef(false);

  /** Resolves to whether the server took the command. */
  async function run(command: () => Promise<unknown>): Promise<boolean> {
    if (running.current) return false;
    running.current = true;
    setState({ busy: true });
    let refusal: Refusal | undefined;
    try {
      await command();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      refusal = error;
    } finally {
      running.current = false;
      setState({ busy: false, refusal });
    }
    return !refusal;
  }

  return { ...state, run };
}
