import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from postroom.mail import limits
from tests.support.mail_parts import read_html

CASES = {
    "<h2>Title</h2><p>One\n two</p><p>Three<br>four": "## Title\n\nOne two\n\nThree\nfour",
    "<b>bold </b><i>and</i> <code>a&lt;b</code>": "**bold** *and* `a<b`",
    "<b style='display:block'>Total</b><span style='display:block'>5</span>0": "**Total**\n5\n0",
    "10<sup>6</sup> on the 1<sup>st</sup>": "10^6 on the 1st",
    "<b>Hel</b><b>lo</b>": "**Hello**",
    "<ol start=3><li>a<ul><li>b</ul><li>c</ol>": "3. a\n   - b\n4. c",
    "<blockquote>a<blockquote>b</blockquote></blockquote>": "> a\n>\n> > b",
    "<pre>if a:\n  ```b</pre>": "````\nif a:\n  ```b\n````",
    "<div style='white-space:pre-wrap'>a\nb</div>": "a\nb",
    "<a href='https://a.test/x (1)'>[pay]</a>": r"[\[pay\]](https://a.test/x%20%281%29)",
    "<a href='https://evil.test'>https://bank.test</a>": "[https://bank.test](https://evil.test)",
    "<a href='javascript:alert(1)'>click</a>": "click",
    "<table><tr><td><table><tr><td><p>One<p>Two</table><tr><td>Three</table>": "One\n\nTwo\n\nThree",
    "<table role=presentation><tr><td>a<td>b<tr><td>c<td>d</table>": "a b\nc d",
    "<table><tr><th>Item<th>Sum<tr><td>a|b<td>3</table>": "| Item | Sum |\n| --- | --- |\n| a\\|b | 3 |",
    "<table><tr><td rowspan=2>a<td>b<td>c<tr><td>d<td>e</table>": "| a | b | c |\n| --- | --- | --- |\n|  | d | e |",
    "<ul><li>a</li><ul><li>b</ul><li>c</ul><b>d</b>": "- a\n  - b\n- c\n\n**d**",
}
TAGS = [
    "p",
    "div",
    "b",
    "i",
    "a href='https://a.test'",
    "ul",
    "ol",
    "li",
    "table",
    "tr",
    "td",
    "th",
    "h1",
    "blockquote",
]
TAGS += ["pre", "code", "br", "span", "font color=red"]
MARKUP = st.sampled_from([*(f"<{tag}>" for tag in TAGS), *(f"</{tag.split()[0]}>" for tag in TAGS)])
LIVE = st.sampled_from(["![x](https://t.test/p)", "&lt;img src=//t.test&gt;", "!", "[", "](//t.test)", "`", "\\", "\n"])


@pytest.mark.parametrize(("html", "markdown"), CASES.items())
def test_html_becomes_the_markdown_that_a_person_would_write(html, markdown):
    assert read_html(html).markdown == markdown


def test_the_body_is_also_offered_as_text_and_as_harmless_html():
    html = "<h1>Hi</h1><p onclick='x()'><b>See</b> <a href='https://a.test'>this</a><form><input></form><script>x"
    message = read_html(html, "text", "html")
    assert message.text == "Hi\n\nSee this (https://a.test)"
    assert 'href="https://a.test"' in message.html
    assert not re.search("onclick|script|form|input", message.html)


@pytest.mark.parametrize("typed", ["Password: *x9Q*", "https://a.test/*a*/b_c", "Run `ls`", "# 1 [a](b)", r"C:\\a\[1]"])
def test_plain_text_has_every_character_that_was_typed(typed):
    assert read_html(f"<p>{typed}</p><p><b>{typed}</b>", "text").text == f"{typed}\n\n{typed}"


def test_text_nested_too_deep_keeps_its_words():
    message = read_html("<div>" * 1000 + "<b>deep</b> words")
    assert message.markdown == "deep words"
    assert f"more than {limits.LAYOUT_DEPTH} deep" in message.warnings[0]


def test_spans_cannot_make_a_table_far_larger_than_its_source():
    html = "<table>" + "<tr><td rowspan=50 colspan=50>a<td>b" * 200
    assert len(read_html(html).markdown) < 10 * len(html)


@given(st.lists(MARKUP | st.none(), max_size=60))
def test_no_word_is_lost_or_doubled_however_the_tags_are_nested(pieces):
    words = {number: f"w{number}x" for number, piece in enumerate(pieces) if piece is None}
    markdown = read_html("".join(piece or f" {words[number]} " for number, piece in enumerate(pieces))).markdown
    assert sorted(re.findall(r"w\d+x", markdown)) == sorted(words.values())


@given(st.lists(MARKUP | LIVE | LIVE, max_size=30))
@example(["`", "<code>", "&lt;img src=//t.test&gt;"])
@example(["```", "<pre>", "&lt;img src=//t.test&gt;"])
def test_markdown_never_makes_a_viewer_fetch_an_image(pieces):
    assert "<img" not in MarkdownIt().enable("table").render(read_html("".join(pieces)).markdown)
