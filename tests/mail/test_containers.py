import base64
import struct

import compressed_rtf
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.serialization import pkcs7
from hypothesis import given
from hypothesis import strategies as st

from postroom.mail import limits
from postroom.mail.attachments import extract_attachment
from postroom.mail.documents.convert import convert_attachment
from tests.support.mail_parts import docx, file_part, mail, multipart, part, read, zipped

TEXT = part("text/plain", "The order is attached.")
INNER = multipart("mixed", part("text/plain", "Please cancel."), file_part("text/csv", b"id\n8812", "contract.csv"))


def attached(name, data, *others, content_type="application/octet-stream"):
    return mail(content=multipart("mixed", *others, file_part(content_type, data, name)))


def listed(raw):
    return [(one.filename, one.inside) for one in read(raw).attachments]


def markdown(raw, **which):
    return convert_attachment(*extract_attachment(raw, **which)).data.decode()


def test_the_files_of_a_zip_are_listed_after_the_mails_own_and_can_be_read():
    files = {"2026/Grüße.txt": b"Hello", "../../x.docx": docx("<w:p><w:r><w:t>Offer</w:t></w:r></w:p>"), "empty/": b""}
    data = zipped(files | {"more.zip": zipped({"deep.txt": b"x"})})
    raw = mail(content=multipart("mixed", TEXT, file_part("a/b", data, "a.ZIP"), file_part("a/b", b"x", "b.bin")))
    assert listed(raw) == [("a.ZIP", None), ("b.bin", None), ("2026_Grüße.txt", 0), ("x.docx", 0), ("more.zip", 0)]
    assert (markdown(raw, index=2), markdown(raw, filename="x.docx")) == ("Hello", "Offer")
    assert "| 2026_Grüße.txt | 5 |" in markdown(raw, index=0)
    assert extract_attachment(raw, index=0)[1] == data
    assert read(raw).markdown == "The order is attached."


def test_a_word_file_is_not_opened_as_a_zip():
    assert listed(attached("a.docx", docx(""), content_type="application/zip")) == [("a.docx", None)]


def changed_entry(data, offset, value):
    place = data.index(b"PK\x01\x02") + offset
    return data[:place] + value + data[place + len(value) :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zipped({str(number): b"" for number in range(limits.ZIP_FILES + 1)}), "more than 1000 files"),
        (changed_entry(zipped({"a": b"x"}), 24, struct.pack("<I", limits.ZIP_BYTES + 1)), "more than 128 MiB"),
        (b"PK\x03\x04", "damaged"),
    ],
    ids=["files", "bytes", "damaged"],
)
def test_a_zip_that_cannot_be_opened_is_still_an_attachment_and_a_warning_says_why(data, cause):
    message = read(attached("a.zip", data, TEXT))
    assert (len(message.attachments), message.markdown) == (1, "The order is attached.")
    assert cause in message.warnings[0]


@pytest.mark.parametrize(
    ("offset", "value", "cause"), [(8, b"\x01", "password"), (10, b"\x0c", "Deflate"), (24, b"\x09\0\0\0", "damaged")]
)
def test_a_file_that_is_locked_or_lies_about_its_size_is_listed_and_refused(offset, value, cause):
    raw = attached("a.zip", changed_entry(zipped({"a.txt": bytes(10**6)}), offset, value))
    assert listed(raw)[1] == ("a.txt", 0)
    with pytest.raises(ValueError, match=cause):
        extract_attachment(raw, index=1)


def attribute(name, value):
    return struct.pack("<BHHI", 1, name, 6, len(value)) + value + struct.pack("<H", sum(value) % 65536)


def properties(name, *values):
    named = struct.pack("<HH", 3, 0x8001) + bytes(16) + struct.pack("<II", 1, 2) + b"x\0\0\0" + bytes(4)
    listed = [struct.pack("<HHII", kind, id_, 1, len(one)) + one + bytes(-len(one) % 4) for kind, id_, one in values]
    return attribute(name, struct.pack("<I", len(values) + 1) + named + b"".join(listed))


def winmail(*attributes):
    return b"\x78\x9f\x3e\x22\x01\x00" + attribute(0x9007, struct.pack("<II", 1252, 0)) + b"".join(attributes)


def rtf(source):
    return properties(0x9003, (0x102, 0x1009, compressed_rtf.compress(source)))


ORDER = attribute(0x9002, bytes(14)) + attribute(0x8010, b"GR\xdcSSE~1.TXT\0") + attribute(0x800F, b"40 bolts")
LONG_NAME = properties(0x9005, (0x1F, 0x3707, "Grüße aus Köln.txt\0".encode("utf-16-le")))


