// An agent that answers every turn or mail, with nothing but the stock NATS client and an API key.
//
//   npm ci && POSTROOM_URL=nats://… POSTROOM_API_KEY=pr_acme.helper.… npm start

import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@nats-io/transport-node";

async function logIn(key) {
  const caller = key.slice("pr_".length, key.lastIndexOf("."));
  const servers = process.env.POSTROOM_URL.split(",");
  const nats = await connect({ servers, token: key, inboxPrefix: `_INBOX.${caller}`, maxReconnectAttempts: -1 });
  async function call(action, request) {
    const answer = await nats.request(`postroom.api.${caller}.${action}`, JSON.stringify(request), { timeout: 60_000 });
    const { ok, result, error } = answer.json();
    if (!ok) throw Object.assign(new Error(error.message), error);
    return result;
  }
  return { nats, call };
}

async function answer({ call }, { id, type, mailbox, data: { thread_id, latest, folder, uid, uidvalidity } }) {
  const [name, place] =
    type === "turn" ? ["thread", { thread_id, if_latest: latest }] : [`mail ${uid}`, { folder, uid, uidvalidity }];
  // An event may come twice. With its id as the idempotency key, the reply still goes out once.
  const reply = { mailbox, ...place, body: "Thank you. We are **on it**.", idempotency_key: id };
  try {
    console.log(`${name}: the reply is ${(await call("reply", reply)).state}`);
  } catch (error) {
    if (error.retryable !== false) throw error;
    console.log(`${name}: refused (${error.code})`);
  }
}

const agent = await logIn(process.env.POSTROOM_API_KEY);
while (!agent.nats.isClosed()) {
  try {
    // What is not acknowledged comes again, so a crash here loses nothing.
    for (const { event, receipt, key } of (await agent.call("next", { max: 1, wait: 30, claim: 60 })).events) {
      if (event.type === "message" || (event.type === "turn" && event.data.reason === "mail")) {
        const turn = key && (await logIn(key)); // A confined agent gets a key for each turn.
        await answer(turn || agent, event).finally(() => turn?.nats.close());
      }
      await agent.call("ack", { receipts: [receipt] });
    }
  } catch (error) {
    console.error(`trying again: ${error.message}`);
    await sleep(1000);
  }
}
process.exitCode = 1; // The key has stopped working.
