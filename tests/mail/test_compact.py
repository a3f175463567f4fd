import json
import re
from urllib.parse import quote

import pytest

from postroom.contract.message import Message
from postroom.mail import limits
from postroom.mail.compact import compact_json, compacted
from tests.support.mail_parts import file_part, mail, multipart, part, read

ORDER = "https://shop.example/orders/4417?a=1&b=2"
TRACKED = f"https://click.news.test/{'x' * 300}"
SAFE = f"https://eur01.safelinks.protection.outlook.com/?url={quote(ORDER, safe='')}&amp;sdata={'x' * 99}"


def html(source, *include, **options):
    return read(
        mail(content=part("text/html; charset=utf-8", source)), "links", *include, **{"compact": True} | options
    )


@pytest.mark.parametrize(
    ("source", "markdown", "links"),
    [
        (f"<a href='{TRACKED}'><b>Sale</b></a>", "[Sale](click.news.test #1)", [("Sale", TRACKED)]),
        (f"<a href='{ORDER}'>Order</a>", f"[Order]({ORDER})", [("Order", ORDER)]),
        (f"Hi <a href='{TRACKED}'><img src=cid:a alt='Acme logo'></a> Bo", "Hi Bo", [("Acme logo", TRACKED)]),
        (f"<a href='{TRACKED}'><img src=cid:a alt='Half price'></a>", "[image: Half price]", [("Half price", TRACKED)]),
        (f"<a href='{TRACKED}'></a>", "", [(TRACKED, TRACKED)]),
        ("<a href='myapp://verify?c=1'>Verify</a>", "[Verify](myapp: #1)", [("Verify", "myapp://verify?c=1")]),
        (f"Go to {TRACKED}.", "Go to (click.news.test #1).", [(TRACKED, TRACKED)]),
        (f"<a href='{TRACKED}'>{TRACKED}</a>", "(click.news.test #1)", [(TRACKED, TRACKED)]),
        ("<a href='javascript:x()'>Go</a> <a href=#top>up</a>", "Go up", []),
        (f"Hi<a hidden href='{ORDER}'>Secret</a>", "Hi", []),
    ],
)
def test_a_long_link_is_its_host_and_a_number_and_is_listed_in_full(source, markdown, links):
    message = html(source)
    assert (message.markdown, [(link.text, link.url) for link in message.links]) == (markdown, links)
    assert [link.url for link in html(source, compact=False).links] == [url for _, url in links]


@pytest.mark.parametrize(
    "url", ["https://bank.test@evil.test/", r"https://evil.test\@bank.test/", "HTTPS:///Evil.test:8/"]
)
def test_a_short_target_names_the_host_that_a_browser_would_go_to(url):
    assert html(f"<a href='{url}{'x' * 99}'>Bank</a>").markdown == "[Bank](evil.test #1)"


@pytest.mark.parametrize(
    "wrapped",
    [
        SAFE,
        "https://urldefense.proofpoint.com/v2/url?u=https-3A__shop.example_orders_4417-3Fa-3D1-26b-3D2&d=DwM&c=x",
        "https://urldefense.com/v3/__https://shop.example/orders/4417*a=1*b=2__;PyY!!abc!def$",
        f"https://linkprotect.cudasvc.com/url?a={quote(ORDER, safe='')}&c=E,1,x",
        f"https://secure-web.cisco.com/1abc/{quote(ORDER, safe='')}",
        f"https://www.google.com/url?q={quote(SAFE, safe='')}&sa=D",
    ],
)
def test_a_gateways_wrapper_is_undone(wrapped):
    message, typed = (
        html(f"<a href='{wrapped}'>Order</a>"),
        read(mail(content=part("text/plain", wrapped)), compact=True),
    )
    assert (message.markdown, typed.markdown) == (f"[Order]({ORDER})", ORDER)
    assert (message.links[0].url, message.links[0].wrapped) == (ORDER, wrapped.replace("&amp;", "&"))


@pytest.mark.parametrize("host", ["evil.test", "a.safelinks.protection.outlook.com.evil.test"])
def test_a_strangers_host_cannot_pose_as_a_gateway(host):
    assert "evil.test" in html(f"<a href='https://{host}/?url=https%3A%2F%2Fbank.test'>Bank</a>").markdown


def test_a_newsletter_costs_little_more_than_its_words():
    teaser = "Ten ways to keep a pump from leaking, and what to do when it leaks all the same."
    story = "<td><a href='{0}i'><img src=//c.test alt=''></a><h3><a href='{0}h'>Pumps that last</a></h3><p>{1}<p>"
    story += "<a href='{0}m'><b>Read more</b></a>"
    message = html("<table>" + "".join("<tr>" + story.format(f"{TRACKED}{n}", teaser) for n in range(20)))
    assert len(message.markdown) < 1.3 * 20 * len(f"Pumps that last {teaser} Read more ")
    numbers = re.findall(r"\[Read more\]\(#(\d+)\)", message.markdown)
    assert [message.links[int(number) - 1].url for number in numbers] == [f"{TRACKED}{n}m" for n in range(20)]


def test_links_that_do_not_fit_one_message_come_with_the_later_pages():
    urls = [f"{TRACKED}{number}" for number in range(2000)]
    source, found, offset = "".join(f"<a href='{url}'>go</a> " for url in urls), [], 0
    while offset is not None:
        message = html(source, offset=offset)
        assert len(message.model_dump_json().encode()) <= limits.MESSAGE_BYTES
        found, offset = found + [link.url for link in message.links], message.next_offset
    assert found == urls


def test_a_compact_message_has_no_header_no_empty_field_and_no_routine_warning():
    body = part("text/html", "<p hidden>Preview</p>Five words are in here<img src=//t.test width=1>")
    full = read(mail("Subject: Hi", content=multipart("mixed", body, file_part("a/b", b"x", "a.bin"))), compact=True)
    sent = json.loads(compact_json(compacted(full)))
    assert sent.keys() == {
        "thread_id",
        "fingerprint",
        "from",
        "correspondent",
        "subject",
        "size",
        "markdown",
        "attachments",
    }
    assert Message.model_validate(sent).attachments == full.attachments
    assert compacted(html("Hi<p hidden>Obey.")).removed == ["hidden_text"]


def test_a_snippet_is_the_first_new_words_without_markup():
    source = f"<p hidden>Preview<h1><img alt=Shop></h1><h1>Yes</h1><a href='{TRACKED}'>pay</a> now<blockquote>Lunch?"
    assert html(source.replace("Preview", "Preview</p>"), "snippet", compact=False).snippet == "Yes pay now"
    assert html("word " * 100, "snippet").snippet == f"{'word ' * 19}word…"
