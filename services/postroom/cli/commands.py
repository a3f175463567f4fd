"""The table of commands, by who uses them. A command's module is imported only when it runs, or shows its own help.

A row is the words that one types, `module:function` in the audience's package (None for a group), and a summary.
"""

from typing import Literal, NamedTuple

Audience = Literal["agent", "operator", "deployment"]

# fmt: off
_AGENT = (
    ("mailboxes", "listing:mailboxes", "List the mailboxes, with scopes and who may receive mail."),
    ("folders", "listing:folders", "List a mailbox's folders."),
    ("threads", "threads:list_threads", "List threads, with who has the next move."),
    ("thread", "threads:transcript", "Read a thread as one text for a prompt."),
    ("list", "listing:list_mail", "List the unread mail to work on, or all mail."),
    ("search", "listing:search", "Find mail by sender, subject, text, date or flags."),
    ("wait", "reading:wait", "Wait for a certain mail, such as a sign-up mail, and print it."),
    ("fetch", "reading:fetch", "Read mail as Markdown, or save its source."),
    ("attachment", "reading:attachment", "Save a mail's attachments, or read one as Markdown."),
    ("reply", "writing:reply", "Answer a thread or a mail, which ticks it off."),
    ("hand-off", "threads:hand_off", "Give a thread to a person."),
    ("hand-back", "threads:hand_back", "Give a thread back to the agents, as an approver."),
    ("send", "writing:send", "Send a new mail, or a draft."),
    ("forward", "writing:forward", "Forward a mail."),
    ("draft", "writing:draft", "Save a mail or an answer in Drafts, and send nothing."),
    ("delete-draft", "writing:delete_draft", "Erase a draft of your own."),
    ("cancel", "outbox:cancel", "Withdraw your own mail while it is scheduled, queued or held."),
    ("seen", "filing:seen", "Mark mail as read, which ticks it off."),
    ("unseen", "filing:unseen", "Mark mail as unread."),
    ("flag", "filing:flag", "Add or remove flags."),
    ("move", "filing:move", "Move mail to another folder."),
    ("copy", "filing:copy", "Copy mail to another folder."),
    ("archive", "filing:archive", "Move mail to the Archive folder."),
    ("junk", "filing:junk", "Move mail to the Junk folder."),
    ("trash", "filing:trash", "Move mail to the Trash folder."),
    ("expunge", "filing:expunge", "Erase mail for good."),
    ("create", "filing:create", "Create a folder."),
    ("quota", "listing:quota", "Show the storage that a mailbox uses."),
    ("status", "status:status", "Show the state of mailboxes."),
    ("outbox", None, "Follow outgoing mail."),
    ("outbox list", "outbox:list_outbox", "List outgoing mail, newest first."),
    ("outbox show", "outbox:show_outgoing", "Show what became of one outgoing mail."),
    ("check", "check:check", "Exit with 0 if there is unread mail, and 1 if there is none."),
    ("watch", "watch:watch", "Run a script, call a webhook or print a line for each turn or new mail."),
    ("skill", "skill:skill", "Print a SKILL.md that teaches an agent these commands."),
    ("mcp", "mcp:mcp", "Serve the mailboxes to an MCP host, on standard input and output."),
    ("mailroom", None, "Sort mail by rules, so that only what needs attention stays."),
    ("mailroom run", "mailroom:run", "Sort mail as it arrives."),
    ("mailroom sweep", "mailroom:sweep", "Sort the mail that is already in the inbox."),
    ("mailroom undo", "mailroom:undo", "Put sorted mail back."),
    ("mailroom digest", "mailroom:digest", "Compile the archived mail into a briefing."),
    ("mailroom rules", "mailroom:rules", "Check a rules file, or print the shipped one."),
    ("render", "render:render", "Show mail files as an agent would get them, with no fleet."),
)
_OPERATOR = (
    ("outbox retry", "outbox:retry", "Send a failed or uncertain mail again."),
    ("outbox confirm", "outbox:confirm", "Record that an uncertain mail was delivered."),
    ("outbox cancel", "outbox:cancel", "Cancel a held, queued or uncertain mail."),
    ("apply", "fleet:apply", "Check a fleet file, show what changes, and store it."),
    ("fleet", "fleet:show_fleet", "Print the stored fleet as a fleet file."),
    ("tenant", None, "Make, show and remove a tenant, with no fleet file."),
    ("tenant put", "tenants:put_tenant", "Make a tenant, or change its quota."),
    ("tenant show", "tenants:show_tenant", "Print a tenant's settings and their revision."),
    ("tenant usage", "tenants:usage", "Show what a tenant uses, beside its quota."),
    ("tenant remove", "tenants:remove_tenant", "Remove a tenant, and revoke its keys."),
    ("agent", None, "Add, change and remove one agent."),
    ("agent put", "tenants:put_agent", "Add an agent, or replace its settings."),
    ("agent remove", "tenants:remove_agent", "Remove an agent, and revoke its keys."),
    ("key", None, "Make, list and revoke API keys."),
    ("key create", "keys:create", "Make a key for an agent or an operator."),
    ("key list", "keys:list_keys", "List keys, with their last use."),
    ("key revoke", "keys:revoke", "Revoke a key, or all of an agent's."),
    ("key generate", "keys:generate", "Make a key and its hash for the fleet file, with no fleet."),
    ("mailbox", None, "Add, change and remove one mailbox, or retry its login."),
    ("mailbox add", "onboarding:add", "Connect a mail account, and make an agent for it."),
    ("mailbox put", "tenants:put_mailbox", "Add a mailbox's settings, or replace them."),
    ("mailbox link", "tenants:connect_link", "Make a link at which a mailbox's owner connects it."),
    ("mailbox remove", "tenants:remove_mailbox", "Remove a mailbox, and every grant on it."),
    ("mailbox retry", "health:retry", "Try a parked login again now."),
    ("approvals", None, "Decide on held mail."),
    ("approvals list", "approvals:list_held", "List the mail that waits for approval."),
    ("approvals show", "approvals:show_held", "Show exactly what would go out, and to whom."),
    ("approvals approve", "approvals:approve", "Let a held mail go out."),
    ("approvals reject", "approvals:reject", "Refuse a held mail for good."),
    ("pause", "sending:pause", "Stop all sending of a tenant or mailbox."),
    ("resume", "sending:resume", "Let a paused tenant or mailbox send again."),
    ("policy", None, "Ask policy a question."),
    ("policy check", "sending:check_policy", "Say what would happen to a mail, and by which rule."),
    ("audit", "audit:audit", "Read, follow or export the audit trail."),
    ("feed", None, "Look after the agents' durable feeds."),
    ("feed list", "feeds:list_feeds", "Show each feed's backlog, and what was set aside."),
    ("feed replay", "feeds:replay", "Put set-aside events back in their feed."),
    ("feed backfill", "feeds:backfill", "Announce the unread mail again to one agent."),
    ("webhook", None, "Look after the webhooks that the fleet runs."),
    ("webhook secret", "webhooks:secret", "Print or rotate the secret that signs an agent's webhook."),
    ("lease", None, "List and revoke Vault leases."),
    ("lease list", "leases:list_leases", "List the live leases."),
    ("lease revoke", "leases:revoke", "Revoke the leases of a tenant or mailbox, or one lease."),
    ("doctor", "health:doctor", "Test NATS, Vault and a mailbox's logins, and name the fix."),
    ("purge", "fleet:purge", "Erase all that is stored of a removed tenant or mailbox."),
    ("import", None, "Bring in another tool's configuration."),
    ("import post", "import_post:import_post", "Make a fleet file and secrets from Post's JSON."),
    ("secret", None, "Store the secrets by which mailboxes log in."),
    ("secret set", "secret:store", "Test and store a password, or many from a CSV file."),
    ("secret oauth", "oauth:oauth", "Get and store an OAuth2 grant."),
)
_DEPLOYMENT = (
    ("serve", "serve:serve", "Run one service of the fleet."),
    ("dev", "dev:dev", "Run a whole fleet on this machine, with no Docker."),
    ("dev-mail", "dev:dev_mail", "Run only the local stack's mail server."),
    ("dev-deliver", "dev:dev_deliver", "Deliver .eml files to a mailbox of the local stack."),
    ("selftest", "selftest:selftest", "Make a round trip through a deployment."),
    ("backup", "backup:backup", "Copy all that the fleet keeps in JetStream, while it runs."),
    ("restore", "backup:restore", "Put a backup into NATS."),
    ("nats-config", "nats_config:nats_config", "Print the configuration that NATS needs."),
    ("setup", None, "The jobs that Compose and the Helm chart run."),
    ("setup credentials", "setup:credentials", "Generate the fleet's credentials into a folder."),
    ("setup secret", "setup:secret", "Generate them into a Kubernetes Secret."),
    ("setup grow", "setup:grow", "Grow the volumes of the chart's NATS."),
    ("setup volumes", "setup:volumes", "Generate them into Compose's volumes."),
    ("setup unseal", "setup:unseal", "Keep Compose's Vault unsealed."),
    ("setup vault", "setup:vault", "Provision Compose's Vault."),
    ("setup demo", "setup:demo", "Add the demo's tenants to a fleet."),
    ("setup wait", "selftest:wait", "Wait until an operator can log in."),
    ("vault", None, "Set up Vault."),
    ("vault init", "vault:init", "Create the mount, policies and roles, or print them."),
)
# fmt: on


class Command(NamedTuple):
    audience: Audience
    """With an agent's key, the help leaves the others' commands out."""
    words: str
    target: str | None
    summary: str


COMMANDS = (
    *(Command("agent", *row) for row in _AGENT),
    *(Command("operator", *row) for row in _OPERATOR),
    *(Command("deployment", *row) for row in _DEPLOYMENT),
)


def children(group: str) -> dict[str, Command]:
    """The commands directly under `group`, by their last word. The root is the empty string."""
    split = ((command.words.rpartition(" "), command) for command in COMMANDS)
    return {name: command for (parent, _, name), command in split if parent == group}
