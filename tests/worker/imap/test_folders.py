from postroom.contract.fleet import SpecialFolders
from postroom.worker.imap.folders import Folder, FolderList

UNNAMED = SpecialFolders()


def catalogue(names, delimiter="/", **namespaces):
    listed = [Folder(name, name.encode(), delimiter, frozenset(marks.split())) for name, marks in names.items()]
    return FolderList(listed, **namespaces)


def test_a_setting_goes_before_a_mark_and_a_mark_before_a_usual_name():
    found = catalogue({"INBOX": "", "Sent": "", "Outgoing": "sent", "Mine": "", "SPAM": ""})
    assert found.roles(UNNAMED) == {"INBOX": "inbox", "Outgoing": "sent", "SPAM": "junk"}
    assert found.special("sent", SpecialFolders(sent="Mine")).name == "Mine"


def test_gmail_archives_into_all_mail():
    found = catalogue({"[Gmail]": "noselect", "[Gmail]/All Mail": "all", "[Gmail]/Bin": "trash"})
    assert found.roles(UNNAMED) == {"INBOX": "inbox", "[Gmail]/All Mail": "archive", "[Gmail]/Bin": "trash"}


def test_a_namespace_prefix_may_be_left_out():
    names = {"INBOX": "", "INBOX.Trash": "", "INBOX.Trash.Old": "", "INBOX.Trashy": "", "user.boss": ""}
    found = catalogue(names, ".", personal=["INBOX."], foreign=["user.", ""])
    assert "user.boss" not in found.folders
    assert (found.find("Trash").name, found.new("Orders").name) == ("INBOX.Trash", "INBOX.Orders")
    assert [name for name, each in found.folders.items() if found.is_trash(each, UNNAMED)] == list(names)[1:3]


def test_a_spelling_that_could_mean_two_folders_means_neither():
    found = catalogue({"Orders": "", "ORDERS": ""})
    assert found.find("orders") is None and found.find("ORDERS").name == "ORDERS"
