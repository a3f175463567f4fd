import json

from postroom.cli.main import run
from tests.support.mail_parts import file_part, mail, multipart, part, read

INVOICE = mail(
    "Subject: =?utf-8?q?Gr=C3=BC=C3=9Fe=1B[2J?=",
    "Authentication-Results: mx.test; dkim=pass header.d=partner.test",
    content=multipart("mixed", part("text/html", "<b>Pay</b><p hidden>SECRET"), file_part("a/b", b"123", "bill.pdf")),
)


def saved(folder, name, raw):
    (folder / name).write_bytes(raw)
    return str(folder / name)


def test_each_file_is_one_line_of_json_whatever_it_holds(tmp_path, capfd):
    mails = [INVOICE, b"", bytes(range(256))]
    assert run(["render", *(saved(tmp_path, f"{n}.eml", raw) for n, raw in enumerate(mails)), "--json"]) == 0
    lines = capfd.readouterr().out.splitlines()
    assert lines == [read(raw).model_dump_json() for raw in mails]
    assert json.loads(lines[0])["from"] == ["ada@partner.test"]


def test_a_person_sees_the_facts_and_the_body_and_no_control_code(tmp_path, capfd):
    assert run(["render", saved(tmp_path, "a.eml", INVOICE), "--trust", "mx.test"]) == 0
    shown = capfd.readouterr().out
    assert all(fact in shown for fact in ("Grüße", "dkim=pass", "bill.pdf (a/b, 3 bytes)", "Hidden text", "**Pay**"))
    assert "SECRET" not in shown
    assert "\x1b" not in shown


def test_a_missing_file_is_named_and_the_others_are_still_shown(tmp_path, capfd):
    files = [str(tmp_path / "gone.eml"), saved(tmp_path, "a.eml", INVOICE)]
    assert run(["render", *files, "--json", "--include", "Text, html"]) == 1
    out, err = capfd.readouterr()
    assert json.loads(out)["text"] == "Pay"
    assert "gone.eml: No such file" in err


def test_an_unknown_form_of_the_body_is_refused(tmp_path, capfd):
    assert run(["render", saved(tmp_path, "a.eml", INVOICE), "--include", "pdf"]) != 0
    assert "'pdf' is not text, html, new_text or links" in capfd.readouterr().err
