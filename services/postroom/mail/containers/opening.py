"""Open the containers among a mail's parts, within the limits. One that cannot be opened stays a plain attachment."""

from postroom.mail import limits
from postroom.mail.characters import Warnings, one_line
from postroom.mail.containers import smime, tnef
from postroom.mail.containers.files import SMIME, TNEF, ZIP, InnerFile, multipart_of, type_by_name
from postroom.mail.mime import Part, parse_header, parse_mail

_KINDS = {
    **dict.fromkeys((ZIP, "application/x-zip-compressed", "application/x-zip"), ZIP),
    **dict.fromkeys((TNEF, "application/vnd.ms-tnef"), TNEF),
    **dict.fromkeys((SMIME, "application/x-pkcs7-mime"), SMIME),
}


def container_kind(content_type: str, name: str) -> str | None:
    """The name counts first, since Word files are ZIP files too and senders often state no useful type."""
    by_name = TNEF if name.lower() in ("winmail.dat", "win.dat") else type_by_name(name)
    return _KINDS.get(by_name or content_type) or (
        None if by_name and "zip" in content_type else _KINDS.get(content_type)
    )


def open_containers(root: Part, warnings: Warnings) -> None:
    """Set each container's `contents`. What a ZIP holds is not opened in turn."""
    waiting, opened, unpacked = [root], 0, 0
    while waiting:
        for part in waiting.pop().walk():
            if part.children or not (kind := container_kind(part.content_type, part.filename)):
                continue
            try:
                if opened >= limits.CONTAINERS or unpacked > limits.MAIL_BYTES:
                    raise ValueError(f"The mail has more than {limits.CONTAINERS} containers, or too much in them.")
                data = part.data()
                opened, unpacked = opened + 1, unpacked + len(data)
                part.contents = open_container(kind, part.filename, data, warnings)
            except ValueError as error:
                warnings.add(f"{one_line(part.filename, warnings)[:60] or 'An attachment'} was not opened. {error}")
            waiting += [part.contents] if part.contents and kind != ZIP else []


def open_container(kind: str, name: str, data: bytes, warnings: Warnings) -> Part:
    """Raises ValueError, naming the cause."""
    if kind == TNEF:
        return tnef.contents(data, warnings)
    if kind == ZIP:
        from postroom.mail.containers.zip_file import files_in

        return multipart_of(files_in(data))
    content = smime.signed_content(data)
    header = parse_header(content[: 4 * limits.KIB], Warnings())
    if any(field.startswith("content-") for field in header.fields) or name.lower() in ("", "smime.p7m"):
        return parse_mail(content, warnings)
    return multipart_of([InnerFile(name.rpartition(".")[0], len(content), lambda: content)])  # Such as invoice.pdf.p7m.
