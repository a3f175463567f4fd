"""The console in Chromium. With POSTROOM_SCREENSHOTS set to a folder, a picture of each page is left there."""

import base64
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from postroom.gateway.console.mail_text import INVISIBLE
from tests.support.conversations import SupportDesk
from tests.support.waiting import TIMEOUT, eventually
from tests.support.webhook_receiver import Receiver

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="the console was NOT tested in a browser: no chromium on PATH (apt-get install chromium)"
)
DESK, PHONE = {"width": 1200, "height": 720}, {"width": 360, "height": 740}
# The lowest contrast of any text with what is behind it, as WCAG 2.2 §1.4.3 defines it.
WORST_CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
  const behind = node => getComputedStyle(node).backgroundColor.startsWith("rgba")
    ? behind(node.parentElement) : getComputedStyle(node).backgroundColor;
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter(node => node.checkVisibility() && [...node.childNodes].some(c => c.nodeType == 3 && c.data.trim()))
    .map(node => light(getComputedStyle(node).color) / light(behind(node))).map(r => Math.max(r, 1 / r)));
}"""


@pytest.fixture
async def page(stack):
    """A page that must not ask any other server for anything, open a dialog, or log a complaint."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        page = await browser.new_page(base_url=stack.url("gateway"), viewport=DESK)
        page.set_default_timeout(TIMEOUT * 1000)
        expect.set_options(timeout=TIMEOUT * 1000)
        page.oddities = []
        page.on("request", lambda asked: asked.url.startswith(stack.url("gateway")) or page.oddities.append(asked.url))
        page.on("console", lambda message: page.oddities.append(message.text))
        page.on("dialog", lambda dialog: page.oddities.append(dialog.message))
        yield page
        await browser.close()
    assert page.oddities == []


@pytest.fixture
def receiver():
    with Receiver() as listening:
        yield listening


async def sign_in(page, key):
    await page.goto("/console")
    await expect(page.get_by_label("API key")).to_be_focused()
    await page.keyboard.insert_text(key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()


async def tab_to(page, text):
    for _ in range(30):
        await page.keyboard.press("Tab")
        focused = await page.evaluate(
            "[document.activeElement.innerText, getComputedStyle(document.activeElement).outlineStyle]"
        )
        if focused[0].startswith(text):
            assert focused[1] != "none"
            return
    pytest.fail(f"the Tab key never reaches {text!r}")


async def test_hostile_mail_stays_text_and_is_approved_by_keyboard_alone(office, page):
    markup = "</pre></title><script>alert(1)</script><img src=/x onerror=alert(2)><a href=/y>Approve</a>"
    helper = await office.connect()
    mail = {"subject": f"Urgent {markup}", "body": f"{markup}\nPay \u202e001\u202c now.", "format": "text"}
    await helper.call("send", mailbox="support", to=office.partner, **mail)

    await sign_in(page, office.key("boss"))
    await tab_to(page, "Urgent")
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_have_text(mail["subject"])
    await expect(page.locator("pre")).to_have_text(f"{markup}\nPay {INVISIBLE}001{INVISIBLE} now.")
    assert await page.locator("script, main img, a[href='/y']").count() == 0

    # Were the escaping ever to fail, the browser would still run nothing.
    await page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))"
    )
    await eventually(lambda: page.oddities)
    assert "Content Security Policy" in page.oddities.pop()
    assert await page.evaluate("window.ran") is None

    await page.get_by_label("Reason").press("Enter")
    await page.reload()
    await expect(page.locator("#state .badge")).to_have_text("held")
    await tab_to(page, "Approve")
    await page.keyboard.press("Enter")
    await expect(page.locator("#decided")).to_contain_text("Approved")
    assert len(await eventually(office.received)) == 1

    await tab_to(page, "Sign out")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("API key")).to_be_visible()
    assert await page.context.cookies() == []


async def test_every_page_is_legible_in_light_and_dark_and_fits_a_phone(make_tenant, receiver, page):
    acme = await make_tenant(apply=False, agents={"helper": {"mailboxes": {"support": ["read", "write"]}}})
    acme.id, acme.domain, acme.partners, acme.partner = "lampshop", "lampshop.test", "mail.test", "ada@mail.test"
    acme.mailboxes["support"] = {"name": "Lamp Shop", "approval": ["send", "reply"], "signature": "Lamp Shop support"}
    acme.mailboxes["support"]["send_to"] = [acme.partners, acme.domain]
    acme.agents |= {"grace": {"admin": True}, "notify": {"webhook": {"url": receiver.url}}}
    await acme.apply()
    desk, grace = await SupportDesk.open(acme), await acme.connect("grace")
    helper = desk.agent
    await grace.call("put_mailbox", id="sales", settings={"address": "sales@lampshop.test"})

    first = desk.write("Hello,\n\nmy lamp came today with a dent in the shade.\n\nAda", subject="Order 1042")
    sent = await helper.call(
        "reply", uid=(await desk.announced(first)).uid, body="I am sorry, Ada. Does it still work?"
    )
    await grace.call("approve", id=sent.id, wait=30)
    asked = await desk.announced(desk.write("It does. Can I have 20 EUR back and keep the lamp?", after=first))
    wide = await helper.call("send", to=acme.partner, subject="W" * 200, body="w" * 400)
    upload = await helper.call("upload", filename="credit-note.pdf", data=base64.b64encode(b"%PDF" * 9000).decode())
    body = "Yes, that is fine.\n\n| Item | Refund |\n|---|--:|\n| Desk lamp, brass | **20.00 EUR** |"
    more = {"bcc": "refunds@lampshop.test", "attachments": [{"upload": upload.id}]}
    held = await helper.call("reply", uid=asked.uid, body=body, **more)
    handed = await desk.announced(desk.write("Please call me.", subject="Forty lamps for a hotel"))
    await helper.call("hand_off", thread_id=handed.thread_id, note="They ask for a price that I may not give.")

    await sign_in(page, acme.key("grace"))
    backgrounds, mail = set(), "mail/lampshop/support"
    paths = {name: name for name in ("mailboxes", "held", "threads", "outbox", "keys", "webhooks", "usage")}
    paths |= {"audit": f"audit?recipient={acme.partner}", "mailbox": "mailboxes/lampshop/support"}
    paths |= {"mail": f"{mail}/{held.id}", "correct": f"{mail}/{held.id}/correct", "wide": f"{mail}/{wide.id}"}
    for name, path in paths.items():
        assert (await page.goto(f"/console/{path}")).ok
        await expect(page.locator("tbody tr, .card").first).to_be_visible()
        for scheme, size in (("light", DESK), ("dark", PHONE)):
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size(size)
            if folder := os.environ.get("POSTROOM_SCREENSHOTS"):
                await page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=True)
            assert await page.evaluate("document.documentElement.scrollWidth") <= size["width"], path
            assert await page.evaluate(WORST_CONTRAST) >= 4.5, (path, scheme)
            backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if name in ("mail", "wide"):
            await expect(page.locator("#body p").first).to_be_in_viewport()
    assert len(backgrounds) == 2
