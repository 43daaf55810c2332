import { ChevronLeft, ChevronRight, type LucideIcon } from "lucide-react";
import type { Turn } from "runwire";
import { IconButton } from "../parts/IconButton";

interface Props {
  turn: Turn;
  /** `pressed` is the button, which should stay where it is. */
  onShow(runId: string, pressed: HTMLElement): void;
}

export function BranchSwitcher({ turn: { siblings, runId }, onShow }: Props) {
  const index = siblings.indexOf(runId);
  if (siblings.length < 2 || index < 0) return null;
  // At either end it is not `disabled`, which would take the focus from it.
  const button = (icon: LucideIcon, label: string, to: string | undefined) => (
    <IconButton
      icon={icon}
      label={label}
      data-harmless
      aria-disabled={!to}
      onClick={({ currentTarget }) => to && onShow(to, currentTarget)}
    />
  );
  return (
    <div className="branches">
      {button(ChevronLeft, "Previous branch", siblings[index - 1])}
      <span>
        Branch {index + 1} of {siblings.length}
      </span>
      {button(ChevronRight, "Next branch", siblings[index + 1])}
    </div>
  );
}