@pytest.mark.parametrize(("more", "name"), [(b"", "GRÜSSE~1.TXT"), (LONG_NAME, "Grüße aus Köln.txt")])
def test_the_files_of_a_winmail_dat_are_listed_and_its_body_is_not_repeated(more, name):
    raw = attached("winmail.dat", winmail(attribute(0x800C, b"The order is attached.\0"), ORDER, more), TEXT)
    assert listed(raw) == [("winmail.dat", None), (name, 0)]
    assert (markdown(raw, filename=name), read(raw).markdown) == ("40 bolts", "The order is attached.")


@pytest.mark.parametrize(
    "body",
    [
        attribute(0x800C, b"Gr\xfc\xdfe <3\0"),
        properties(0x9003, (0x102, 0x1013, "<p>Grüße &lt;3<i hidden>SECRET".encode())),
        rtf(rb"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}{\*\generator x}Gr\'fc\u223?e{\v SECRET} <3\par}"),
        rtf(rb"{\rtf1\fromhtml1{\*\htmltag <p hidden>}SECRET{\*\htmltag </p>}\htmlrtf x\htmlrtf0 Gr\'fc\'dfe <3}"),
    ],
    ids=["plain", "html", "rtf", "html in rtf"],
)
def test_a_body_that_is_only_in_winmail_dat_is_read_without_hidden_text(body):
    assert read(attached("winmail.dat", winmail(body), part("text/plain", " "))).markdown == "Grüße <3"


def test_a_mail_inside_winmail_dat_can_be_read_with_its_files():
    inner = bytes(16) + winmail(attribute(0x800C, b"The pump leaks."), ORDER)
    data = winmail(attribute(0x9002, bytes(14)), properties(0x9005, (0x0D, 0x3701, inner), (0x1E, 0x3001, b"Pump")))
    raw = attached("winmail.dat", data, TEXT)
    assert listed(raw) == [("winmail.dat", None), ("Pump", 0), ("GRÜSSE~1.TXT", 1)]
    assert markdown(raw, index=1).startswith("The pump leaks.")


def signed(content):
    authority = trustme.CA()
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    builder = pkcs7.PKCS7SignatureBuilder().set_data(content)
    builder = builder.add_signer(x509.load_pem_x509_certificate(authority.cert_pem.bytes()), key, hashes.SHA256())
    return builder.sign(serialization.Encoding.DER, [pkcs7.PKCS7Options.Binary])


def streamed(content, kind=2):
    """As Outlook and Thunderbird write it: lengths left open, and the content in pieces."""
    start = (
        f"3080 06092a864886f70d01070{kind} a080 3080 020101 3180 3003060100 0000 3080 06092a864886f70d010701 a080 2480"
    )
    pieces = (content[start : start + 50] for start in range(0, len(content), 50))
    return bytes.fromhex(start) + b"".join(bytes([4, len(piece)]) + piece for piece in pieces) + bytes(12)


def smime(data):
    return mail(content=part("application/x-pkcs7-mime", base64.encodebytes(data), "Content-Transfer-Encoding: base64"))


@pytest.mark.parametrize("sign", [signed, streamed])
def test_an_opaque_signature_is_opened(sign):
    raw = smime(sign(INNER))
    assert (read(raw).markdown, read(raw).warnings) == ("Please cancel.", [])
    assert extract_attachment(raw, filename="contract.csv")[1] == b"id\n8812"


def test_signed_content_cannot_change_who_the_mail_is_from():
    assert read(smime(streamed(b"From: boss@acme.test\r\n" + INNER))).from_ == ["ada@partner.test"]


def test_a_signed_file_is_listed_and_encrypted_mail_says_so():
    assert listed(attached("bill.xml.p7m", signed(b"<bill/>"))) == [("bill.xml.p7m", None), ("bill.xml", 0)]
    assert "encrypted" in read(smime(streamed(b"", kind=3))).warnings[0]


def test_containers_in_each_other_are_opened_only_so_far():
    raw = INNER
    for _ in range(limits.CONTAINERS + 1):
        raw = part("application/pkcs7-mime", streamed(raw))
    assert "more than 20 containers" in read(mail(content=raw)).warnings[0]


SAMPLES = {"a.zip": zipped({"a.txt": b"text"}), "winmail.dat": winmail(rtf(b"{\\rtf1 x}"), ORDER, LONG_NAME)}
SAMPLES["smime.p7m"] = streamed(INNER)


@given(st.sampled_from(list(SAMPLES)), st.lists(st.tuples(st.integers(0, 250), st.binary(max_size=4)), max_size=4))
def test_a_damaged_container_never_costs_the_rest_of_the_mail(name, edits):
    data = SAMPLES[name]
    for position, noise in edits:
        data = data[:position] + noise + data[position + max(len(noise), 1) :]
    message = read(attached(name, data, part("text/html", "<b>Hello</b>")))
    assert message.markdown.startswith("**Hello**")
    assert message.attachments[0].size == len(data)
