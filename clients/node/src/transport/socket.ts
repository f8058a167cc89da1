import { createConnection, type Socket } from "node:net";
import { addAbortSignal } from "node:stream";

import { trustedDefaultSocket } from "../address.js";
import { Unavailable, RetrydError } from "../errors.js";
import type { Refusal } from "../protocol.js";
import {
  type Channel,
  closedError,
  LineSplitter,
  Peer,
  type Pending,
  requestJson,
  settle,
  type Transport,
} from "./channel.js";

function connect(path: string | undefined): Socket {
  return createConnection({ path: path ?? trustedDefaultSocket() }).setEncoding("utf8");
}

function explain(cause: unknown, wasConnected: boolean): RetrydError {
  if (cause instanceof RetrydError) return cause;
  const { code, message } = cause as NodeJS.ErrnoException;
  if (wasConnected) return new Unavailable(`lost the daemon before it answered: ${message}`, true, { cause });
  if (code === "EACCES") return new RetrydError(`this user may not use the daemon's socket: ${message}`, { cause });
  return new Unavailable(`no daemon answers: ${message}`, false, { cause });
}

/** A daemon that has no room for a connection says so in place of the first reply, and reads nothing. */
function refusesConnection({ limit }: Refusal): boolean {
  return limit === "connections";
}

class SocketChannel implements Channel {
  #socket: Socket | undefined;
  #unsent = "";
  /** The requests before `#answered` have their replies. */
  #pending: Pending[] = [];
  #answered = 0;
  #silence: NodeJS.Timeout | undefined;

  constructor(
    private readonly path: string | undefined,
    private readonly peer: Peer,
    private readonly silenceMs: number,
  ) {}

  send(request: string, fields: string, pending: Pending): void {
    if (this.#unsent === "") setImmediate(this.#flush);
    if (this.#pending.length === 0) this.#silence?.refresh();
    this.#unsent += `${requestJson(request, fields)}\n`;
    this.#pending.push(pending);
  }

  endPoll(): void {
    // Any request ends the wait. This one names no lease, so it is refused and changes nothing.
    if (this.#pending.length > 0) this.send("heartbeat", '"lease":""', { resolve() {}, reject() {} });
  }

  close(): void {
    this.#fail(closedError());
  }

  readonly #flush = (): void => {
    if (this.#unsent === "") return;
    try {
      this.#socket ??= this.#open();
    } catch (error) {
      return this.#fail(explain(error, false));
    }
    this.#socket.ref().write(this.#unsent);
    this.#unsent = "";
  };

  #open(): Socket {
    const socket = connect(this.path);
    const splitter = new LineSplitter();
    let wasConnected = false;
    const fail = (error: Error): void => {
      if (this.#socket === socket) this.#fail(explain(error, wasConnected));
    };
    socket.on("connect", () => (wasConnected = true));
    socket.on("error", fail);
    socket.on("end", () => fail(new Error("it closed the connection")));
    socket.on("data", (chunk: string) => this.#receive(splitter.push(chunk)));
    if (this.silenceMs > 0) {
      const onSilence = (): void => {
        if (this.#pending.length > 0) fail(new Error(`it was silent for ${this.silenceMs / 1000} s`));
      };
      this.#silence = setTimeout(onSilence, this.silenceMs).unref();
    }
    return socket;
  }

  #receive(lines: string[]): void {
    this.#silence?.refresh();
    for (const line of lines) {
      const reply = this.peer.parse(line);
      const pending = this.#pending[this.#answered];
      if (!reply || !pending) return this.#fail(this.peer.foreignReply("what answers on the socket is not retryd"));
      if (!reply.ok && refusesConnection(reply.error)) {
        return this.#fail(new Unavailable(reply.error.message, false));
      }
      this.#answered++;
      settle(pending, reply, line);
    }
    if (this.#answered * 2 >= this.#pending.length) {
      this.#pending = this.#pending.slice(this.#answered);
      this.#answered = 0;
    }
    if (this.#pending.length === 0) this.#socket?.unref();
  }

  #fail(error: RetrydError): void {
    const unanswered = this.#pending.slice(this.#answered);
    clearTimeout(this.#silence);
    this.#socket?.destroy();
    this.#silence = undefined;
    this.#socket = undefined;
    this.#unsent = "";
    this.#pending = [];
    this.#answered = 0;
    for (const pending of unanswered) pending.reject(error);
  }
}

export class SocketTransport implements Transport {
  readonly peer = new Peer();
  readonly leasePollMs = 60_000;

  constructor(private readonly path: string | undefined) {}

  channel(silenceMs: number): Channel {
    return new SocketChannel(this.path, this.peer, silenceMs);
  }

  async *events(signal: AbortSignal): AsyncIterable<string> {
    try {
      const socket = addAbortSignal(signal, connect(this.path));
      socket.write(`${requestJson("events", "")}\n`);
      yield* socket as AsyncIterable<string>;
    } catch (error) {
      throw explain(error, false);
    }
  }
}
