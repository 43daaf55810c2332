import { Pressable, Text } from "react-native";
import { styles } from "./styles";

export function Button(props: { label: string; primary?: boolean; onPress(): void }) {
  return (
    <Pressable role="button" onPress={props.onPress}>
      <Text style={[styles.button, props.primary && styles.primary]}>{props.label}</Text>
    </Pressable>
  );
}
