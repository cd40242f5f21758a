// Bedrock streams binary frames, each with a JSON payload, where other providers stream lines.

const PRELUDE = 12; // the frame's length, that of its headers, and a checksum
const CHECKSUM = 4;

export class BedrockFrames {
  #unread = Buffer.alloc(0);

  /** The frames that `chunk` completes, as the server-sent events that would say the same. */
  decode(chunk: Uint8Array): string {
    let events = "";
    this.#unread = Buffer.concat([this.#unread, chunk]);
    while (this.#unread.length >= PRELUDE) {
      const length = Math.max(this.#unread.readUInt32BE(0), PRELUDE + CHECKSUM);
      if (this.#unread.length < length) break;
      const payloadAt = PRELUDE + this.#unread.readUInt32BE(4);
      const headers = this.#unread.toString("latin1", PRELUDE, payloadAt);
      const payload = this.#unread.toString("utf8", payloadAt, length - CHECKSUM);
      const exception = /\w+Exception/.exec(headers)?.[0];
      events += exception ? `error: ${exception} ${payload}\n` : `data: ${payload}\n`;
      this.#unread = this.#unread.subarray(length);
    }
    return events;
  }
}
