export type { DeviceStorageOptions } from "./attached.js";
export { DeviceStorage } from "./device-storage.js";
export type { KeyValueStore } from "./records.js";
export type { SavedThread } from "./transcripts.js";
