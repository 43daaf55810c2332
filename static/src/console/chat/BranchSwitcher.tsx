import { ChevronLeft, ChevronRight } from "lucide-react";
import type { Turn } from "runwire";
import { IconButton } from "../parts/IconButton";

export function BranchSwitcher({ turn, onShow }: { turn: Turn; onShow(runId?: string): void }) {
  const { siblings, runId } = turn;
  const index = siblings.indexOf(runId);
  if (siblings.length < 2 || index < 0) return null;
  const [previous, next] = [siblings[index - 1], siblings[index + 1]];
  return (
    <div className="branches">
      <IconButton
        icon={ChevronLeft}
        label="Previous branch"
        data-harmless
        disabled={!previous}
        onClick={() => onShow(previous)}
      />
      <span>
        Branch {index + 1} of {siblings.length}
      </span>
      <IconButton
        icon={ChevronRight}
        label="Next branch"
        data-harmless
        disabled={!next}
        onClick={() => onShow(next)}
      />
    </div>
  );
}
