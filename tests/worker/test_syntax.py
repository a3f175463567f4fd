import re

from hypothesis import given
from hypothesis import strategies as st

from postroom.worker.imap.syntax import Literal, Row, string, take_response, uid_set, uids_in

TRAPS = st.lists(st.sampled_from(["\r\n", '"', "\\", "{3}", "\0", ")", " UID 9", "* 1 EXISTS", "é", "a"])).map("".join)


@given(st.one_of(TRAPS, st.text()))
def test_any_text_is_one_argument_of_a_command(text):
    written = string(text)
    if not isinstance(written, Literal):
        assert re.fullmatch(rb'"([^"\\\r\n\x80-\xff]|\\["\\])*"', written)
        written = re.sub(rb"\\(.)", rb"\1", written[1:-1])
    assert written.decode() == text.replace("\0", "")


@given(TRAPS.map(str.encode), st.integers(1, 9))
def test_a_mail_s_bytes_never_pass_for_a_response_however_they_are_cut_into_packets(mail, packet):
    said = b"* 1 FETCH (BODY[]<0> {%d}\r\n%b UID 7)\r\np1 OK done {2}\r\n" % (len(mail), mail)
    buffer, responses, row = bytearray(), [], Row()
    for start in range(0, len(said), packet):
        buffer += said[start : start + packet]
        while response := take_response(buffer):
            responses.append(response)
    fetched, done = responses
    row.take(fetched)
    assert (row.uid, row.data, done.text, buffer) == (7, mail, b"p1 OK done {2}", b"")


def test_a_quoted_body_cannot_pass_for_another_item():
    row = Row()
    row.take(take_response(bytearray(b'* 1 FETCH (UID 7 BODY[] "a\\" UID 9 \\\\")\r\n')))
    assert (row.uid, row.data) == (7, b'a" UID 9 \\')


@given(st.sets(st.integers(1, 40), min_size=1))
def test_a_set_of_uids_names_those_and_no_others(uids):
    assert uids_in(uid_set(uids).decode(), 100) == sorted(uids)
