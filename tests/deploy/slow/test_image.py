"""The Dockerfile, really built, and compose.yaml's containers started from it."""

import os
import re
import shutil
from contextlib import closing

import pytest

from postroom.dev import lmtp
from tests.deploy.compose import ENTRYPOINT, Project
from tests.deploy.demo import assert_the_agent_answers, call, read
from tests.deploy.host import HTTP, watched
from tests.deploy.slow.image import ImageHost, Images
from tests.support.mail_parts import pdf
from tests.support.mails import with_attachments

pytestmark = [
    pytest.mark.timeout(3600),
    pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("buildah"), reason="This needs root, and buildah."),
]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    yield Images(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def image(images):
    return images.build("postroom")


@pytest.fixture(scope="module")
def project(nats, images, image, tmp_path_factory):
    built = {"postroom:local": image, "postroom-demo-mail:local": images.build("demo-mail", "--target=demo-mail")}
    with closing(ImageHost(tmp_path_factory.mktemp("host"), nats, built)) as host, watched(host):
        started = Project(host)
        started.up("demo")
        yield started


def test_the_image_runs_postroom_as_a_numeric_user_and_holds_no_source_or_test_tools(images, image):
    assert (image.config["User"], image.config["Entrypoint"]) == ("10001:10001", ENTRYPOINT)
    printed = images.buildah("run", "--isolation=chroot", image.container, "sh", "-c", "id -u && postroom --version")
    assert printed.startswith("10001\npostroom ")
    installed = {path.name for path in image.root.glob("opt/postroom/lib/*/site-packages/*")}
    assert "postroom" in installed
    assert not installed & {"pip", "pytest", "aiosmtpd", "hatchling"}
    assert not (image.root / "source").exists()


def test_a_container_cannot_write_even_to_a_folder_of_its_own_user(project):
    container = project.container("cli", "cli")
    container.arguments = ["touch", "/var/lib/postroom/archive/file"]
    assert "Read-only file system" in project.host.run(container)[1]


def test_a_mail_passes_through_services_started_from_the_image(project):
    assert_the_agent_answers(project)
    project.run("cli", "selftest", "--gateway=http://gateway:8000")


def test_the_image_has_the_consoles_files_and_what_it_takes_to_read_a_pdf(project):
    gateway = project.url("gateway", 8000)
    page = HTTP.get(f"{gateway}/console", follow_redirects=True).text
    assert HTTP.get(gateway + re.search(r'rel="stylesheet" href="(.*?)"', page)[1]).is_success

    invoice = ("invoice.pdf", pdf("BT /F 12 Tf 50 700 Td (Total: 40 EUR) Tj ET"))
    mail = with_attachments("shop@shop.test", "ada@partner.test", [invoice], "Invoice")
    lmtp.deliver(project.host.address("mail-1"), 1024, "shop@shop.test", ["ada@partner.test"], mail)
    key = read(project, "demo/partner.ada")
    (found,) = call(project, key, "search", subject="Invoice")["result"]["messages"]
    answer = call(project, key, "get_attachment", uid=found["uid"], index=0, format="markdown")
    assert answer["result"]["markdown"] == "Total: 40 EUR"


def test_the_services_stop_cleanly(project):
    statuses = project.down()
    assert {name for name, status in statuses.items() if status} <= {"agent-1", "nats-1"}
