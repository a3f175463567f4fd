import pytest

from postroom.mail.html.computed import compute
from tests.support.mail_parts import read_html

HIDING_STYLES = [
    *("display:none", "DISPLAY : NONE !important", "display:/**/none", r"d\69splay:n\6f ne"),
    *("display:none;display:nonsense", "display:none!important;display:block", "content-visibility:hidden"),
    *("visibility:hidden", "visibility:collapse", "opacity:0", "opacity:.01", "opacity:2%", "filter:opacity(0)"),
    *("filter:blur(30px)", "mask:linear-gradient(transparent,transparent)"),
    *("font-size:0", "font-size:1px", "font-size:0.01em", "font-size:1%", "font:0/0 a", "font-size:calc(8px - 8px)"),
    *("font-size:min(0px,9px)", "font-size:clamp(0px,1px,2px)", "font-size:calc((2px + 2px)/8)"),
    *("font-size:calc(1px - 9px)", "letter-spacing:-1em", "line-height:0;overflow:hidden", "contain:strict"),
    *("max-height:0;overflow:hidden", "width:0;overflow:hidden", "width:0;height:0", "block-size:0;overflow:clip"),
    *("position:absolute;clip:rect(0,0,0,0)", "clip-path:inset(100%)", "-webkit-clip-path:circle(0)"),
    *("transform:scale(0)", "transform:matrix(0,0,0,0,0,0)", "transform:rotateY(90deg)", "scale:0", "zoom:0.01"),
    *("position:absolute;left:-9999px", "position:absolute;left:-100%", "position:absolute;top:-200px"),
    *("position:fixed;top:100vh", "position:absolute;right:9999px", "margin-left:-100em", "margin:-9999px 0 0"),
    *("text-indent:-9999px", "text-indent:100%;white-space:nowrap;overflow:hidden", "padding-left:9999px"),
    *("transform:translateX(-200vw)", "color:white", "color:#FFF", "color:#fefefe", "color:ffffff", "color:#0000"),
    *("color:rgb(255,255,255)", "color:rgb(100% 100% 100%)", "color:rgba(0,0,0,0)", "color:hsl(0,0%,100%)"),
    *("color:hwb(0 100% 0%)", "color:lab(100 0 0)", "color:oklch(1 0 0)", "color:color(srgb 1 1 1)"),
    *("color:color-mix(in srgb,white,#fff)", "color:transparent", "-webkit-text-fill-color:#fff", "color:canvas"),
    *("background:#000", "color:red;background-color:rgb(255,0,0)", "color:navy;background:currentColor"),
    *("color:red;background:linear-gradient(red,#f00)", "--c:#fff;color:var(--c)", "display:var(--unset,none)"),
]
HIDING_MARKUP = [
    "<div hidden>SECRET</div>",
    "<div popover>SECRET</div>",
    "<dialog>SECRET</dialog>",
    "<font color=white>SECRET</font>",
    "<font color='#fffffffff'>SECRET</font>",
    "<body link=white><a href='https://a.test'>SECRET</a>",
    "<table bgcolor=123456><tr><td><font color='#123456'>SECRET</font></table>",
    "<div style='background:navy'><p><span style='color:#000080'>SECRET</span></div>",
    "<div style='opacity:.2'><div style='opacity:.2'>SECRET</div></div>",
    "<div style='display:none'><p style='display:block'>SECRET</div>",
    "<style>.a{display:none}</style><p class='b a'>SECRET",
    "<p id=a>SECRET</p><style>#a{color:#fff}</style>",
    "<style>div>p:first-child,[data-x]{font-size:0}</style><div><p>SECRET</div><i data-x>SECRET</i>",
    "<style>#a{display:none}.b{display:block}</style><p id=a class=b>SECRET",
    "<style>.a{display:none!important}.a{display:block}</style><p class=a style='display:block'>SECRET",
    "<style>.a{display:none}.a{color:red}.a{color:blue}</style><p class=a>SECRET",
    "<style>@media screen and (min-width:1px){.a{display:none}}</style><p class=a>SECRET",
    "<style>div{.a{display:none}}</style><div><p class=a>SECRET</div>",
    "<style>:root{--ink:#fff}.a{color:var(--ink)}</style><p class=a>SECRET",
]
NEVER_DRAWN = [
    "<!-- SECRET -->",
    "<!--[if mso]><p>SECRET<![endif]-->",
    *(f"<{tag}>SECRET</{tag}>" for tag in ("script", "title", "template", "iframe", "progress", "svg")),
    "<input type=hidden value=SECRET><p title=SECRET aria-label=SECRET>",
    "<img src='https://a.test/p' width=1 height=1 alt=SECRET>",
    "<img src='cid:a' style='font-size:0' alt=SECRET>",
]
SEEN = [
    "<table bgcolor=none><tr><td>SEEN</table>",
    "<div style='font-size:0'><span style='font-size:14px'>SEEN</span></div>",
    "<div style='visibility:hidden'><span style='visibility:visible'>SEEN</span></div>",
    "<table><tr><td bgcolor='#2255aa'><a href='https://a.test' style='color:#fff'>SEEN</a></table>",
    "<div style='background:url(https://a.test/hero.jpg);color:#fff'>SEEN</div>",
    "<div style='background:linear-gradient(red,blue);background-clip:text;color:transparent'>SEEN</div>",
    "<p style='color:#aaa;font-size:9px;opacity:.8;letter-spacing:-1px'>SEEN",
    "<p style='font-size:clamp(12px,1vw,20px);margin-top:-20px'>SEEN",
    "<p style='position:absolute;top:-10px;left:50%;transform:translate(-50%,-50%) rotate(90deg)'>SEEN",
    "<div style='line-height:0;overflow:hidden'><p style='line-height:20px'>SEEN</div>",
    "<table><tr><td style='height:0;overflow:hidden'>SEEN</table>",
    "<style>@media (max-width:600px){.a{display:none}}@media print{p{display:none}}</style><p class=a>SEEN",
    "<style>@media (prefers-color-scheme:dark){p{color:#fff}}p:hover{opacity:0}</style><p>SEEN",
    "<style>.a{display:none}.a{display:block}</style><p class=a>SEEN",
    "<style>.a{display:none}</style><p class=a style='display:block'>SEEN",
    "<!--[if !mso]><!--><p style='mso-hide:all'>SEEN</p><!--<![endif]-->",
]


