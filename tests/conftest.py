import pytest

from sot.runtime import settings

settings.raise_faults = True


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param
