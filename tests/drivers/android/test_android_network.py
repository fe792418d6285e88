"""Phones on the network. The stand-in adb opens no connection to their addresses."""

import pytest
from support.android_sdk import free_port

from simlease.config.constraints import check_constraints
from simlease.config.settings import Android, Settings
from simlease.drivers import SimleaseError
from simlease.drivers.android.phones import AndroidPhoneDriver

ADDRESS = "127.0.0.1:5999"


async def test_a_phone_is_redialled_and_another_at_its_address_is_left_alone(sdk, host):
    settings = {"phone_adb_port": free_port(), "phone_wait_ms": 200}
    driver = AndroidPhoneDriver(Android(network_devices=(ADDRESS,), **settings), host)
    unlisted = AndroidPhoneDriver(Android(**settings), host)
    with pytest.raises(SimleaseError, match=r"not in android\.networkDevices"):
        await unlisted.enrol("dev_1", ADDRESS)
    assert sdk.calls("connect") == []
    with pytest.raises(SimleaseError, match="cannot connect"):
        await driver.enrol("dev_1", ADDRESS)
    sdk.join_network(ADDRESS, "unknown")
    with pytest.raises(SimleaseError, match="no hardware serial"):
        await driver.enrol("dev_1", ADDRESS)
    sdk.join_network(ADDRESS, "R58M")
    phone, _ = await driver.enrol("dev_1", ADDRESS)

    sdk.join_network(ADDRESS, "OTHER", packages=["org.example.theirs"])
    health = await driver.check(phone)
    assert (health.state, "is OTHER, not R58M" in health.reason) == ("absent", True)
    with pytest.raises(SimleaseError, match="is OTHER"):
        await driver.reset(phone)
    assert sdk.packages(ADDRESS) == ["org.example.theirs"]

    sdk.join_network(ADDRESS, "R58M", packages=["org.example.added"])
    await driver.reset(phone)
    assert sdk.packages(ADDRESS) == []
    assert (await unlisted.check(phone)).state == "absent"


@pytest.mark.parametrize(
    ("address", "is_good"),
    [
        *((each, True) for each in (ADDRESS, "phone-1.example:5555", "[::1]:5555")),
        *((each, False) for each in ("phone", "-a:1", "a b:1", "a:0", "a:65536", "a:1\n", "")),
    ],
)
def test_an_address_is_a_host_and_a_port(address, is_good):
    problems = list(check_constraints(Settings(android=Android(network_devices=(address,)))))
    assert (problems == []) == is_good
