import { Text, View } from "react-native";
import type { Protocol, Unsent } from "runwire";
import { useClient } from "runwire/react";
import { Button } from "./Button";
import { styles } from "./styles";

/** Of a form, or of the tool calls that `HumanInTheLoopMiddleware` asks about. */
interface Question {
  title?: string;
  fields?: { name: string; default?: unknown }[];
  action_requests?: { name: string; args: unknown }[];
}

export function Approval(props: { approval: Protocol.ApprovalItem; unsent: Unsent[] }) {
  const client = useClient();
  const { approval_id, kind, value, decision } = props.approval;
  const { title, fields = [], action_requests: calls = [] } = (value ?? {}) as Question;
  const defaults = Object.fromEntries(fields.map((field) => [field.name, field.default]));
  const isAnswered = props.unsent.some(
    ({ command, data, refusal }) => command === "resume" && !refusal && approval_id in data.answers,
  );

  function decide(approved: boolean) {
    const decisions = calls.map(() => ({ type: approved ? "approve" : "reject" }));
    const answer = kind === "tools" ? { decisions } : { ...defaults, approved };
    client.command("resume", { answers: { [approval_id]: answer } }).catch(() => {});
  }

  return (
    <View style={styles.card}>
      <Text style={styles.title}>{title ?? "May I go ahead?"}</Text>
      <Text>
        {kind === "tools"
          ? calls.map(({ name, args }) => `${name} ${JSON.stringify(args)}`).join("\n")
          : JSON.stringify(defaults)}
      </Text>
      {decision && <Text style={styles.note}>{decision.verdicts?.[0] ?? decision.outcome}</Text>}
      {!decision && !isAnswered && (
        <View style={styles.row}>
          <Button label="Approve" primary onPress={() => decide(true)} />
          <Button label="Reject" onPress={() => decide(false)} />
        </View>
      )}
    </View>
  );
}
