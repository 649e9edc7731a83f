export { Client } from "./client.js";
export { BulkError, type Reason, TimerdError } from "./errors.js";
export type * from "./types.js";
export { GiveUp, RetryAfter, Snooze } from "./verdicts.js";
