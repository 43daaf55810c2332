import { GROUPS, type Group } from "./filters";

interface Props {
  chosen: Group;
  counts: Record<Group, number> | undefined;
  onChoose(group: Group): void;
}

const NUMBER = new Intl.NumberFormat();

export function Tiles({ chosen, counts, onChoose }: Props) {
  return (
    <fieldset className="tiles" aria-label="Status">
      {(Object.keys(GROUPS) as Group[]).map((group) => {
        const { label, tone } = GROUPS[group];
        return (
          <button
            key={group}
            type="button"
            data-harmless
            aria-pressed={group === chosen}
            onClick={() => onChoose(group)}
          >
            <span>
              {tone && <span className={`dot tone-${tone}`} />}
              {label}
            </span>{" "}
            <strong>{counts ? NUMBER.format(counts[group]) : "–"}</strong>
          </button>
        );
      })}
    </fieldset>
  );
}
