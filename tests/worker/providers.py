"""Scripts that make the proxy answer as Gmail, Exchange and Yahoo are reported to."""

import re
from collections import defaultdict

from postroom.worker.imap.syntax import uid_set, uids_in

MOST = 10_000


class Provider:
    capabilities = b""

    def __init__(self, proxy):
        proxy.on_command, proxy.on_response = self._on_command, self._on_response

    def command(self, link, line):
        return line

    def response(self, link, data):
        return data

    def answer(self, link, line, text):
        link.say(b"%b %b\r\n" % (line.split()[0], text))
        return b""

    def _on_command(self, link, line):
        if selected := re.search(rb' SELECT "(.*)"', line):
            link.folder = selected[1].decode()
        return self.command(link, line)

    def _on_response(self, link, data):
        return self.response(link, re.sub(rb"(?<=CAPABILITY IMAP4rev1)", self.capabilities, data))


class Gmail(Provider):
    """Archive stands for All Mail. `labels` and `threads` are by (folder, UID), and a test may set them."""

    capabilities = b" X-GM-EXT-1"

    def __init__(self, proxy):
        super().__init__(proxy)
        self.labels, self.threads = defaultdict(list), {}

    def command(self, link, line):
        if stored := re.search(rb"UID STORE (\S+) ([+-])X-GM-LABELS \((.*)\)", line):
            named = re.findall(r'"(?:[^"\\]|\\.)*"', stored[3].decode())
            for uid in uids_in(stored[1].decode(), MOST):
                others = [label for label in self.labels[link.folder, uid] if label not in named]
                self.labels[link.folder, uid] = others + named * (stored[2] == b"+")
            return self.answer(link, line, b"OK Success")
        if (erased := re.search(rb"UID EXPUNGE (\S+)", line)) and link.folder not in ("Trash", "Junk", "Drafts"):
            return line.replace(erased[0], b"UID MOVE %b Archive" % erased[1])
        if sought := re.search(rb'X-GM-LABELS ("[^"]*")', line):
            places = [place for place, labels in self.labels.items() if sought[1].decode() in labels]
            uids = [uid for folder, uid in places if folder == link.folder]
            return line.replace(sought[0], b"UID " + uid_set(uids or [MOST]))
        return line.replace(b" X-GM-LABELS X-GM-THRID", b"")

    def response(self, link, data):
        if row := re.match(rb"(\* \d+ FETCH \()(UID (\d+) .*RFC822\.SIZE)", data):
            place = link.folder, int(row[3])
            items = f"X-GM-LABELS ({' '.join(self.labels[place])}) "
            items += f"X-GM-THRID {self.threads[place]} " if place in self.threads else ""
            return row[1] + items.encode() + data[row.end(1) :]
        return data.replace(rb"\Archive)", rb"\All)") if data.startswith(b"* LIST") else data


class Exchange(Provider):
    """It keeps no keywords, and searches only in ASCII."""

    FLAGS = rb"(\Seen \Answered \Flagged \Deleted \Draft $MDNSent)"

    def command(self, link, line):
        if b"SEARCH CHARSET" in line:
            return self.answer(link, line, b"NO [BADCHARSET (US-ASCII)] The specified charset is not supported.")
        if re.search(rb"STORE .*[( ][a-z]|KEYWORD", line):
            return self.answer(link, line, b"BAD Command Argument Error. 11")
        return line if line.isascii() else re.sub(rb"[\x80-\xff]", b"?", line)

    def response(self, link, data):
        return re.sub(rb"^(\* (?:OK \[PERMANENT)?FLAGS )\(.*?\)", lambda found: found[1] + self.FLAGS, data)


class Yahoo(Provider):
    """It handles only the `LIMIT` highest UIDs of a search or fetch, and says OK (RFC 9738)."""

    LIMIT = 5
    capabilities = b" MESSAGELIMIT=%d" % LIMIT

    def command(self, link, line):
        if re.search(rb'(?i)HEADER "?(References|In-Reply-To)', line):
            return self.answer(link, line, b"NO [SERVERBUG] UID SEARCH Server error - Please try again later")
        changed = re.search(rb"UID (?:STORE|COPY|MOVE) (\S+)", line)
        if changed and len(uids_in(changed[1].decode(), MOST)) > self.LIMIT:
            return self.answer(link, line, b"NO [MESSAGELIMIT %d] Too many messages" % self.LIMIT)
        if (fetched := re.search(rb"(\S+) UID FETCH (\S+)", line)) and len(uids := self._uids(fetched[2])) > self.LIMIT:
            link.partial = fetched[1], uids[-self.LIMIT]
            return line.replace(b"FETCH " + fetched[2], b"FETCH " + uid_set(uids[-self.LIMIT :]))
        return line

    def response(self, link, data):
        if data.startswith(b"* SEARCH") and len(uids := data.split()[2:]) > self.LIMIT:
            link.partial = link.commands[-1].split()[0], int(uids[-self.LIMIT])
            return b"* SEARCH %b\r\n" % b" ".join(uids[-self.LIMIT :])
        tag, lowest = getattr(link, "partial", (b"none", 0))
        if data.startswith(tag + b" OK"):
            return b"%b OK [MESSAGELIMIT %d %d] Completed\r\n" % (tag, self.LIMIT, lowest)
        return re.sub(rb"(COPYUID \d+ \S+ )([\d:,]+)", self._reversed, data)

    def _uids(self, text):
        return uids_in(text.decode(), MOST)

    def _reversed(self, found):
        return found[1] + b",".join(b"%d" % uid for uid in reversed(self._uids(found[2])))
