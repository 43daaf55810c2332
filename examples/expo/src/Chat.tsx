import { type ComponentRef, Fragment, useRef, useState } from "react";
import { ScrollView, Text, TextInput, View } from "react-native";
import type { Unsent } from "runwire";
import { useThread } from "runwire/react";
import type { DeviceStorage } from "runwire/storage";
import { Approval } from "./Approval";
import { Button } from "./Button";
import { styles } from "./styles";

export function Chat({ threadId, storage }: { threadId: string; storage: DeviceStorage }) {
  const { turns, unsent, send, stop } = useThread(threadId);
  const [draft, setDraft] = useState("");
  const scroller = useRef<ComponentRef<typeof ScrollView>>(null);

  function submit() {
    if (!draft.trim()) return;
    // A refusal is drawn from `unsent`, which also has those that come after a restart.
    send({ graph: "support", message: draft }).catch(() => {});
    setDraft("");
  }

  return (
    <>
      <ScrollView
        ref={scroller}
        contentContainerStyle={styles.transcript}
        onContentSizeChange={() => scroller.current?.scrollToEnd()}
      >
        {turns.map(({ runId, snapshot }) => (
          <Fragment key={runId}>
            {[...(snapshot?.messages ?? []), ...(snapshot?.approvals ?? [])]
              .sort((one, other) => one.seq - other.seq)
              .map((item) =>
                "approval_id" in item ? (
                  <Approval key={item.seq} approval={item} unsent={unsent} />
                ) : (
                  <Text key={item.seq} testID="message" style={[styles.bubble, styles[item.role]]}>
                    {item.text}
                  </Text>
                ),
              )}
            {snapshot?.cancelled && <Text style={styles.note}>Stopped</Text>}
            {snapshot?.error && <Text style={styles.problem}>{snapshot.error.message}</Text>}
          </Fragment>
        ))}
        {unsent.map((each) => (
          <View key={each.id} testID="unsent" style={styles.unsent}>
            <Text style={[styles.bubble, styles.user, styles.faint]}>{wordsOf(each)}</Text>
            <View style={styles.row}>
              <Text style={each.refusal ? styles.problem : styles.note}>
                {each.refusal?.message ?? (each.saved ? "Not sent yet" : "Sending")}
              </Text>
              <Button label="Discard" onPress={() => storage.discard(each.id)} />
            </View>
          </View>
        ))}
      </ScrollView>
      <View style={[styles.row, styles.footer]}>
        <TextInput
          aria-label="Message"
          placeholder="Message"
          placeholderTextColor={styles.note.color}
          value={draft}
          onChangeText={setDraft}
          onSubmitEditing={submit}
          style={[styles.input, styles.wide]}
        />
        {turns.some(({ phase }) => phase === "running") && (
          <Button label="Stop" onPress={() => stop().catch(() => {})} />
        )}
        <Button label="Send" primary onPress={submit} />
      </View>
    </>
  );
}

function wordsOf({ command, data }: Unsent): string {
  if (command === "start") return String(data.message);
  return command === "resume" ? "Your answer" : "Stop";
}
