// The output of one attempt, fetched a piece at a time.

import { read } from "./api.js";
import { h } from "./dom.js";
import { bytes, number } from "./format.js";
import { button } from "./parts.js";

// How much of a stream is fetched before someone has to ask for more.
const PORTION = 256 << 10;
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;

class Stream {
  text = "";
  offset = 0;
  fetched = 0;
  allowed = PORTION;
  decoder = new TextDecoder();

  constructor(fields, label) {
    Object.assign(this, { fields, label });
  }

  /** Callers share one fetch, since two would both add the same piece. */
  load() {
    return (this.loading ??= this.fetch().finally(() => (this.loading = null)));
  }

  async fetch() {
    while (!this.isWhole && this.fetched < this.allowed) {
      const piece = await read("logs", { ...this.fields, offset: this.offset });
      const data = bytes(piece.data);
      if (piece.cut) this.text += `\n[retryd: ${number(piece.cut)} bytes cut]\n`;
      this.text += this.decoder.decode(data, { stream: true });
      this.fetched += data.length;
      Object.assign(this, { offset: piece.offset, isGone: piece.gone, isWhole: !data.length && !piece.running });
      if (!data.length) break;
    }
    this.isLoaded = true;
  }

  view() {
    const more = () => {
      this.allowed = this.fetched + 4 * PORTION;
      dispatchEvent(new Event("changed"));
    };
    return this.text !== "" && h(
      "div.stream",
      { "data-key": this.label },
      h("h4", this.label),
      h("pre", { tabindex: 0 }, this.text.replace(COLOURS, "").replace(/\r\n?/g, "\n")),
      this.fetched >= this.allowed && button("Load more", more),
    );
  }
}

export class Output {
  constructor(job, attempt) {
    const labels = job.kind === "http" ? { stdout: "reply" } : { stdout: "stdout", stderr: "stderr" };
    this.streams = Object.entries(labels).map(([stream, label]) => new Stream({ id: job.id, attempt, stream }, label));
  }

  load() {
    return Promise.all(this.streams.map((stream) => stream.load()));
  }

  view() {
    if (this.streams.some((stream) => stream.text)) return this.streams.map((stream) => stream.view());
    if (this.streams.some((stream) => !stream.isLoaded)) return h("p.dim", "Loading…");
    if (this.streams.some((stream) => stream.isGone)) return h("p.dim", "Its output is no longer kept.");
    return h("p.dim", this.streams.every((stream) => stream.isWhole) ? "It left no output." : "No output so far.");
  }
}
