import http, { type ClientRequest, type IncomingMessage } from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

import type { HttpAddress } from "../address.js";
import { isBadContent, Unavailable, Refused, RetrydError } from "../errors.js";
import type { Reply } from "../protocol.js";
import { type Channel, closedError, Peer, type Pending, requestJson, settle, type Transport } from "./channel.js";

const MAX_BATCH = 1000;
/** Larger bodies have to wait their turn in the daemon, and many proxies refuse them. */
const MAX_BATCH_BYTES = 200 << 10;
/** A `show` counts as this many bytes of a batch, since its reply can have megabytes. */
const SHOW_BYTES = 4 << 10;
/** An idle connection is dropped this soon, so that a request seldom meets one that the server is closing. */
const IDLE_MS = 4000;
/** A stream of events has an empty line now and then, so this much silence means that it is broken. */
const EVENTS_SILENCE_MS = 120_000;
const TLS_FAULT = /CERT|SELF_SIGNED|^UNABLE_TO_|^INVALID_(CA|PURPOSE)|^ERR_(TLS|SSL)_|^EPROTO$/;

interface Queued {
  request: string;
  fields: string;
  pending: Pending;
}

interface Answer {
  reply: Reply;
  text?: string;
}

/** One keep-alive connection, with one exchange at a time. */
class Connection {
  readonly #address: HttpAddress;
  readonly #peer: Peer;
  readonly #agent: http.Agent;
  #current: ClientRequest | undefined;
  #wasConnected = false;

  constructor(address: HttpAddress, peer: Peer) {
    const options = { keepAlive: true, maxSockets: 1, timeout: IDLE_MS };
    this.#address = address;
    this.#peer = peer;
    this.#agent = address.url.startsWith("https:")
      ? new https.Agent({ ...options, ca: address.ca, rejectUnauthorized: true })
      : new http.Agent(options);
  }

