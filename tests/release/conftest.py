import pytest

from tests.release.released import NotInHistory, Released


@pytest.fixture(scope="session")
def released(installed_servers, tmp_path_factory):
    try:
        return Released(tmp_path_factory.mktemp("released"))
    except NotInHistory as error:
        pytest.skip(f"The upgrade from the last release was not tested: {error}.")
