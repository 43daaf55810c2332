import { use, useState } from "react";
import { KeyboardAvoidingView, Text, View } from "react-native";
import { RunwireProvider, useStore } from "runwire/react";
import { Button } from "./Button";
import { Chat } from "./Chat";
import { openSession } from "./session";
import { styles } from "./styles";

const opening = openSession();

export function App() {
  const { client, storage, lastThread, newThread } = use(opening);
  const { status } = useStore(client.connection);
  const [threadId, setThreadId] = useState(lastThread);

  return (
    <RunwireProvider client={client}>
      <KeyboardAvoidingView behavior="padding" style={styles.screen}>
        <View style={[styles.row, styles.header]}>
          <Text style={styles.title}>Support</Text>
          <Text role="status" style={[styles.note, styles.wide]}>
            {status === "open" ? "" : status}
          </Text>
          <Button label="New chat" onPress={() => newThread().then(setThreadId)} />
        </View>
        <Chat key={threadId} threadId={threadId} storage={storage} />
      </KeyboardAvoidingView>
    </RunwireProvider>
  );
}
