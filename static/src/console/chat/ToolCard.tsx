import {
  Ban,
  Check,
  CircleHelp,
  Hand,
  LoaderCircle,
  type LucideIcon,
  Reply,
  X,
} from "lucide-react";
import type { Protocol } from "runwire";
import type { Tone } from "../parts/Badge";

interface Stage {
  label: string;
  tone: Tone;
  icon: LucideIcon;
  advice?: string;
}

const STAGES: Record<Protocol.Tool["status"], Stage> = {
  running: { label: "Running", tone: "busy", icon: LoaderCircle },
  waiting: { label: "Needs approval", tone: "waiting", icon: Hand },
  done: { label: "Done", tone: "good", icon: Check },
  failed: {
    label: "Failed",
    tone: "bad",
    icon: X,
    advice: "You can ask again in a moment, or regenerate the answer.",
  },
  rejected: { label: "Rejected", tone: "neutral", icon: Ban },
  cancelled: { label: "Cancelled", tone: "neutral", icon: Ban },
  unknown: {
    label: "Outcome unknown",
    tone: "waiting",
    icon: CircleHelp,
    advice: "It was cut short, and may have taken effect. Check before you ask again.",
  },
};

const RESPONDED: Stage = {
  label: "Not run",
  tone: "neutral",
  icon: Reply,
  advice: "A person answered in its place.",
};

export function stageOf({ status, responded }: Protocol.Tool): Stage {
  return responded ? RESPONDED : STAGES[status];
}

export function ToolCard({ tool, runFailed }: { tool: Protocol.ToolItem; runFailed: boolean }) {
  const { name, status, summary } = tool;
  const { label, tone, icon: Icon, advice } = stageOf(tool);
  // Asking again would repeat the calls that succeeded too, which Retry does not.
  const isForRetry = runFailed && status === "failed";
  return (
    <article className={`tool tone-${tone}`} aria-label={`Tool: ${name}`}>
      <span className="tool-icon">
        <Icon className={status === "running" ? "spin" : undefined} />
      </span>
      <p className="tool-words">
        {summary !== name && <span>{summary}</span>} <code>{name}</code>
      </p>
      <span className="tool-stage">{label}</span>
      {advice && !isForRetry && <p className="tool-advice">{advice}</p>}
    </article>
  );
}
