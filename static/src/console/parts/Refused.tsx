import { CircleAlert } from "lucide-react";
import type { Protocol } from "runwire";

const WORDS: Partial<Record<Protocol.Nack["code"], string>> = {
  thread_busy: "This thread is still busy. Answer its approval, wait for it, or press Stop.",
  already_decided: "This was already decided elsewhere.",
  approval_expired: "This approval has expired.",
};

/** Says why the server refused a command, if it did. */
export function Refused({ refusal }: { refusal: Protocol.Nack | undefined }) {
  if (!refusal) return null;
  return (
    <p className="refused" role="alert">
      <CircleAlert />
      {WORDS[refusal.code] ?? refusal.message}
    </p>
  );
}
