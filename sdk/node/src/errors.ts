import type { Result } from "./types.js";

/** Why a call failed. After any reason but OUTCOME_UNKNOWN, nothing was changed. */
export type Reason =
  | "INVALID_ARGUMENT"
  | "REQUEST_TOO_LARGE"
  | "ALREADY_EXISTS"
  | "NOT_FOUND"
  | "WRONG_GENERATION"
  | "QUEUE_FULL"
  | "MEMORY_FULL"
  | "DISK_FULL"
  | "TOO_MANY_QUEUES"
  | "TOO_MANY_STREAMS"
  | "DAMAGED"
  | "UNAUTHENTICATED"
  | "PERMISSION_DENIED"
  | "UNREACHABLE"
  | "NOT_SERVING"
  | "OUTCOME_UNKNOWN"
  | "ABORTED"
  | "CLOSED";

/** A failed call. */
export class TimerdError extends Error {
  override name = "TimerdError";

  constructor(
    readonly reason: Reason,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Some items of a call on many timers failed. The others have been applied. */
export class BulkError extends Error {
  override name = "BulkError";

  /** @param results has an entry for each item given. */
  constructor(readonly results: (Result | TimerdError)[]) {
    const failures = results.filter((result) => result instanceof TimerdError);
    const first = results.findIndex((result) => result instanceof TimerdError);
    super(`${failures.length} of ${results.length} items failed; item ${first}: ${failures[0]?.message}`);
  }
}

export const invalid = (message: string) => new TimerdError("INVALID_ARGUMENT", message);
export const closed = () => new TimerdError("CLOSED", "the client is closed");

export const unknownOutcome = (why: string, cause?: unknown) =>
  new TimerdError("OUTCOME_UNKNOWN", `the call may or may not have been applied: ${why}`, { cause });

/** The error of a call whose signal was aborted. */
export const aborted = (signal: AbortSignal, mayBeApplied: boolean) =>
  mayBeApplied
    ? unknownOutcome("it was aborted", signal.reason)
    : new TimerdError("ABORTED", "the call was aborted", { cause: signal.reason });

/** Not applied, and worth trying again. */
export const resendable = ({ reason }: TimerdError) => reason === "NOT_SERVING" || reason === "UNREACHABLE";

export const atLimit = ({ reason }: TimerdError) => reason.endsWith("_FULL") || reason === "TOO_MANY_STREAMS";

/** Whether a consumer, whose calls are all harmless to repeat, should try again. */
export const temporary = (error: TimerdError) =>
  resendable(error) || atLimit(error) || error.reason === "OUTCOME_UNKNOWN";
