// The baseline: watch mailboxes with imapflow, read mail with mailparser and turndown, and store Postroom's
// `message` and `unread` events in JetStream. It answers `get_message` on a second connection, which it keeps.
//
// It is set up in its own favour: one TLS context, no logging, no unused conversion, explicit IDLE. It takes no
// lease, stores no cursor, follows no thread beyond its header, checks no policy and keeps hidden text.
//
// Each line of input is a JSON list of further mailboxes. It prints a line once they are watched.

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { createSecureContext } from "node:tls";
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { ImapFlow } from "imapflow";
import { simpleParser } from "mailparser";
import TurndownService from "turndown";

const LOGINS_AT_ONCE = 16;
const MAILBOXES_AT_ONCE = 32;
const PARSING = { skipHtmlToText: true, skipTextToHtml: true, skipTextLinks: true, skipImageLinks: true };

const settings = JSON.parse(process.env.BASELINE);
const secureContext = createSecureContext({ ca: readFileSync(settings.ca_file) });
const turndown = new TurndownService().remove(["head", "title", "style", "script"]);
const nats = await connect(settings.nats);
const stream = jetstream(nats, { timeout: 300_000 });

const waiting = [];
let places = MAILBOXES_AT_ONCE;

async function limited(work) {
  if (--places < 0) await new Promise((resolve) => waiting.push(resolve));
  try {
    await work();
  } finally {
    if (places++ < 0) waiting.shift()();
  }
}

const digest = (...parts) => createHash("sha256").update(parts.join("\n")).digest("hex").slice(0, 32);
const addresses = (field) => [field ?? []].flat().flatMap(({ value }) => value.map(({ address }) => address));

function store({ tenant, mailbox }, type, id, data) {
  const source = `postroom/${tenant}/${mailbox}`;
  const event = { specversion: "1.0", id, source, type, time: new Date(), tenant, mailbox, data };
  const options = type === "message" ? { msgID: id } : {};
  return stream.publish(`event.${tenant}.${mailbox}.${type}`, JSON.stringify(event), options);
}

async function read(uidvalidity, { uid, flags, source }) {
  const mail = await simpleParser(source, PARSING);
  return {
    folder: "INBOX",
    uid,
    uidvalidity,
    message_id: mail.messageId,
    thread_id: digest([mail.references ?? mail.messageId].flat()[0]),
    fingerprint: digest(mail.messageId, mail.date, mail.from?.text, mail.subject),
    date: mail.date,
    from: addresses(mail.from),
    to: addresses(mail.to),
    cc: addresses(mail.cc),
    reply_to: addresses(mail.replyTo),
    subject: mail.subject,
    headers: Object.fromEntries(mail.headerLines.map(({ key, line }) => [key, line.slice(key.length + 1).trim()])),
    flags: [...flags],
    markdown: mail.html ? turndown.turndown(mail.html) : (mail.text ?? ""),
    attachments: mail.attachments.map(({ filename, contentType, size }, index) => ({
      index,
      filename,
      content_type: contentType,
      size,
    })),
  };
}

async function open(account) {
  const client = new ImapFlow({
    host: settings.host,
    port: settings.port,
    secure: true,
    tls: { secureContext },
    auth: { user: account.login, pass: settings.password },
    logger: false,
    disableAutoIdle: true,
    disableAutoEnable: true,
    disableCompression: true,
  });
  await client.connect();
  const folder = await client.mailboxOpen("INBOX", { readOnly: true });
  return { client, uidvalidity: Number(folder.uidValidity), uidnext: folder.uidNext };
}

const accounts = new Map();

async function getMessage(_, request) {
  const account = accounts.get(request.subject.slice(settings.get_message.length + 1));
  if (!account) return; // Another process has it.
  const { client, uidvalidity } = await (account.reading ??= open(account));
  const row = await client.fetchOne(request.string(), { flags: true, source: true }, { uid: true });
  request.respond(JSON.stringify(await read(uidvalidity, row)));
}

async function watch(account) {
  accounts.set(`${account.tenant}.${account.mailbox}`, account);
  const { client, uidvalidity, uidnext } = await open(account);
  let [last, count, isBehind, isBusy] = [uidnext - 1, 0, false, false];

  async function announceNew() {
    isBehind = false;
    const rows = await client.fetchAll(`${last + 1}:*`, { flags: true, source: true }, { uid: true });
    const fresh = rows.filter(({ uid }) => uid > last); // `n:*` also names the last mail below n.
    if (!fresh.length) return;
    const announce = async (row) =>
      store(account, "message", digest(account.login, uidvalidity, row.uid), await read(uidvalidity, row));
    await Promise.all(fresh.map(announce));
    last = fresh.at(-1).uid;
    count += fresh.length;
    await store(account, "unread", digest(account.login, uidvalidity, last, count), { folder: "INBOX", count });
  }

  client.on("exists", async () => {
    isBehind = true;
    if (isBusy) return;
    isBusy = true;
    while (isBehind) await limited(announceNew);
    isBusy = false;
    client.idle();
  });
  client.idle();
}

nats.subscribe(`${settings.get_message}.>`, { callback: getMessage });

for await (const line of createInterface({ input: process.stdin })) {
  const further = JSON.parse(line).values();
  const logIn = async () => {
    for (const account of further) await watch(account);
  };
  await Promise.all(Array.from({ length: LOGINS_AT_ONCE }, logIn));
  globalThis.gc(); // The logins' garbage is not counted against it.
  console.log("watching");
}
process.exit();
