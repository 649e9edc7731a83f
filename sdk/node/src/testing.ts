// A real timerd for your tests.

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client } from "./client.js";

export interface ServerOptions {
  /** The default is $TIMERD_BINARY, or else timerd on PATH. */
  program?: string;
  /** More flags for `timerd serve`. */
  flags?: string[];
}

/** `timerd serve` on a port of its own, with its data in a temporary folder, until it is closed. */
export class Server {
  address = "127.0.0.1:0";
  readonly #data = mkdtempSync(join(tmpdir(), "timerd-"));
  #running?: { process: ChildProcess; exited: Promise<unknown> };
  #client?: Client;

  private constructor(private readonly options: ServerOptions) {}

  static async start(options: ServerOptions = {}): Promise<Server> {
    const server = new Server(options);
    await server.restart().catch(async (error: unknown) => {
      await server.close();
      throw error;
    });
    return server;
  }

  get client(): Client {
    return (this.#client ??= new Client(this.address));
  }

  /** Stops the server if it is running, and starts it on the same address and data. */
  async restart(): Promise<void> {
    await this.stop();
    const { program = process.env.TIMERD_BINARY || "timerd", flags = [] } = this.options;
    // timerd's own variables could point it at a real deployment.
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("TIMERD_")));
    const args = ["serve", "--http=", "--log-format=json", "--data", this.#data, "--listen", this.address, ...flags];
    const child = spawn(program, args, { env, stdio: ["ignore", "ignore", "pipe"] });
    const exited = new Promise((resolve) => child.once("close", resolve).once("error", resolve));
    this.#running = { process: child, exited };

    await new Promise<void>((resolve, reject) => {
      let log = "";
      const lines = createInterface(child.stderr).on("line", (line) => {
        log += `\n${line}`;
        const entry = (line.startsWith("{") ? JSON.parse(line) : {}) as { msg?: string; grpc: string };
        if (entry.msg === "listening") this.address = entry.grpc;
        if (entry.msg === "ready") {
          lines.removeAllListeners("line");
          resolve();
        }
      });
      child.once("error", (cause) => {
        reject(new Error(`cannot run ${program}: put timerd on PATH, or name it in TIMERD_BINARY`, { cause }));
      });
      child.once("close", () => reject(new Error(`timerd did not start:${log}`)));
    });
  }

  /** Stops the server as a deploy would or, with kill, as a crash would. */
  async stop({ kill = false } = {}): Promise<void> {
    this.#running?.process.kill(kill ? "SIGKILL" : "SIGTERM");
    await this.#running?.exited;
    this.#running = undefined;
  }

  async close(): Promise<void> {
    await this.#client?.close();
    await this.stop({ kill: true });
    rmSync(this.#data, { recursive: true, force: true });
  }
}
