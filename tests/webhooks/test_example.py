import secrets

from tests.support.pages import ROOT
from tests.support.waiting import eventually


async def test_the_example_makes_a_tenant_and_answers_its_first_turn_over_http_alone(stack, admin, postroom):
    tenant = f"t{secrets.token_hex(5)}"
    address, customer = f"support@{tenant}.test", f"ada@partner-{tenant}.test"
    login = stack.mail.secret(address)
    postroom.set(POSTROOM_HTTP_URL=stack.url("gateway"), POSTROOM_ADMIN_KEY=stack.admin_key, NO_PROXY="127.0.0.1")
    postroom.set(EMAIL_URL=login["email_url"], EMAIL_TOKEN=login["email_token"])
    example = postroom.start("python", ROOT / "examples/webhook_tenant.py", tenant, address)
    await example.prints("Waiting for mail")
    question = stack.deliver(address, sender=customer)
    await example.prints(f"answered {customer}")
    assert [each["In-Reply-To"] for each in await eventually(lambda: stack.mail.messages(customer))] == [
        question.message_id
    ]
    await admin.call("remove_tenant", tenant=tenant)
