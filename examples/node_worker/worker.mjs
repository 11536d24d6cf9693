// A Fanout worker for Node 20 or later, which follows docs/worker-protocol.md.
//
//   FANOUT_API_KEY=key_… node worker.mjs http://127.0.0.1:8000

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as pause } from "node:timers/promises";

import { capabilities } from "./capabilities.mjs";

const SLOTS = 20;
const DRAIN_MS = 30_000;
const url = process.argv[2];
const workerId = randomUUID();
const own = `/v1/workers/${workerId}`;
const running = new Map(); // each attempt's AbortController, until its code has ended
let drainBy = null;

class Refusal extends Error {
  constructor({ status, code, detail }) {
    super(`${code}: ${detail}`);
    Object.assign(this, { status, code });
  }
}

/** Thrown to end an attempt whose run has to wait. */
class Parked {
  constructor(awaited) {
    this.awaited = awaited;
  }
}

/** Gives the reply, or null if the message may not have arrived. */
async function sendOnce(method, path, body, patienceMs = 60_000) {
  const headers = { Authorization: `Bearer ${process.env.FANOUT_API_KEY}` };
  const options = { method, headers, body: JSON.stringify(body) };
  let response, reply;
  try {
    response = await fetch(url + path, { ...options, signal: AbortSignal.timeout(patienceMs) });
    reply = await response.json();
  } catch (error) {
    console.error(`No answer from ${url}: ${error.message}`);
  }
  if (reply === undefined || [429, 502, 503, 504].includes(response.status)) {
    await pause(1000 * (response?.headers.get("Retry-After") ?? 0.2));
    return null;
  }
  if ([401, 403].includes(response.status) || reply.code === "unknown_worker") {
    console.error(reply.detail);
    process.exit(1);
  }
  if (!response.ok) throw new Refusal(reply);
  return reply;
}

async function send(method, path, body) {
  for (;;) {
    const reply = await sendOnce(method, path, body);
    if (reply) return reply;
  }
}

const unless = (code) => (error) => {
  if (error.code !== code) throw error;
};

async function settle(attemptId, outcome) {
  const outcomes = [{ attemptId, ...outcome }];
  await send("POST", `${own}/settle`, { outcomes }).catch(unless("attempt_revoked"));
}

function contextOf({ attemptId, attempt, runId }, signal) {
  let waits = 0;
  let printed = 0;
  let logged = Promise.resolve();

  async function journal(kind, fields) {
    const entries = [{ attemptId, kind, ...fields }];
    return (await send("POST", `${own}/journal`, { entries })).answers[0];
  }

  async function wait(kind, fields) {
    const answer = await journal(kind, { place: String(++waits), ...fields });
    if (!answer.ended) throw new Parked({ waitIds: [answer.waitId] });
    return answer.value;
  }

  return {
    runId,
    attempt,
    signal, // aborted once the attempt is cancelled, timed out or reclaimed
    progress: (summary) => journal("progress", { summary }),
    usage: (spent) => journal("spend", { reportId: randomUUID(), ...spent }).catch(unless("repeated")),
    sleep: (seconds) => wait("sleep", { seconds }),
    receive: (name, seconds) => wait("receive", { name, seconds }), // undefined at the timeout

    log(line) {
      const chunks = [{ start: printed, lines: [{ at: Date.now() / 1000, text: `${line}\n` }] }];
      printed += Buffer.byteLength(`${line}\n`);
      logged = logged.then(() => journal("log", { chunks }).catch(unless("repeated")));
      return logged;
    },

    async step(name, work) {
      const load = async () => (await journal("load", { name })).steps[0];
      const stored = attempt > 1 && (await load());
      if (stored) return stored.value;
      const value = JSON.parse(JSON.stringify((await work()) ?? null));
      const isNew = await journal("step", { name, value }).catch(unless("repeated"));
      return isNew ? value : (await load()).value;
    },

    /** Runs a capability on each input, and gives the first page of their aggregate. */
    async map(capabilityName, inputs, key = "default") {
      const tasks = inputs.map((input) => ({ capabilityName, input }));
      const { fanoutId } = await journal("dispatch", { key, request: { tasks } });
      if (!(await journal("join", { fanoutId })).finished) throw new Parked({ fanoutId });
      return send("GET", `/v1/fanouts/${fanoutId}/aggregate`);
    },
  };
}

async function run(claimed) {
  const { attemptId, capabilityName, input } = claimed;
  const { work, timeout = 600 } = capabilities[capabilityName];
  const control = new AbortController();
  running.set(attemptId, control);
  let timingOut;
  const timer = setTimeout(() => {
    control.abort();
    timingOut = settle(attemptId, { kind: "lost", error: `it timed out after ${timeout} s` });
  }, 1000 * timeout);

  let outcome;
  try {
    const output = await work(input, contextOf(claimed, control.signal));
    outcome = { kind: "completed", output: output ?? null };
  } catch (thrown) {
    outcome =
      thrown instanceof Parked
        ? { kind: "parked", ...thrown.awaited }
        : { kind: "raised", error: String(thrown), traceback: thrown?.stack };
  }
  clearTimeout(timer);
  await timingOut;
  if (!control.signal.aborted) {
    const refused = (error) => settle(attemptId, { kind: "invalid", error: String(error) });
    await settle(attemptId, outcome).catch(refused);
  }
  running.delete(attemptId);
}

async function keepInStep() {
  const known = new Map(running);
  const { attempts } = await send("GET", own);
  const held = new Set(attempts.filter((each) => !each.stopping).map((each) => each.attemptId));
  for (const [attemptId, control] of known) {
    if (!held.has(attemptId)) control.abort();
  }
  for (const { attemptId, stopping } of attempts) {
    if (known.has(attemptId)) continue;
    const unheard = { kind: "unstarted", error: "the reply to its claim was lost" };
    await settle(attemptId, stopping ? { kind: "stopped" } : unheard);
  }
}

async function claimUntilDrained() {
  let checkAt = 0;
  for (let number = 1; !drainBy || (running.size && Date.now() < drainBy); number++) {
    if (Date.now() >= checkAt) {
      await keepInStep();
      checkAt = Date.now() + 500;
    }
    const slots = drainBy ? 0 : SLOTS - running.size;
    if (!slots) {
      await pause(10);
      continue;
    }
    const reply = await sendOnce("POST", `${own}/claim`, { number, slots, waitSeconds: 0.5 });
    reply?.attempts.forEach(run);
  }
}

const registration = {
  workerId,
  name: `${hostname()}:${process.pid}`,
  slots: SLOTS,
  capabilities: Object.entries(capabilities).map(([name, { work, ...rest }]) => ({ name, ...rest })),
};
await send("POST", "/v1/workers", registration).catch(unless("repeated"));
const beat = { workerIds: [workerId] };
const everyMs = 200 * (await send("POST", "/v1/workers/heartbeat", beat)).leaseSeconds;
const beating = setInterval(() => sendOnce("POST", "/v1/workers/heartbeat", beat), everyMs);
for (const name of ["SIGTERM", "SIGINT"]) {
  process.on(name, () => (drainBy = Date.now() + (drainBy ? 0 : DRAIN_MS)));
}
console.log(`Worker ${process.pid} is ready`);

await claimUntilDrained();
await keepInStep();
for (const [attemptId, control] of running) {
  control.abort();
  await settle(attemptId, { kind: "drained", error: "its worker was stopped" });
}
clearInterval(beating);
await send("DELETE", own);
process.exit(0);