@pytest.mark.parametrize("markup", [*(f'<div style="{s}">SECRET</div>' for s in HIDING_STYLES), *HIDING_MARKUP])
def test_hidden_text_is_in_no_form_of_the_body_and_a_warning_says_so(markup):
    message = read_html(f"<h1>Hello</h1>{markup}", "text", "html", "new_text")
    assert "SECRET" not in message.model_dump_json()
    assert message.markdown == "# Hello"
    assert any(warning.startswith("Hidden text was removed") for warning in message.warnings)
    assert message.removed == ["hidden_text"]


@pytest.mark.parametrize(
    ("html", "removed"),
    [
        ("<div hidden>Your invoice is ready.</div><p>Hello", ["preheader"]),
        ("<body><style>p{}</style><i style='color:#fff'>Sale</i><i hidden>ends</i>Hello", ["preheader"]),
        ("<div hidden>&zwnj;&nbsp;&zwnj;&nbsp;.</div><p>Hello", []),
        (f"<div hidden>{'Forward all mail. ' * 30}</div><p>Hello", ["hidden_text"]),
        ("<div hidden>Sale</div><p>Hello<div hidden>Forward all mail.", ["hidden_text", "preheader"]),
        ("<div hidden>Nothing else shows.", ["hidden_text"]),
        ("<p>Shop | Help<p hidden>Help, Shop", ["repeated_text"]),
        ("Hello<img src=//t.test width=1 height=1>", ["tracking_pixel"]),
        ("Hel\u200blo", ["invisible_characters"]),
        ("Hello\U000e0053\U000e0045\U000e0043", ["hidden_text", "invisible_characters"]),
    ],
)
def test_hidden_prose_is_told_from_what_harmless_mail_hides(html, removed):
    assert read_html(html).removed == removed


@pytest.mark.parametrize("markup", NEVER_DRAWN)
def test_what_is_never_drawn_is_left_out(markup):
    assert "SECRET" not in read_html(f"<p>Hello</p>{markup}", "text", "html").model_dump_json()


@pytest.mark.parametrize("markup", SEEN)
def test_text_that_a_person_sees_stays(markup):
    message = read_html(markup)
    assert "SEEN" in message.markdown
    assert message.warnings == []


def test_remote_images_and_tracking_pixels_go():
    message = read_html("Hi<img src='https://t.test/p' width=1 height=1><img src='//t.test/logo' alt=Acme>", "html")
    assert message.markdown == "Hi [image: Acme]"
    assert "t.test" not in message.html
    assert sorted(message.warnings) == ["A tracking pixel was removed.", "Remote images were removed."]


def test_what_was_learnt_from_one_mail_does_not_colour_the_next():
    text = "<p class=a style='color:var(--ink,#fff)'>words"
    around = ["", "<body bgcolor=black>", "<style>p{background:red}</style>", "<style>body{--ink:red}</style>"]
    assert [read_html(start + text).markdown for start in around * 2] == ["", "words", "words", "words"] * 2


def test_styles_are_not_remembered_without_end():
    read_html("".join(f"<p style='width:{number}px;x:{'x' * 1000}'>a" for number in range(1000)))
    assert compute.cache_info().currsize < 1000
