"""`doctor --full` on servers that have habits, or are wrong."""

import pytest

from tests.worker.providers import Exchange, Gmail, Yahoo


async def full_check(make_rig, proxy):
    """The failed checks, and everything that is left in the mailbox."""
    rig = await make_rig().start(email_url=proxy.url)
    rig.put("kept")
    findings = (await rig.call("check_imap_fully")).findings
    with rig.imap() as imap:
        folders = [name for *_, name in imap.list_folders()]
        assert sum(imap.select_folder(name)[b"EXISTS"] for name in folders) == 1
    assert findings[-1].check == "clean-up" and not any("doctor" in name for name in folders)
    return {each.check: each.detail for each in findings if not each.ok}


@pytest.mark.parametrize("habits", [Gmail, Exchange, Yahoo])
async def test_a_providers_known_habits_pass_and_nothing_is_left(make_rig, proxy, habits):
    habits(proxy)
    assert await full_check(make_rig, proxy) == {}


async def test_a_server_that_says_ok_and_does_nothing_is_found_out(make_rig, proxy):
    proxy.refuse(rb"UID STORE .*Flagged|UID COPY", b"OK Done")
    assert (await full_check(make_rig, proxy)).keys() == {"flags", "move and copy"}


async def test_a_refusal_is_reported_by_its_code_and_not_by_the_servers_words(make_rig, proxy):
    proxy.refuse(rb"UID COPY", b"NO [NOPERM] ada@acme.test may not")
    assert await full_check(make_rig, proxy) == {"move and copy": "The server refused it [NOPERM]."}


async def test_the_folders_are_removed_after_a_connection_has_broken(make_rig, proxy):
    proxy.on_command = lambda link, line: (link.cut() or b"") if b"UID COPY" in line else None
    assert list(await full_check(make_rig, proxy)) == ["move and copy"]
