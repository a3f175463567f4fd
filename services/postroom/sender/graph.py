"""The Microsoft Graph transport: make a draft, which delivers nothing, and then send that draft.

Graph has no envelope and no idempotency key. So a draft is sent only if Graph itself lists exactly the judged
recipients on it, and its immutable id, which becomes that of the copy in Sent, later shows whether it went out.
"""

import asyncio
import base64
import contextlib
import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Self
from urllib.parse import quote

import httpx

from postroom.contract.pages import json_object, read_at_most
from postroom.runtime.hosts import HostRules
from postroom.runtime.secret import Login
from postroom.runtime.server_refusals import Refusal, classify_graph
from postroom.runtime.tenant_http import tenant_http
from postroom.sender.graph_draft import (
    MAX_MIME,
    DetachedFile,
    addresses_on,
    detach_attachments,
    recipient_fields,
    wire_addresses,
)
from postroom.sender.outcome import Result, Results, for_all
from postroom.sender.stored_mail import StoredMail
from postroom.sender.transport import LoginRefused, Unreachable, refused_result, server_words

_MAX_POSTED_ATTACHMENT = 3 * 2**20 - 4096
"""In base64 this still fits a request of 4 MiB. An upload session is refused for a file under 3 MiB."""
_UPLOAD_BYTES = 2 * 2**20
_MAX_ANSWER = 16 * 2**20
_CLEAN_UP_SECONDS = 5
_REFUSED_LOGIN_SECONDS = 900
_UPLOAD_HOSTS = re.compile(r"outlook\.office(365)?\.(com|us)|partner\.outlook\.cn")
_DRAFT_ID = re.compile(r"[\w=+/-]{1,512}", re.ASCII)


class _Refused(Exception):
    """Graph answered, and not with success."""

    def __init__(self, status: int, refusal: Refusal, words: str) -> None:
        super().__init__(words)
        self.status, self.refusal = status, refusal


