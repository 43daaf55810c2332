import { count } from "../format";
import { Disclosure } from "../parts/Disclosure";
import { MARKS } from "../run/marks";
import { pathOf, type Step } from "./steps";

const MOST_SHOWN = 8;

/** A line for each step, which stays when it has ended. Of many, the done ones are folded first. */
export function StepLines({ steps }: { steps: Step[] }) {
  const byInterest = steps.toSorted((a, b) => +(a.status === "done") - +(b.status === "done"));
  const shown = new Set(byInterest.slice(0, MOST_SHOWN));
  const rest = steps.filter((step) => !shown.has(step));
  return (
    <div className="steps">
      <Lines steps={steps.filter((step) => shown.has(step))} />
      {rest.length > 0 && (
        <Disclosure className="reasoning" summary={count(rest.length, "more step")}>
          <Lines steps={rest} />
        </Disclosure>
      )}
    </div>
  );
}

function Lines({ steps }: { steps: Step[] }) {
  return (
    <ul className="steps" aria-label="Steps">
      {steps.map(({ task_id, node, ns, status, words, bar }) => {
        const { label, tone, icon: Icon } = MARKS[status];
        const running = status === "started";
        return (
          <li key={task_id} className={`activity tone-${tone}`}>
            <Icon className={running ? "spin" : undefined} />
            <span className="visually-hidden">{label}:</span> <span>{words}</span>
            {running && bar && <progress aria-label={words} value={bar.current} max={bar.total} />}{" "}
            <code>{pathOf(node, ns)}</code>
          </li>
        );
      })}
    </ul>
  );
}
