import type { Address } from "../address.js";
import type { Transport } from "./channel.js";
import { SocketTransport } from "./socket.js";

export function transportFor(address: Address): Transport {
  if (!("url" in address)) return new SocketTransport(address.socket);
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- Loading HTTP and TLS slows each worker's start.
  const { HttpTransport } = require("./http.js") as typeof import("./http.js");
  return new HttpTransport(address);
}
