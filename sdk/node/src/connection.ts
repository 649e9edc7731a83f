// Connections to one address, and what their failures mean.

import { readFileSync } from "node:fs";
import { isIPv4 } from "node:net";
import * as grpc from "@grpc/grpc-js";
import { invalid, type Reason, TimerdError } from "./errors.js";
import { ErrorInfo, Status } from "./gen/timerd/v1/status.js";
import type { ClientOptions } from "./types.js";

export const service = "/timerd.v1.TimerService/";
export const greetTimeoutMs = 10_000;

const channelOptions: grpc.ChannelOptions = {
  "grpc.max_receive_message_length": -1,
  "grpc.keepalive_time_ms": 15_000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc-node.flow_control_window": 8 << 20,
  "grpc.use_local_subchannel_pool": 1, // or channels would share connections, and their backoff
  "grpc.service_config_disable_resolution": 1, // no retry policy but ours
  "grpc.enable_channelz": 0,
};

const reasons: Partial<Record<grpc.status, Reason>> = {
  [grpc.status.ABORTED]: "NOT_SERVING",
  [grpc.status.UNAUTHENTICATED]: "UNAUTHENTICATED",
  [grpc.status.PERMISSION_DENIED]: "PERMISSION_DENIED",
};

/** Messages are encoded before gRPC sees them. */
export const asBuffer = (view: Uint8Array) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);

export class Connection extends grpc.Client {
  constructor(
    readonly address: string,
    credentials: grpc.ChannelCredentials,
  ) {
    super(`dns:///${address}`, credentials, channelOptions);
  }

  /** Translates a failure, for an exchange that can have changed nothing. */
  explain({ code, details, metadata }: grpc.StatusObject): TimerdError {
    for (const value of metadata.get("grpc-status-details-bin")) {
      const info = Status.decode(value as Buffer).details.find((d) => d.typeUrl.endsWith("/google.rpc.ErrorInfo"));
      if (info) return new TimerdError(ErrorInfo.decode(info.value).reason as Reason, details);
    }
    const tooLarge = code === grpc.status.RESOURCE_EXHAUSTED && details.includes("larger than max"); // gRPC's own check
    const reason = tooLarge ? "REQUEST_TOO_LARGE" : reasons[code];
    if (reason) return new TimerdError(reason, details);
    // timerd gives a reason with every refusal, so this is the connection or a proxy, whatever the code.
    return new TimerdError("UNREACHABLE", `cannot reach timerd at ${this.address}: ${details}`);
  }
}

/** The addresses of a server or cluster, and how to connect to them. */
export class Dialer {
  readonly addresses: string[];
  readonly metadata = new grpc.Metadata();
  current: number;
  readonly #tls: ClientOptions["tls"];

  constructor(addresses: string | readonly string[], { tls, token, plaintextToken }: ClientOptions) {
    this.addresses = (typeof addresses === "string" ? addresses.split(",") : addresses).map((a) => a.trim());
    if (this.addresses.length === 0) throw invalid("there is no address");
    if (token && !/^[!-~]+$/.test(token)) {
      throw invalid("the token has a space, a line break or a character outside ASCII");
    }
    for (const address of this.addresses) {
      const host = /^([^\s/:]+|\[[^\s/]+\]):\d+$/.exec(address)?.[1];
      if (!host) throw invalid(`address ${JSON.stringify(address)} is not host:port, such as 127.0.0.1:7070`);
      const loopback = host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
      if (token && !tls && !plaintextToken && !loopback) {
        throw invalid(`the token would travel to ${address} unencrypted; give tls, or else plaintextToken`);
      }
    }
    if (tls && !tls.cert !== !tls.key) throw invalid("mutual TLS needs both a certificate and its key");
    if (token) this.metadata.set("authorization", `Bearer ${token}`);
    this.current = Math.floor(Math.random() * this.addresses.length); // spreads clients over a cluster
    this.#tls = tls;
    this.#credentials(); // a wrong path fails at once
  }

  #credentials(): grpc.ChannelCredentials {
    if (!this.#tls) return grpc.credentials.createInsecure();
    const [ca, key, cert] = [this.#tls.ca, this.#tls.key, this.#tls.cert].map((f) => (f ? readFileSync(f) : null));
    return grpc.credentials.createSsl(ca, key, cert);
  }

  /** Each stream gets a new connection, so that names are looked up and certificates are read again. */
  dial(skip = 0): Connection | TimerdError {
    try {
      return new Connection(this.addresses[(this.current + skip) % this.addresses.length]!, this.#credentials());
    } catch (cause) {
      return new TimerdError("UNREACHABLE", `cannot use the TLS files: ${String(cause)}`); // they may be being renewed
    }
  }
}

/**
 * Reads a stream to its end, and returns its status. It ends one whose first response takes too long.
 * gRPC can report the status before the last responses, so this waits for both.
 */
export async function readAll<T>(rpc: grpc.ClientReadableStream<T>, take: (response: T) => void) {
  let silent = false;
  const timeout = setTimeout(() => ((silent = true), rpc.cancel()), greetTimeoutMs);
  rpc.on("error", () => {}); // the status says the same
  rpc.once("data", () => clearTimeout(timeout)).on("data", take);
  const [status] = await Promise.all([
    new Promise<grpc.StatusObject>((resolve) => rpc.once("status", resolve)),
    new Promise((resolve) => rpc.once("end", resolve)),
  ]);
  clearTimeout(timeout);
  return silent ? { ...status, details: `no answer in ${greetTimeoutMs} ms` } : status;
}

/** Longer pauses each time, with jitter so that a fleet of clients does not return as one. */
export class Backoff {
  #pauseMs = 0;

  next(longestMs = 250): number {
    this.#pauseMs = Math.min(Math.max(2 * this.#pauseMs, 2), longestMs);
    return (this.#pauseMs * (1 + Math.random())) / 2;
  }

  reset(): void {
    this.#pauseMs = 0;
  }
}
