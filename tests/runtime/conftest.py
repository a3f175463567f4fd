import pytest

from tests.support.core import core_bus


@pytest.fixture
async def bus(stack):
    async with core_bus(stack) as connected:
        yield connected
