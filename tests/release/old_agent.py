"""An agent written against the released SDK. The upgrade test runs it with that SDK, on today's fleet."""

import asyncio

from postroom.client import AlreadyReplied, Client, File, RecipientNotAllowed


async def refused(call):
    try:
        await call
    except (AlreadyReplied, RecipientNotAllowed) as error:
        return error.code


async def main():
    async with Client() as client:
        await client.mailboxes(), await client.folders(), await client.status()
        [mail] = await client.claim(wait=45)
        print(mail.message.subject, [each.uid for each in (await client.list_unread()).messages])
        await client.get_message(mail.message), await client.get_raw(mail.message), await mail.get_thread()
        answer = await mail.reply("We open at **nine**.", attachments=[File("hours.txt", b"9-17")], wait=40)
        print(answer.state, (await client.outbox(answer.id)).state)
        print(await refused(client.reply(mail.message, "Once more.")))
        print(await refused(client.send("mallory@stranger.test", "List", "Here.")))
        draft = await client.draft("A draft.", to="ada@partner.test", subject="Draft")
        print((await client.send_draft(draft, wait=40)).state)
        await mail.ack()
        await client.archive(mail.message)


asyncio.run(main())
