"""Make a tenant, connect its mailbox, and answer its first turn by webhook, over HTTP alone.

    pip install httpx standardwebhooks
    python webhook_tenant.py TENANT ADDRESS

It reads POSTROOM_HTTP_URL and POSTROOM_ADMIN_KEY. With EMAIL_URL and EMAIL_TOKEN it connects the mailbox itself, and
without them it prints the link for the mailbox's owner. Its webhook is on loopback, which only the local stack admits.
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
from standardwebhooks import Webhook, WebhookVerificationError

tenant, address = sys.argv[1:]
http = httpx.Client(base_url=os.environ["POSTROOM_HTTP_URL"], timeout=120)


def call(key: str, action: str, **request: object) -> dict:
    answer = http.post(f"/v1/{action}", json=request, headers={"Authorization": f"Bearer {key}"}).json()
    return answer["result"] if answer["ok"] else sys.exit(f"{action}: {answer['error']['message']}")


class Agent(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            event = signature.verify(self.rfile.read(int(self.headers["content-length"])), dict(self.headers))
        except WebhookVerificationError:
            self.send_error(401)
            return
        turn = event["data"]  # event["key"] sees and reaches only this turn's correspondent.
        sent = call(event["key"], "reply", thread_id=turn["thread_id"], body="Thank you. We are **on it**.")
        self.send_response(204)
        self.end_headers()
        print(f"answered {turn['correspondent']}: {sent['state']}")
        sys.exit()


server = HTTPServer(("127.0.0.1", 0), Agent)

# The operator makes the tenant and its admin, who does the rest.
operator = os.environ["POSTROOM_ADMIN_KEY"]
call(operator, "put_tenant", tenant=tenant, quota={"mailboxes": 5, "sends_per_day": 500})
call(operator, "put_agent", tenant=tenant, id="owner", settings={"admin": True})
owner = call(operator, "key_create", agent=f"{tenant}.owner")["key"]

call(owner, "put_mailbox", id="support", settings={"address": address, "reply_to_sender": True})
helper = {"mailboxes": {"support": ["read", "reply"]}, "feed": ["turn"], "confine": "correspondent", "settle": 1}
call(owner, "put_agent", id="helper", settings=helper | {"webhook": {"url": f"http://127.0.0.1:{server.server_port}/"}})
signature = Webhook(call(owner, "webhook_secret", agent="helper")["secret"])

link = call(owner, "connect_link", id="support")["url"]
if "EMAIL_URL" in os.environ:
    login = {"email_url": os.environ["EMAIL_URL"], "email_token": os.environ["EMAIL_TOKEN"]}
    if not (connected := http.post(link, json=login).json())["ok"]:
        sys.exit(connected["error"]["message"])
else:
    print(f"Open {link}")

print(f"Waiting for mail to {address}.", flush=True)
server.serve_forever()
