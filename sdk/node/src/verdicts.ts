// What a handler can throw to say what becomes of its firing.

/** A failed attempt, to be retried after delayMs in place of the usual backoff. */
export class RetryAfter extends Error {
  override name = "RetryAfter";

  constructor(
    readonly delayMs: number,
    reason = "failed",
  ) {
    super(reason);
  }
}

/** A failure that no retry will mend. A one-shot timer is dead, and a repeating one moves to its next tick. */
export class GiveUp extends Error {
  override name = "GiveUp";
}

/**
 * Be called again after some milliseconds or at a date, as a new generation, with no attempt spent.
 * Zero yields to more urgent firings. A payload replaces the timer's, to carry progress forward.
 * A timer that has been stopped ends instead.
 */
export class Snooze extends Error {
  override name = "Snooze";

  constructor(
    readonly when: number | Date = 0,
    readonly payload?: Uint8Array | string,
  ) {
    super("snoozed");
  }
}
