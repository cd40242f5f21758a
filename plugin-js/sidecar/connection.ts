// Keeps a sidecar within reach for as long as one is needed, and reports an outage when none has
// answered for too long. It knows nothing of work, which its owner, the link, keeps.

import { home, Launcher, PATIENCE_MS, readEndpoint } from "./launcher.ts";
import { BUILDING } from "./package.js";
import { type Notification, Rpc } from "./rpc.ts";

const STARTING = "waiting for the sidecar to start";
const HANDSHAKE_MS = 3000;
const NOTICE_AFTER_MS = 2000;
const SHORTEST_PAUSE_MS = 50;
// Hundreds of clients that dialled more often would take the CPU from the sidecar that is starting.
// This is still well within the recovery pause, in which they must come back.
const LONGEST_PAUSE_MS = 500;
// In an outage, dialling goes on for this long after the last work has ended. So the next step of
// a turn need not wait to learn whether there is a sidecar.
const LINGER_MS = 6 * PATIENCE_MS;

export interface Owner {
  needed(): boolean;
  command(): unknown;
  /** Whether its work runs in an outage. */
  mayGoWithout(): boolean;
  heartbeatMs(): number;
  /** Prepare a new connection. It counts as up once this resolves. */
  attach(rpc: Rpc): Promise<void>;
  up(rpc: Rpc): void;
  down(): void;
  heartbeat(rpc: Rpc): Promise<unknown>;
  hear(notification: Notification): void;
  /** Called again and again for as long as a slow start or a build lasts. */
  starting(notice: string): void;
  /** Called again and again for as long as the outage lasts. */
  unavailable(why: string): void;
  outageChanged(): void;
}

export class Connection {
  rpc: Rpc | undefined;
  /** When the latest heartbeat that was answered had been sent, by `performance.now()`. */
  confirmedAt = 0;
  readonly #owner: Owner;
  #dialling = false;
  #beating = false;
  #wasUp = false;
  /** Whether an outage has been reported since a sidecar last answered. */
  #hadOutage = false;
  #sawBuild = false;
  #starting = false;
  #cause = "it did not start";
  #lastToken: string | undefined;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #neededAt = 0;
  // This grows by one period at each tick and is not read from a clock, so that time in which
  // this process was frozen or the machine slept is not counted.
  #silentMs = 0;

  constructor(owner: Owner) {
    this.#owner = owner;
  }

