import asyncio
from contextlib import suppress

from postroom.client import Client, RecipientNotAllowed, Superseded, TakenOver


async def main() -> None:
    async with Client() as client:  # POSTROOM_URL and POSTROOM_API_KEY, also from .env
        async for turn in client.turns():  # Acknowledged when the body completes.
            if turn.reason != "mail" or "refund" in await turn.transcript():
                await turn.hand_off("This needs a person.")
                continue
            with suppress(Superseded, TakenOver, RecipientNotAllowed):
                answer = await turn.reply("Thank you for your mail. We are **on it**.")
                print(f"answered {turn.correspondent}: {answer.state}", flush=True)


asyncio.run(main())
