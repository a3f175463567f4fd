"""Each check that confinement rests on, as an edit of the source that takes it out.

Where a second check stands behind the first, one entry takes out both.
"""

_FILTER, _SHOWN, _INTAKE = "worker/visibility.py", "worker/confinement.py", "contract/intake.py"
_OUTBOX = "policy/outbox/actions.py"

CHECKS = {
    "closed_actions": [
        ("policy/ingress/dispatcher.py", "call.turn and not call.action.for_turns", "False"),
        ("worker/actions/dispatch.py", "confinement and not _ROWS[call.action].for_turns", "False"),
    ],
    "one_mailbox": [("policy/grants.py", "agent.mailboxes.keys() & {turn.ref.mailbox}", "agent.mailboxes.keys()")],
    "allowlist_hidden": [("policy/mailboxes.py", '{"send_to": ()}', "{}")],
    "worker_is_told": [
        ("policy/workers.py", "on.turn.ref.thread_id) if on.turn else", "on.turn.ref.thread_id) if 0 else")
    ],
    "visibility_filter": [(_FILTER, "if correspondent is not None and (", "if False and (")],
    "to_counts_only_in_sent": [(_INTAKE, "[*mail.to, *mail.cc] if is_in_sent else []", "[*mail.to, *mail.cc]")],
    "cc_does_not_count": [
        (
            _INTAKE,
            'else [mail.correspondent or ""]\n    return (person',
            'else [mail.correspondent or "", *mail.cc]\n    return (person',
        )
    ],
    "tags_count": [
        (_INTAKE, "person in map(comparable, people)", "person in [comparable(p.replace('+tag', '')) for p in people]")
    ],
    "drafts_hidden": [
        (_FILTER, 'role == "drafts" or not concerns', "not concerns"),
        (_SHOWN, 'if roles.get(name) != "drafts")', ")"),
    ],
    "bcc_header": [(_SHOWN, "if not _PRIVATE_NAME.fullmatch(name)}", "}")],
    "bcc_in_source": [(_SHOWN, '_PRIVATE_FIELD.sub(b"", header)', "header")],
    "bcc_in_size": [(_SHOWN, 'None if role == "sent" else message.size', "message.size")],
    "keywords": [(_SHOWN, "[flag for flag in message.flags if flag.lower() in _SYSTEM_FLAGS]", "message.flags")],
    "search_by_keyword": [(_SHOWN, "if has_keywords or ", "if ")],
    "search_by_bcc": [(_SHOWN, " or any(map(_PRIVATE_NAME.fullmatch, query.headers))", "")],
    "search_text": [(_SHOWN, "return replace(query, text=None, visible_text=query.text)", "return query")],
    "folder_names": [(_SHOWN, "name if name in known else opaque_name(key, name)", "name")],
    "folder_count": [("worker/actions/status.py", "context.confinement and is_opaque(name)", "False")],
    "thread_index": [
        ("worker/threads/members.py", "else correspondent_index(context))", "else current_index(context))")
    ],
    "hand_off_of_others": [("worker/threads/members.py", "if hand_off and context.confinement and", "if False and")],
    "scheduled_mail_in_others_threads": [
        ("policy/outbox/clearance.py", "if record.turn_thread is None or", "if True or")
    ],
    "turn_mail": [("policy/turns/choice.py", "if not agent.confine:", "if True:")],
    "turn_subject": [("policy/turns/offers.py", "subject if agent.confine else thread.subject", "thread.subject")],
    "mail_to_others_held": [
        ("policy/outbox/verdict.py", "if mail.confined_to and (others :=", "if False and (others :=")
    ],
    "idempotency_keys": [("policy/outbox/acceptance.py", ", *filter(None, [grant.turn_owner]))", ")")],
    "uploads": [
        ("policy/outbox/uploads.py", "if grant.turn else grant.caller.agent", "if False else grant.caller.agent")
    ],
    "draft_owner": [("policy/outbox/drafts.py", "digest(grant.caller, grant.turn_owner)", "digest(grant.caller)")],
    "outbox_listing": [(_OUTBOX, "and owner in (None, each.turn_owner)", "")],
    "outbox_record": [(_OUTBOX, "if _turn_owner(call) not in (None, record.turn_owner):", "if False:")],
    "waiting_mail_in_threads": [(_OUTBOX, "if grant.turn_owner in (None, each.turn_owner)", "")],
}
