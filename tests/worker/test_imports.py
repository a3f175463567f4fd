"""Old mail that is copied into a watched folder in bulk does not get ahead of fresh mail."""

import asyncio
from datetime import UTC, datetime

from postroom.worker.watching.imports import OLD_MAILS_PER_HOUR
from tests.worker.rig import letter

LONG_AGO = datetime(2017, 3, 1, tzinfo=UTC)
OLD = letter("old", Date="Wed, 1 Mar 2017 10:00:00 +0000")


async def test_an_import_of_old_read_mail_is_not_announced_beyond_its_first_few(rig):
    await asyncio.to_thread(rig.fill, [OLD] * 12_000, seen=True)
    rig.put("fresh")
    await rig.unread_becomes(1)
    # The server may tell of the import's first few mails on their own, and a few old mails are arrivals.
    *early, last = await rig.announced()
    assert last == "fresh" and len(early) <= OLD_MAILS_PER_HOUR


async def test_a_few_old_mails_are_announced_until_they_add_up_to_an_import(rig):
    half = OLD_MAILS_PER_HOUR // 2
    rig.put(*[OLD] * half, folder="Archive", flags=["\\Seen"], time=LONG_AGO)
    with rig.imap(folder="Archive") as client:
        for last in (half, 2 * half):
            client.copy("1:*", "INBOX")
            await rig.event("message", uid=last)
        client.copy("1:*", "INBOX")
    rig.put("fresh")
    await rig.unread_becomes(1)
    assert await rig.announced() == ["old"] * OLD_MAILS_PER_HOUR + ["fresh"]


async def test_imported_unread_mail_goes_behind_fresh_mail_and_outlasts_a_lost_connection(make_rig, proxy):
    rig = make_rig()
    rig.put(*[OLD] * 200, folder="Archive", time=LONG_AGO)
    rig.put("fresh", folder="Archive")
    await rig.start(email_url=proxy.url)
    proxy.on_command = lambda link, line: link.cut() if link is proxy.links[0] and b"FETCH 65:" in line else None
    with rig.imap(folder="Archive") as client:
        client.copy("1:*", "INBOX")
    await rig.event("message", uid=200)
    announced = [each.data.uid for each in await rig.events("message")]
    assert sorted(announced) == list(range(1, 202)) and announced.index(201) < 50 and len(proxy.links) == 2


async def test_an_old_date_alone_does_not_make_unread_mail_an_import(rig):
    rig.put(*[OLD] * 30, "fresh", folder="Archive")
    with rig.imap(folder="Archive") as client:
        client.copy("1:*", "INBOX")
    await rig.unread_becomes(31)
    assert await rig.announced() == ["old"] * 30 + ["fresh"]
