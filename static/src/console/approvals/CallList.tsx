import type { ReactNode } from "react";
import { toJson } from "runwire";
import { humanize } from "../format";
import { FieldList } from "../forms/FieldList";
import { argumentFields, type Field, type Values } from "../forms/fields";
import type { Read } from "../forms/use-form";
import { Badge } from "../parts/Badge";
import { Details, type Fact, Facts, Value } from "../parts/Details";
import { CardBody } from "./CardBody";
import { Choice, chosen } from "./Choice";
import { markOfVerdict, type QuestionProps, type ToolCall, wasNotApplied } from "./question";

const CHOICES = ["approve", "edit", "respond", "reject"] as const;
type Type = (typeof CHOICES)[number];

export interface CallDecision {
  type: Type;
  edited_action?: { name: string; args: Values };
  message?: unknown;
}

/** How one kind of approval words the decisions, sends them, and locates their errors. */
export interface Dialect {
  words: Record<Type, string>;
  /** The field for the words that go with a decision, where any can. */
  messages: Partial<Record<Type, Field>>;
  answer(decisions: CallDecision[]): unknown;
  argsPath(index: number): string;
  messagePath(index: number): string;
}

interface Props extends QuestionProps {
  calls: ToolCall[];
  dialect: Dialect;
  /** The recorded decisions, as far as they can be read. */
  decided: (CallDecision | undefined)[];
  describe(call: ToolCall): ReactNode;
}

/** One call begins with its first choice picked. Several are picked one by one, and sent together. */
export function CallList({ approval, answering, calls, dialect, decided, describe }: Props) {
  const form = answering?.form;
  const several = calls.length > 1;
  const applied = !wasNotApplied(approval.decision);

  const rows = calls.map((call, index) => {
    const offered = CHOICES.filter((type) => call.allowed.includes(type));
    const type = form && (chosen(form, `${index}`, offered) ?? (several ? undefined : offered[0]));
    const asked =
      type === "edit"
        ? { fields: argumentFields(call.args, call.schema), path: dialect.argsPath(index) }
        : {
            fields: [(type && dialect.messages[type]) ?? []].flat(),
            path: dialect.messagePath(index),
          };
    return { call, offered, type, ...asked };
  });

  function answer(read: Read) {
    const decisions = rows.flatMap(({ call, type, fields, path }): CallDecision[] => {
      const values = read(fields, path);
      if (type === "edit") return [{ type, edited_action: { name: call.name, args: values } }];
      return type ? [{ type, message: Object.values(values)[0] }] : [];
    });
    return dialect.answer(decisions);
  }

  const only = several ? undefined : rows[0]?.type;
  const buttons = {
    ...dialect.words,
    edit: `${dialect.words.approve} with changes`,
    respond: "Send answer",
  };
  return (
    <CardBody
      approval={approval}
      answering={answering}
      button={only ? buttons[only] : `Send ${calls.length} decisions`}
      answer={rows.every(({ type }) => type) ? answer : undefined}
      declines={only === "reject"}
      editing={rows.some(({ type }) => type === "edit")}
    >
      {rows.map(({ call, offered, type, fields, path }, index) => {
        const verdict = approval.decision?.verdicts?.[index];
        const description = describe(call);
        const mark = several && applied && verdict && markOfVerdict(approval, verdict);
        return (
          // biome-ignore lint/suspicious/noArrayIndexKey: the server knows a call by its position.
          <fieldset key={index} className="call" aria-label={call.name}>
            <p className="call-name">
              <code>{call.name}</code>
              {mark && <Badge tone={mark.tone}>{mark.label}</Badge>}
            </p>
            {description && verdict === "edited" && <p className="eyebrow">As it was asked</p>}
            {description}
            {form && (
              <Choice
                form={form}
                name={`${index}`}
                offered={offered}
                words={dialect.words}
                value={type}
              />
            )}
            {type !== "edit" && (
              <Arguments call={call} decision={applied ? decided[index] : undefined} />
            )}
            {form && <FieldList form={form} fields={fields} path={path} />}
          </fieldset>
        );
      })}
    </CardBody>
  );
}

/** What the call is made with, and what its decision says beyond yes or no. */
function Arguments({ call, decision }: { call: ToolCall; decision: CallDecision | undefined }) {
  const used = decision?.edited_action?.args ?? call.args;
  // A decision has its large integers as strings.
  const unquoted = (value: unknown) => toJson(value ?? null).replaceAll('"', "");
  const replaced = Object.keys({ ...call.args, ...used })
    .filter((name) => unquoted(call.args[name]) !== unquoted(used[name]))
    .map((name): Fact => [humanize(name), <Given key={name} value={call.args[name]} />]);
  return (
    <>
      <Details value={used} />
      {replaced.length > 0 && (
        <div className="change">
          <p className="eyebrow">Before the edit</p>
          <Facts facts={replaced} />
        </div>
      )}
      {Boolean(decision?.message) && <Note title="Said with it" value={decision?.message} />}
    </>
  );
}

/** An argument that was left out has the tool's default, which need not be `None`. */
function Given({ value }: { value: unknown }) {
  return value === undefined ? <span className="muted">Not given</span> : <Value value={value} />;
}

export function Note({ title, value }: { title: string; value: unknown }) {
  return (
    <div className="change">
      <p className="eyebrow">{title}</p>
      <Details value={value} />
    </div>
  );
}
