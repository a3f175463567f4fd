apiVersion: v2
name: postroom
description: Ordinary IMAP/SMTP mailboxes for AI agents, behind a policy that no mail can talk its way past.
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [mail, imap, smtp, agents]
