import { Platform, StyleSheet } from "react-native";

const ACCENT = "#2456d6";
const LINE = "#d5d9e0";

export const styles = StyleSheet.create({
  screen: {
    flex: 1,
    width: "100%",
    maxWidth: 640,
    marginHorizontal: "auto",
    backgroundColor: "white",
  },
  row: { flexDirection: "row", alignItems: "center", gap: 8 },
  wide: { flex: 1, minWidth: 0 },
  header: { padding: 12, paddingTop: Platform.select({ web: 12, default: 56 }) },
  footer: { padding: 12, paddingBottom: Platform.select({ web: 12, default: 32 }) },
  transcript: { padding: 12, gap: 8 },
  title: { fontSize: 17, fontWeight: "600" },
  note: { color: "#5b6472" },
  problem: { color: "#b42318", flexShrink: 1 },
  bubble: { maxWidth: "85%", padding: 10, borderRadius: 14, fontSize: 16 },
  user: { alignSelf: "flex-end", color: "white", backgroundColor: ACCENT },
  assistant: { alignSelf: "flex-start", backgroundColor: "#eef0f4" },
  faint: { opacity: 0.75 },
  unsent: { alignItems: "flex-end", gap: 4 },
  card: { padding: 12, gap: 8, borderWidth: 1, borderColor: LINE, borderRadius: 14 },
  input: { padding: 10, borderWidth: 1, borderColor: LINE, borderRadius: 10, fontSize: 16 },
  button: { padding: 12, borderRadius: 10, color: ACCENT, fontWeight: "600" },
  primary: { color: "white", backgroundColor: ACCENT },
});
