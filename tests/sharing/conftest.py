import pytest
from support.sharing import SITES


@pytest.fixture(params=SITES, ids=["worker alone", "gateway"])
def site(request):
    """Makes a site. A test that takes this must hold for a worker alone and for a gateway."""
    return request.param
