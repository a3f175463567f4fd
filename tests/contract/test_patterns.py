import re
from pathlib import Path

import pytest

import postroom
from postroom.contract import requests
from postroom.contract.answers import FORMS, parse_request
from postroom.contract.errors import Invalid


def test_every_pattern_of_a_field_has_its_words():
    source = "".join(path.read_text() for path in Path(postroom.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'\bpattern=r"([^"]+)"', source)) == FORMS.keys()


@pytest.mark.parametrize(
    ("model", "request_", "words"),
    [
        (requests.SetFlags, {"uid": 1, "add": ["needs review"]}, "add.0: must be a flag such as"),
        (requests.Upload, {"data": "", "content_type": "pdf"}, "content_type: must be a media type such as"),
        (requests.Search, {"header": {"List-Id:": "x"}}, "must be a header's name"),
    ],
)
def test_a_value_of_the_wrong_form_is_answered_in_words(model, request_, words):
    with pytest.raises(Invalid, match=words) as refusal:
        parse_request(model, request_)
    assert "[A-Z" not in refusal.value.message