  post(request: string, body: string, silenceMs: number, signal?: AbortSignal): Promise<IncomingMessage> {
    const { url, token } = this.#address;
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const options = { method: "POST", agent: this.#agent, headers, signal, timeout: silenceMs };
    this.#wasConnected = false;
    return new Promise((resolve, reject) => {
      const current = http.request(`${url}/v1/${request}`, options, resolve);
      this.#current = current;
      current.on("error", reject);
      current.on("timeout", () => current.destroy(new Error(`it was silent for ${silenceMs / 1000} s`)));
      current.on("socket", (socket) => {
        this.#wasConnected = !socket.connecting;
        if (socket.connecting) socket.once("connect", () => (this.#wasConnected = true));
      });
      current.end(body);
    });
  }

  /** Gives the reply if it is a success. An answer that is not retryd's may be a proxy's. */
  async read(request: string, response: IncomingMessage): Promise<Answer> {
    const body = await text(response);
    const reply = this.#peer.parse(body);
    if (reply?.ok) return { reply, text: body };
    const status = response.statusCode ?? 0;
    if (reply) {
      const isUnread = status === 408 || reply.error.limit === "connections";
      throw isUnread ? new Unavailable(reply.error.message, false) : new Refused(reply.error);
    }
    const message = `${this.#address.url} answered with status ${status}, and not as retryd does`;
    // A worker's `lease` cannot be made smaller, so a 413 for it is a fault of the proxy like any other.
    if (status === 413 && request !== "lease") throw new Refused({ code: "limit", limit: "size", message });
    if (status === 408 || status === 429) throw new Unavailable(message, false);
    throw status >= 500 ? new Unavailable(message, true) : this.#peer.foreignReply(message);
  }

  explain(cause: unknown): RetrydError {
    if (cause instanceof RetrydError) return cause;
    const { url } = this.#address;
    const { code = "", message } = cause as NodeJS.ErrnoException;
    if (TLS_FAULT.test(code)) {
      const fix = "if its certificate is private, set RETRYD_CA_FILE";
      return new RetrydError(`TLS to ${url} failed: ${message.trim()}; ${fix}`, { cause });
    }
    const what = this.#wasConnected ? `lost the daemon at ${url} before it answered` : `no daemon answers at ${url}`;
    const mayHaveTls = this.#wasConnected && !this.#peer.hasAnswered && url.startsWith("http:");
    const hint = mayHaveTls ? "; if it has TLS, use https://" : "";
    return new Unavailable(`${what}: ${message || code}${hint}`, this.#wasConnected, { cause });
  }

  close(): void {
    this.#current?.destroy(closedError());
    this.#agent.destroy();
  }
}

/** What is sent while an exchange is under way goes into the next batch. */
class HttpChannel implements Channel {
  #queue: Queued[] = [];
  #isBusy = false;
  #maxBatch = MAX_BATCH;

  constructor(
    private readonly connection: Connection,
    private readonly silenceMs: number,
  ) {}

  send(request: string, fields: string, pending: Pending): void {
    this.#queue.push({ request, fields, pending });
    this.#schedule();
  }

  endPoll(): void {
    // Closing the connection could lose a task that is on its way, so the poll runs to its end.
  }

  close(): void {
    for (const { pending } of this.#queue.splice(0)) pending.reject(closedError());
    this.connection.close();
  }

  #schedule(): void {
    if (this.#isBusy || this.#queue.length === 0) return;
    this.#isBusy = true;
    setImmediate(() => void this.#flush());
  }

  async #flush(): Promise<void> {
    const batch = this.#takeBatch();
    try {
      const answers = await this.#exchange(batch);
      for (const [index, { pending }] of batch.entries()) {
        const answer = answers[index];
        if (answer) settle(pending, answer.reply, answer.text);
        else pending.reject(new RetrydError("the daemon's answer to a batch is incomplete"));
      }
    } catch (cause) {
      const error = this.connection.explain(cause);
      if (batch.length > 1 && isBadContent(error)) {
        // The fault may lie with one request or only with their sum, so each is refused only when it goes alone.
        this.#maxBatch = Math.ceil(batch.length / 2);
        this.#queue.unshift(...batch);
      } else {
        for (const { pending } of batch) pending.reject(error);
      }
      // The rest must not overtake what will be sent again.
      if (error instanceof Unavailable) {
        const unsent = new Unavailable(error.message, false, { cause: error.cause });
        for (const { pending } of this.#queue.splice(0)) pending.reject(unsent);
      }
    }
    if (this.#queue.length === 0) this.#maxBatch = MAX_BATCH;
    this.#isBusy = false;
    this.#schedule();
  }

  #takeBatch(): Queued[] {
    let count = 0;
    let bytes = 0;
    for (const { request, fields } of this.#queue) {
      bytes += request === "show" ? SHOW_BYTES : Buffer.byteLength(fields);
      if (count === this.#maxBatch || (count > 0 && bytes > MAX_BATCH_BYTES)) break;
      count++;
    }
    return this.#queue.splice(0, count);
  }

  async #exchange(batch: Queued[]): Promise<Answer[]> {
    const call = async (request: string, fields: string): Promise<Answer> =>
      this.connection.read(request, await this.connection.post(request, `{${fields}}`, this.silenceMs));
    const [first] = batch;
    if (!first) return [];
    if (batch.length === 1) return [await call(first.request, first.fields)];
    const requests = batch.map(({ request, fields }) => requestJson(request, fields));
    const { reply } = await call("batch", `"requests":[${requests.join()}]`);
    return ((reply as { replies?: Reply[] }).replies ?? []).map((reply) => ({ reply }));
  }
}

export class HttpTransport implements Transport {
  readonly peer = new Peer();
  /** A worker that drains has to wait for its poll, so polls are short. */
  readonly leasePollMs = 2000;
  readonly #address: HttpAddress;

  constructor(address: HttpAddress) {
    this.#address = address;
  }

  channel(silenceMs: number): Channel {
    return new HttpChannel(new Connection(this.#address, this.peer), silenceMs);
  }

  async *events(signal: AbortSignal): AsyncIterable<string> {
    const connection = new Connection(this.#address, this.peer);
    try {
      const response = await connection.post("events", "{}", EVENTS_SILENCE_MS, signal);
      if (response.statusCode !== 200) await connection.read("events", response);
      yield* response.setEncoding("utf8") as AsyncIterable<string>;
    } catch (error) {
      throw connection.explain(error);
    } finally {
      connection.close();
    }
  }
}
