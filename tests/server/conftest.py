import pytest

from tests.serving import in_thread


@pytest.fixture
def server(address, clock):
    with in_thread(address, clock=clock) as served:
        yield served
