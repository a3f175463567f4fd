import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroom.mail.reading import read_headers
from postroom.mail.thread_links import links_in, thread_id_for
from postroom.worker.threads.index import FolderId, FolderIndex, ThreadIndex, keys_of, new_mail, own_key

INBOX, SENT = FolderId("INBOX", 1), FolderId("Sent", 1)


class Indexed:
    """Mails are named by a letter or number, which is also their Message-ID."""

    def __init__(self):
        self.index = ThreadIndex({INBOX: FolderIndex(), SENT: FolderIndex()})
        self.places, self.pending = {}, []

    def add(self, name, references="", in_reply_to="", *, folder=INBOX, arrived=None, as_id=None, thread_index=b""):
        uid = len(self.places) + 1
        headers = {
            "Message-ID": id_of(as_id or name),
            "References": " ".join(map(id_of, references.split())),
            "In-Reply-To": in_reply_to and id_of(in_reply_to),
            "Thread-Index": base64.b64encode(thread_index).decode(),
        }
        message = read_headers("".join(f"{key}: {value}\r\n" for key, value in headers.items() if value).encode())
        self.places[name] = folder, uid, message.message_id
        self.pending.append(new_mail(folder, uid, arrived or uid, links_in(message), message.thread_id))
        return self

    def read(self, elsewhere=None):
        for folder, entries in self.index.place(self.pending, elsewhere or {}).items():
            self.index.folders[folder].entries += entries
        self.pending = []
        return self

    def read_through(self):
        through = len(self.places)
        for folder in self.read().index.folders.values():
            folder.through, folder.announced = through, b""
        return self

    def keeps_its_id(self):
        """Of the mail that was added last."""
        return self.index.note_announced(self.pending[-1])

    def __getitem__(self, name):
        return self.index.thread_at(*self.places[name])


def id_of(name):
    return f"<{name}@partner.test>"


def thread_of(name):
    return thread_id_for(id_of(name))


def test_a_well_formed_thread_has_the_id_that_its_headers_alone_give():
    mails = Indexed().add("a").add("b", "a", "a", folder=SENT).add("c", "a b", "b").read()
    assert mails["a"] == mails["b"] == mails["c"] == thread_of("a")


def test_mail_with_only_in_reply_to_joins_the_thread_of_the_mail_that_it_names():
    mails = Indexed().add("a").add("b", "a", "a", folder=SENT).read().add("c", "", "b").read().add("d", "b c").read()
    assert mails["c"] == mails["d"] == thread_of("a")


def test_an_arrival_keeps_its_headers_id_while_no_known_mail_says_otherwise():
    mails = Indexed().add("a").read_through()
    assert mails.add("c", "a b", "b").keeps_its_id()
    assert mails.add("z", "x y", "y").keeps_its_id()
    assert not mails.add("e", "c d", "d").keeps_its_id()  # Its References have lost the first mail.
    assert mails.read_through()["e"] == thread_of("a")
    assert not mails.add("g", "e f", "f").keeps_its_id()


def test_an_arrival_loses_its_headers_id_to_the_mail_that_it_names_coming_right_after():
    mails = Indexed().add("a").read_through()
    assert mails.add("c", "", "b").keeps_its_id() and mails.index.has_announced(mails.pending[0])
    assert mails.add("b", "", "a").keeps_its_id() and not mails.index.has_announced(mails.pending[0])


def test_no_arrival_keeps_its_id_unchecked_behind_a_mail_that_is_not_known():
    mails = Indexed().add("a").read_through().add("c", "a b", "b")
    assert not mails.add("e", "c d", "d").keeps_its_id()


def test_an_answer_that_came_before_the_copy_in_sent_still_follows_it():
    mails = Indexed().add("a").add("c", "", "b").add("b", "a", "a", folder=SENT).read()
    assert mails["c"] == thread_of("a")


def test_references_that_were_cut_at_the_front_join_by_a_later_id():
    mails = Indexed().add("c", "a b").add("d", "b c").read()
    assert mails["c"] == mails["d"] == thread_of("a")


def test_an_answer_to_mail_that_has_no_copy_joins_the_thread_that_the_outbox_names():
    mails = Indexed().add("c", "", "b").read({own_key(id_of("b")): thread_of("a")}).add("d", "", "b").read()
    assert mails["c"] == mails["d"] == thread_of("a")


def test_thread_index_joins_only_mail_that_says_that_it_continues():
    head = bytes(range(1, 23))
    mails = Indexed().add("a", thread_index=head).add("b", thread_index=head + b"abcde").add("c", thread_index=head)
    mails.read()
    assert mails["a"] == mails["b"] == thread_of("a")
    assert mails["c"] == thread_of("c")


def test_a_later_mail_cannot_rename_a_thread_by_copying_a_message_id():
    mails = Indexed().add("a").add("forged", "x", as_id="a").add("b", "a")
    again = Indexed().add("a").read().add("forged", "x", as_id="a", folder=SENT).read().add("b", "a").read()
    assert mails.read()["b"] == again["b"] == thread_of("a")


def test_references_that_form_a_ring_give_one_thread():
    mails = Indexed().add("a", "b").add("b", "c").add("c", "a").add("d", "d").read()
    assert mails["a"] == mails["b"] == mails["c"] != mails["d"]


def test_the_id_that_a_header_alone_gave_leads_to_the_thread():
    mails = Indexed().add("a").add("b", "a").add("c", "", "b").read()
    thread_id, members = mails.index.members(thread_of("b"))
    assert (thread_id, [entry.uid for _, entry in members]) == (thread_of("a"), [1, 2, 3])
    assert mails.index.members(thread_of("x")) == (thread_of("x"), [])


def test_a_chain_of_any_length_is_one_thread_in_whichever_order_it_is_read():
    mails = Indexed()
    for number in range(3000):
        mails.add(f"m{number}", "", f"m{number + 1}")
    assert len(set(mails.read().index.overview())) == 1


@pytest.mark.parametrize(
    "nothing", ["null", "<null>", "<>", "undefined", "<(null)>", "<null@null>", "None", "0", "<@>"]
)
def test_a_placeholder_joins_nothing(nothing):
    def message(name):
        return read_headers(f"Message-ID: {id_of(name)}\nReferences: {nothing}\nIn-Reply-To: {nothing}\n".encode())

    assert message("a").thread_id == thread_of("a")
    assert not keys_of(links_in(message("a")))


@given(
    st.lists(st.tuples(st.integers(0, 200), st.sampled_from(["whole", "last", "reply"]), st.booleans()), max_size=90)
)
def test_reading_the_mailbox_again_gives_the_ids_that_were_given_one_by_one(plan):
    live, rebuilt, chains = Indexed(), Indexed(), []
    for number, (answered, style, is_own) in enumerate(plan):
        before = chains[answered] if answered < number else []
        references = {"whole": before, "last": before[-2:], "reply": []}[style]
        chains.append([*before, f"m{number}"])
        for mails in (live, rebuilt):
            mails.add(f"m{number}", " ".join(references), "".join(before[-1:]), folder=SENT if is_own else INBOX)
        live.read()
    rebuilt.read()
    for chain in chains:
        assert live[chain[-1]] == rebuilt[chain[-1]] == thread_of(chain[0])
