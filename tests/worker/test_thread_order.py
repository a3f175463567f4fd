import itertools
from datetime import UTC, datetime

import pytest

from postroom.contract.threads import ThreadMail
from postroom.worker.threads.order import ThreadMember, each_once, oldest_first
from tests.support.mail_parts import mail, read

SECOND = datetime(2026, 1, 1, tzinfo=UTC)


def member(uid, *, is_work, folder="INBOX"):
    place = {"folder": folder, "uid": uid, "uidvalidity": 1, "message_id": f"<{uid}@partner.test>"}
    described = ThreadMail(**place, fingerprint=f"{uid:032}", author="correspondent", is_work=is_work, arrived=SECOND)
    return ThreadMember(described, read(mail()))


@pytest.mark.parametrize("unread", list(itertools.product((False, True), repeat=2)))
def test_reading_one_of_two_mails_of_the_same_second_does_not_make_the_other_the_newer(unread):
    members = [member(2, is_work=unread[0]), member(1, is_work=unread[1])]
    assert [each.mail.uid for each in oldest_first(members)] == [1, 2]


def test_unread_mail_follows_what_was_filed_elsewhere_in_the_same_second():
    members = [member(1, is_work=True), member(2, is_work=False, folder="Archive")]
    assert [each.mail.folder for each in oldest_first(members)] == ["Archive", "INBOX"]


@pytest.mark.parametrize(("folders", "kept"), [(("Junk", "Trash"), "Junk"), (("Archive", "INBOX"), "INBOX")])
def test_the_copy_that_is_shown_does_not_depend_on_which_folder_was_read_first(folders, kept):
    copies = [member(1, is_work=False, folder=folder) for folder in folders]
    assert [each.mail.folder for order in (copies, copies[::-1]) for each in each_once(order)] == [kept, kept]
