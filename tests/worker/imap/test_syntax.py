from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from imapclient.response_parser import parse_response

from postroom.worker.imap.faults import Throttled, refusal
from postroom.worker.imap.syntax import (
    Literal,
    PartialFetch,
    flag,
    read_list,
    read_namespaces,
    string,
    take_response,
    uid_set,
    uids_in,
)


@given(st.text(st.one_of(st.characters(codec="utf-8", min_codepoint=1), st.sampled_from('"\\(){}\r\n '))))
def test_any_text_is_one_argument(text):
    written = string(text)
    if isinstance(written, Literal):
        assert written == text.encode()
    else:
        assert b"\r" not in written and b"\n" not in written and parse_response([written]) == (text.encode(),)


@pytest.mark.parametrize("name", ["a b", "a)", "a\r\nx LOGOUT", "a\n", "", "{3}"])
def test_a_flag_is_one_atom(name):
    with pytest.raises(ValueError, match="not a flag"):
        flag(name)


@given(st.sets(st.integers(1, 60), min_size=1))
def test_a_set_of_uids_is_read_back(uids):
    assert uids_in(uid_set(uids).decode(), 100) == sorted(uids)


def test_a_huge_range_from_the_server_is_not_spelled_out():
    assert uids_in("1:4294967295,7", 3) == [1, 2, 3]


@given(st.binary(), st.integers(1, 40))
def test_a_body_is_never_taken_for_responses_however_it_is_cut_into_packets(noise, size):
    body = b"* 9 EXISTS\r\n{3}\r\n UID 5)" + noise
    stream = b"* 1 FETCH (BODY[]<0> {%d}\r\n%b UID 7)\r\n* OK see {5}\r\np1 OK\r\n" % (len(body), body)
    buffer, responses = bytearray(), []
    for start in range(0, len(stream), size):
        buffer += stream[start : start + size]
        responses += iter(lambda: take_response(buffer), None)  # noqa: B023
    row = PartialFetch()
    row.take(responses[0])
    assert (row.uid, row.data, len(responses), buffer) == (7, body, 3, b"")


def test_neither_a_keyword_nor_a_quoted_body_passes_for_an_item():
    line = b'* 1 FETCH (UID 7 FLAGS (UID 8 \\Recent) INTERNALDATE " 5-jan-2020 13:00:00 +0100" BODY[] "\\" UID 9")\r\n'
    row = PartialFetch()
    row.take(take_response(bytearray(line)))
    assert row == PartialFetch(7, ["UID", "8"], None, datetime(2020, 1, 5, 12, tzinfo=UTC), b'" UID 9')


def test_a_named_wait_is_kept_up_to_an_hour():
    for milliseconds, seconds in ((299961, 299.961), (9_999_999_999, 3600)):
        fault = refusal("it", f"Request is throttled. Suggested Backoff Time: {milliseconds} milliseconds")
        assert isinstance(fault, Throttled) and fault.seconds == seconds


@pytest.mark.parametrize(
    ("line", "read"),
    [
        (rb'* LIST (\HasNoChildren \Sent) "/" "Sent Items"', ([rb"\HasNoChildren", rb"\Sent"], b"/", b"Sent Items")),
        (rb'* list () "\\" "a \"b\" {1}"', ([], b"\\", b'a "b" {1}')),
        (rb"* LIST () NIL 007", ([], None, b"007")),
        (rb'* LIST () "." [Gmail] ("CHILDINFO" ("SUBSCRIBED"))', ([], b".", b"[Gmail]")),
        (b'* LIST () "/" {5}\r\na) "b', ([], b"/", b'a) "b')),
        (rb"* STATUS INBOX (MESSAGES 1)", None),
    ],
)
def test_a_folder_is_read_however_its_name_is_written(line, read):
    assert read_list(take_response(bytearray(line + b"\r\n"))) == read


@pytest.mark.parametrize(
    ("line", "prefixes"),
    [
        (rb'* NAMESPACE (("" "/")) NIL NIL', [[b""], [], []]),
        (
            rb'* NAMESPACE (("INBOX." ".")("#mh/" "/" "X-A" ("b" "c"))) NIL (("(" NIL))',
            [[b"INBOX.", b"#mh/"], [], [b"("]],
        ),
        (b'* NAMESPACE NIL (({2}\r\n~) "/")) NIL', [[], [b"~)"], []]),
        (rb'* LIST () "/" INBOX', []),
    ],
)
def test_namespaces_are_read_with_their_extensions_left_out(line, prefixes):
    assert read_namespaces(take_response(bytearray(line + b"\r\n"))) == prefixes
