import AsyncStorage from "@react-native-async-storage/async-storage";
import { addNetworkStateListener } from "expo-network";
import { AppState } from "react-native";
import { Client, newId } from "runwire";
import { DeviceStorage } from "runwire/storage";

export type Session = Awaited<ReturnType<typeof openSession>>;

/** Put your own sign-in here, and keep its token in expo-secure-store. */
async function signedIn(): Promise<{ user: string; token?: string }> {
  const token = await AsyncStorage.getItem("token");
  if (!token) return { user: "guest" };
  const claims = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
  return { user: JSON.parse(atob(claims)).sub, token };
}

export async function openSession() {
  const { user, token } = await signedIn();
  const storage = new DeviceStorage(AsyncStorage, { user });
  const client = new Client({ url: "http://127.0.0.1:8080", token, storage });

  AppState.addEventListener("change", (state) => state === "active" && client.wake());
  let network: string | undefined;
  addNetworkStateListener(({ type }) => {
    if (network && type !== network) client.reconnect();
    else client.wake();
    network = type;
  });

  async function newThread(): Promise<string> {
    const id = newId();
    await AsyncStorage.setItem(`thread:${user}`, id);
    return id;
  }

  const lastThread = (await AsyncStorage.getItem(`thread:${user}`)) ?? (await newThread());
  return { client, storage, lastThread, newThread };
}