class GraphTransport:
    size_limit = None
    reusable = True

    def __init__(self, login: Login, http: httpx.AsyncClient, timeout: float, large_mail: asyncio.Semaphore) -> None:
        """`large_mail` bounds how many large mails this process has in memory, since each is taken apart whole."""
        self.server = login.server
        self.transactions = 0
        self.draft_id: str | None = None
        self._message_id: str | None = None
        self._token, self._timeout, self._large_mail = login.password, timeout, large_mail
        self._mailbox_url = f"https://{login.server}/v1.0/users/{quote(login.user, safe='@')}"
        self._http = http

    @classmethod
    async def open(
        cls, login: Login, tls: ssl.SSLContext, timeout: float, large_mail: asyncio.Semaphore, hosts: HostRules
    ) -> Self:
        if login.server.is_from_tenant:
            http = tenant_http(hosts, tls, timeout=None)
        else:
            http = httpx.AsyncClient(verify=tls, timeout=None, trust_env=False)
        transport = cls(login, http, timeout, large_mail)
        try:
            with transport._failures():
                try:
                    await transport._call("GET", "mailFolders/drafts", 200, params={"$select": "id"})
                except _Refused as refused:
                    if refused.refusal.kind == "final" or refused.status == httpx.codes.NOT_FOUND:
                        raise LoginRefused(f"{login.server} does not open this mailbox: {refused}") from None
                    raise
        except BaseException:
            await transport._http.aclose()
            raise
        return transport

    async def probe(self, sender: str) -> Result | None:
        """Make a draft and delete it. Only a mail that is sent can show the right to send."""
        with self._failures():
            try:
                await self._create(b"Subject: postroom doctor\r\n\r\n")
            except _Refused as refused:
                if refused.refusal.kind == "bad_login":
                    raise
                return refused_result(refused.refusal, str(refused))
        await self.reset()
        return None

    async def prepare(self, sender: str, recipients: Sequence[str], content: StoredMail) -> Results:
        self.transactions += 1
        with self._failures():
            try:
                async with self._large_mail if content.blob.size > MAX_MIME else contextlib.nullcontext():
                    failure = await self._make_draft(await content.read(), recipients)
            except _Refused as refused:
                if refused.refusal.kind == "bad_login":
                    raise
                return for_all(recipients, refused_result(refused.refusal, str(refused)))
        return for_all(recipients, Result("failed", failure)) if failure else {}

    async def submit(self, content: StoredMail, deadline: datetime, answer_seconds: float) -> Result:
        if (left := (deadline - datetime.now(UTC)).total_seconds()) <= 0 or (draft := self.draft_id) is None:
            return Result("deferred", "The deadline passed before the draft was sent.")
        self.draft_id = None  # From here on its id may be that of the copy in Sent, which `reset` must not delete.
        refused: _Refused | None = None
        try:
            timeout = httpx.Timeout(None, connect=left / 2)  # It holds once for TCP, and once for TLS.
            await self._call("POST", f"{_path(draft)}/send", 202, answer_seconds, timeout=timeout)
            return Result("sent", message_id=self._message_id)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            self.draft_id = draft
            return Result("deferred", f"The mail could not be handed to {self.server}: {_cause(error)}.")
        except (httpx.HTTPError, TimeoutError) as error:
            cause = _cause(error)
        except _Refused as error:
            refused, cause = error, f"it said {error}"
        # Graph is reported to send a mail at times although it answers 429 or 5xx, so the draft has the last word.
        is_draft = None
        with contextlib.suppress(Unreachable, LoginRefused):
            is_draft = await self._is_draft(draft)
        if is_draft is False:
            return Result("sent", message_id=self._message_id)
        if refused and refused.status // 100 == 4 and (is_draft or refused.status != httpx.codes.TOO_MANY_REQUESTS):
            self.draft_id = draft if is_draft else None
            if refused.refusal.kind == "bad_login" and refused.status == httpx.codes.FORBIDDEN:
                reason = f"The grant may not send: it needs Mail.Send. {refused}"
                return Result("deferred", reason, pause=_REFUSED_LOGIN_SECONDS)
            return refused_result(refused.refusal, str(refused))
        return Result("uncertain", f"{self.server} was told to send the mail, and may have done so: {cause}.")

    async def was_sent(self, draft_id: str, *, discard: bool = False) -> bool:
        is_draft = await self._is_draft(draft_id)
        if is_draft and discard:
            self.draft_id = draft_id
            await self.reset()
        return is_draft is False

    async def reset(self) -> None:
        draft, self.draft_id = self.draft_id, None
        if draft:
            with contextlib.suppress(httpx.HTTPError, TimeoutError, _Refused):
                await self._call("DELETE", _path(draft), 204, _CLEAN_UP_SECONDS)

    async def close(self) -> None:
        try:
            await self.reset()
        finally:
            await self._http.aclose()

    async def _make_draft(self, mail: bytes, recipients: Sequence[str]) -> str | None:
        """Why the mail cannot go this way, if it cannot."""
        attachments: list[DetachedFile] = []
        if len(mail) > MAX_MIME:
            mail, attachments = await asyncio.to_thread(detach_attachments, mail)
        if len(mail) > MAX_MIME:
            return f"Without its attachments the mail is {len(mail)} bytes, and Graph takes at most {MAX_MIME}."
        draft, path = await self._create(mail)
        wanted = wire_addresses(recipients)
        if addresses_on(draft) != wanted:
            draft = await self._call("PATCH", path, 200, json=recipient_fields(mail, wanted))
        if difference := addresses_on(draft) ^ wanted:
            names = server_words(", ".join(sorted(difference)))
            return f"Graph's draft does not have exactly the judged recipients. They differ in: {names}"
        for attachment in attachments:
            await self._attach(path, attachment)
        return None

    async def _create(self, mail: bytes) -> tuple[dict[str, Any], str]:
        """The draft, and its path."""
        draft = await self._call("POST", "messages", 201, content=base64.b64encode(mail), content_type="text/plain")
        if not (isinstance(draft_id := draft.get("id"), str) and _DRAFT_ID.fullmatch(draft_id)):
            raise Unreachable(f"{self.server} gave the draft no id.")
        self.draft_id, self._message_id = draft_id, str(draft.get("internetMessageId"))
        return draft, _path(draft_id)

    async def _attach(self, path: str, attachment: DetachedFile) -> None:
        described, data = attachment
        if len(data) <= _MAX_POSTED_ATTACHMENT:
            file = {"@odata.type": "#microsoft.graph.fileAttachment", "contentBytes": base64.b64encode(data).decode()}
            await self._call("POST", f"{path}/attachments", 201, json={**file, **described})
            return
        item = {"AttachmentItem": {"attachmentType": "file", "size": len(data), **described}}
        session = await self._call("POST", f"{path}/attachments/createUploadSession", 201, json=item)
        url = httpx.URL(str(session.get("uploadUrl")))
        is_graph = (url.host, url.port or 443) == (self.server.host, self.server.port)
        if url.scheme != "https" or not (is_graph or _UPLOAD_HOSTS.fullmatch(url.host)):
            raise Unreachable(f"{self.server} asks for an upload to a host that is not Microsoft's.")
        for start in range(0, len(data), _UPLOAD_BYTES):
            end = min(start + _UPLOAD_BYTES, len(data))
            # The URL has a token of its own, and Graph's must not go with it.
            headers = {
                "Content-Type": "application/octet-stream",
                "Content-Range": f"bytes {start}-{end - 1}/{len(data)}",
            }
            await self._request("PUT", url, 201 if end == len(data) else 200, None, headers, content=data[start:end])

    async def _is_draft(self, draft_id: str) -> bool | None:
        """None if Graph has no such mail, which proves nothing: the copy in Sent can come late."""
        with self._failures():
            try:
                mail = await self._call("GET", _path(draft_id), 200, params={"$select": "isDraft"})
            except _Refused as refused:
                if refused.status == httpx.codes.NOT_FOUND or refused.refusal.kind == "final":
                    return None
                raise
        return is_draft if isinstance(is_draft := mail.get("isDraft"), bool) else None

    async def _call(
        self, method: str, path: str, success: int, seconds: float | None = None, content_type: str = "", **options: Any
    ) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self._token}", "Prefer": 'IdType="ImmutableId"'}
        headers |= {"Content-Type": content_type} if content_type else {}
        return await self._request(method, f"{self._mailbox_url}/{path}", success, seconds, headers, **options)

    async def _request(
        self,
        method: str,
        url: httpx.URL | str,
        success: int,
        seconds: float | None,
        headers: Mapping[str, str],
        **options: Any,
    ) -> dict[str, Any]:
        """Raises `_Refused` for any status but `success`: a failure is reported to have come as 200."""
        async with (
            asyncio.timeout(seconds or self._timeout),
            self._http.stream(method, url, headers={**headers, "Accept-Encoding": "identity"}, **options) as response,
        ):
            answer = json_object(await read_at_most(_MAX_ANSWER, response.aiter_raw()))
        if (status := response.status_code) == success:
            return answer
        error = answer["error"] if isinstance(answer.get("error"), dict) else {}
        code = str(error.get("code", response.reason_phrase))
        words = server_words(f"{status} {code} {error.get('message', '')}", [self._token])
        raise _Refused(status, classify_graph(status, code, response.headers.get("Retry-After", "")), words)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except _Refused as refused:
            if refused.refusal.kind == "bad_login" and self.transactions <= 1:  # Later, the token may just have ended.
                raise LoginRefused(f"{self.server} refused the login: {refused}") from None
            raise Unreachable(f"{self.server} cannot be used now: {refused}", refused.refusal.wait) from None
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            raise Unreachable(f"Graph at {self.server} cannot be used: {_cause(error)}.") from None


def _path(draft_id: str) -> str:
    return f"messages/{quote(draft_id, safe='=')}"


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "it did not answer in time"
    return server_words(str(error)).rstrip(".") if isinstance(error, httpx.ConnectError) else "the connection broke"
