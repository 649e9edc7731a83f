// What calls take and return. Names are those of timerd.proto, which describes each.
// Durations are milliseconds and end in Ms. Instants are dates, and drop that ending.

export type State = "pending" | "ready" | "in_flight" | "dead" | "ended";
export type Outcome = "in_time" | "too_late" | "not_found";
export type Priority = "immediate" | "high" | "normal" | "low" | "idle";
export type IfExists = "keep" | "replace" | "update" | "once";
export type Ending = "acked" | "stopped" | "purged";

export interface ClientOptions {
  /** PEM files, which are read again for each connection. Without ca, Node's roots are trusted. */
  tls?: { ca?: string; cert?: string; key?: string };
  token?: string;
  /** Lets the token go beyond loopback without TLS. */
  plaintextToken?: boolean;
  /** How long a call keeps trying while no server takes it. The default is 15 s. */
  retryForMs?: number;
  /** Adds to the headers of each timer scheduled, such as a trace context. */
  inject?: (headers: Record<string, string>) => void;
  /** Wraps each handler. It must return what run does. */
  aroundHandler?: (firing: Firing, run: () => unknown) => unknown;
  /** Receives what a consumer has no caller to tell. The default is the console. */
  logger?: { warn(message: string, error?: unknown): void };
}

export interface CallOptions {
  /** Ends the wait. The reason is then ABORTED or, if a change had been sent, OUTCOME_UNKNOWN. */
  signal?: AbortSignal;
}

export interface Name {
  queue: string;
  id: string;
}

/** What a timer keeps for its whole life. */
export interface Options {
  priority?: Priority;
  everyMs?: number;
  everyDays?: number;
  everyMonths?: number;
  cron?: string;
  timeZone?: string;
  notBefore?: Date;
  until?: Date;
  maxTicks?: number;
  jitterMs?: number;
  maxAttempts?: number;
  maxDelayMs?: number;
  graceMs?: number;
}

/** With neither delayMs nor at, a one-shot timer is due at once and a repeating one at its first tick. */
export interface Schedule extends Name, Options {
  delayMs?: number;
  at?: Date;
  payload?: Uint8Array | string;
  headers?: Record<string, string>;
  ifExists?: IfExists;
}

/** With neither delayMs nor at, the timer is due at once. */
export interface Reschedule extends Name {
  delayMs?: number;
  at?: Date;
  ifGeneration?: bigint;
  keepPhase?: boolean;
}

export interface Stop extends Name {
  ifGeneration?: bigint;
  force?: boolean;
}

/** A timer after a change. */
export interface Result {
  /** How things stood with the timer that had this name. After schedule, "not_found" means that it is new. */
  outcome: Outcome;
  generation: bigint;
  deadline?: Date;
  /** After schedule or restore. Check it and stopped after "keep", which also keeps a dead or stopped timer. */
  state?: State;
  stopped?: boolean;
}

export interface Filter {
  idPrefix?: string;
  state?: State;
  dueBefore?: Date;
}

export interface ListOptions extends Filter, CallOptions {
  byDeadline?: boolean;
  omitPayloads?: boolean;
}

export interface PurgeOptions extends Filter, CallOptions {
  /** Required when there is no filter. */
  all?: boolean;
  dryRun?: boolean;
}

export interface Timer extends Name {
  generation: bigint;
  state: State;
  deadline: Date;
  wallClock: boolean;
  payload: Buffer;
  headers: Record<string, string>;
  options: Options;
  stopped: boolean;
  failedAttempts: number;
  lastError: string;
  lastFailed?: Date;
  tick?: Date;
  ticks: number;
  ticksGivenUp: number;
  lastSuccess?: Date;
  anchor?: Date;
  extraRun: boolean;
  ending?: Ending;
  sent: boolean;
  ended?: Date;
  endedBy: string;
}

/** In a change, what is left out stays as it is. */
export interface Webhook {
  url?: string;
  secret?: string;
  rotateSecret?: boolean;
  raw?: boolean;
  timeoutMs?: number;
  headers?: Record<string, string>;
  concurrency?: number;
  redacted?: boolean;
  off?: boolean;
  previousSecret?: string;
  previousSecretUntil?: Date;
}

export interface Settings {
  rate?: number;
  burst?: number;
  maxInFlight?: number;
  maxAttempts?: number;
  minBackoffMs?: number;
  maxBackoffMs?: number;
  keepEndedMs?: number;
  webhook?: Webhook;
}

/** Null returns a setting to its default. */
export type SettingsChange = { [K in keyof Settings]?: Settings[K] | null };

export interface QueueStats {
  queue: string;
  pending: number;
  ready: number;
  inFlight: number;
  dead: number;
  ended: number;
  watchers: number;
  oldestReadyMs: number;
  paused: boolean;
  throttled: boolean;
  ticksGivenUp: number;
  forgottenEarly: number;
  /** How many of the timers above are in the server's store and not in its memory. */
  frozen: number;
  frozenZombies: number;
  frozenBytes: number;
  settings: Settings;
}

export interface Stats {
  queues: QueueStats[];
  shards: { shard: number; live: number; zombies: number }[];
  nodes: { address: string; partitions: number[]; acquired: number; released: number; lost: number; error: string }[];
  missingPartitions: number[];
}

/** A timer that has come due. It may come more than once: deduplicate on queue, id and generation. */
export interface Firing extends Readonly<Name> {
  readonly generation: bigint;
  readonly payload: Buffer;
  readonly headers: Record<string, string>;
  readonly deadline: Date;
  readonly tick?: Date;
  readonly attempt: number;
  readonly missed: number;
  readonly overdue: boolean;
  /** Is aborted when the work should be abandoned. A handler that then throws spends no attempt. */
  readonly signal: AbortSignal;
}

/** Returning, or resolving, acks the firing. Throwing is a failed attempt; see also RetryAfter, GiveUp and Snooze. */
export type Handler = (firing: Firing) => unknown;

export interface ConsumeOptions {
  /** Drains the consumer. So does closing the client. */
  signal?: AbortSignal;
  /** Handlers at once. The default is 16. */
  concurrency?: number;
  /** Firings held beyond those. Use thousands for quick handlers; a held firing is too late to stop. */
  prefetch?: number;
  /** How long the server waits if this process freezes. The default is 30 s. */
  ackTimeoutMs?: number;
  /** How long handlers and their answers have, at the end. The default is 20 s. */
  drainTimeoutMs?: number;
  /** Consumes this timer alone, ahead of the queue's other consumers. */
  id?: string;
  /** Ends once this many are handled and answered. */
  maxFirings?: number;
}