  /** Call when the owner may have come to need a sidecar. */
  demand(): void {
    this.#neededAt = performance.now();
    this.#schedule();
    if (!this.rpc && !this.#dialling) void this.#dial();
    this.#report();
  }

  /** Call when `heartbeatMs` has changed. */
  reschedule(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#schedule();
  }

  get hadOutage(): boolean {
    return this.#hadOutage;
  }

  #noteOutage(had: boolean): void {
    if (had === this.#hadOutage) return;
    this.#hadOutage = had;
    this.#owner.outageChanged();
  }

  get #launcher(): Launcher {
    return Launcher.of(this.#owner.command());
  }

  #wanted(): boolean {
    if (this.#owner.needed()) this.#neededAt = performance.now();
    const lingers = this.#silentMs >= PATIENCE_MS && performance.now() - this.#neededAt < LINGER_MS;
    return lingers || this.#owner.needed();
  }

  async #dial(): Promise<void> {
    this.#dialling = true;
    this.#launcher.forget();
    let pause = SHORTEST_PAUSE_MS / 2;
    while (!this.rpc && this.#wanted()) {
      // Look before dialling: a start that has just finished has then written its address.
      this.#starting = this.#launcher.isStarting();
      try {
        await this.#connect();
      } catch (error) {
        const missing = (error as NodeJS.ErrnoException).code === "ENOENT";
        this.#cause = missing ? "it did not start" : (error as Error).message;
        this.#launcher.launch();
        // Patience is for a sidecar that may come back. None is coming if there is no Python, or
        // if starts still fail after an outage. Work that may go without needs less proof.
        const { build, complaint } = this.#launcher;
        const doubt = this.#owner.mayGoWithout() ? (build?.doubt ?? complaint) : build?.fault;
        if ((doubt && !this.#wasUp) || (complaint && this.#hadOutage)) {
          this.#silentMs = Math.max(this.#silentMs, PATIENCE_MS);
        }
        this.#report();
        pause = this.#launcher.isStarter
          ? SHORTEST_PAUSE_MS
          : Math.min(2 * pause, LONGEST_PAUSE_MS);
        await new Promise((wake) => setTimeout(wake, pause).unref());
      }
    }
    this.#dialling = false;
    this.#starting = this.#launcher.isStarting();
  }

  async #connect(): Promise<void> {
    const { url, token } = readEndpoint();
    // A new sidecar has its own time to answer.
    if (token !== this.#lastToken) this.#silentMs = 0;
    this.#lastToken = token;
    const rpc = new Rpc(url, token, (notification) => this.#owner.hear(notification));
    const timeout = setTimeout(() => rpc.close(`${url} does not answer`), HANDSHAKE_MS);
    try {
      await rpc.opened;
      await this.#owner.attach(rpc);
    } catch (error) {
      rpc.close("not usable");
      throw error;
    } finally {
      clearTimeout(timeout);
    }
    this.rpc = rpc;
    this.#wasUp = true;
    this.#hadOutage = false;
    this.#silentMs = 0;
    this.#cause = "it does not answer";
    this.#owner.up(rpc);
    void rpc.closed.then(() => {
      this.rpc = undefined;
      this.#owner.down();
      if (this.#wanted()) this.demand();
    });
  }

  #schedule(): void {
    const period = this.#owner.heartbeatMs();
    this.#timer ??= setTimeout(() => this.#tick(period), period);
  }

  #tick(period: number): void {
    this.#timer = undefined;
    if (!this.#wanted()) {
      this.#silentMs = 0;
      return;
    }
    this.#silentMs += period;
    // The connection to a silent sidecar stays open: on waking, it would end its leases otherwise.
    if (this.rpc && !this.#beating) void this.#beat(this.rpc);
    this.#report();
    this.#schedule();
    if (!this.#owner.needed()) (this.#timer as NodeJS.Timeout | undefined)?.unref();
  }

  async #beat(rpc: Rpc): Promise<void> {
    const sentAt = performance.now();
    this.#beating = true;
    try {
      await this.#owner.heartbeat(rpc);
      this.confirmedAt = sentAt;
      this.#noteOutage(false);
      this.#silentMs = 0;
    } catch {
      // The connection closed, which `#connect` has already arranged to handle.
    } finally {
      this.#beating = false;
    }
  }

  #report(): void {
    const { complaint } = this.#launcher;
    const build = this.rpc ? undefined : this.#launcher.build;
    // The sidecar that follows a build has its own time to start.
    if (this.#sawBuild && build && !build.running && !build.fault) this.#silentMs = 0;
    this.#sawBuild = build?.running ?? false;

    if (build?.running && !(build.doubt && this.#owner.mayGoWithout())) {
      if (this.#silentMs >= NOTICE_AFTER_MS) this.#owner.starting(BUILDING);
    } else if (this.#starting && !this.rpc && complaint === undefined) {
      // Only the first start is waited for, or starts that keep failing would pass for a long one.
      if (this.#silentMs >= NOTICE_AFTER_MS) this.#owner.starting(STARTING);
    } else if (this.#silentMs >= PATIENCE_MS) {
      const stuck = `${this.#cause}. Run \`opencode-permits stop\`; its log is in ${home()}`;
      const why =
        !this.rpc && complaint ? `: ${complaint}` : ` for ${PATIENCE_MS / 1000} s: ${stuck}`;
      this.#noteOutage(true);
      this.#owner.unavailable(build?.doubt ?? `no sidecar${why}`);
    }
  }
}
