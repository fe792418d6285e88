"""Output recorded from real tools, against the facts that its README states."""

from simlease.contract.records import Want
from simlease.core.matching import resolve
from simlease.drivers import Offer
from simlease.drivers.ios import devicectl_output, simctl_output
from simlease.drivers.ios.catalog import pairings


def phones(document):
    return devicectl_output.parse_phones(devicectl_output.parse_result(document))


def test_the_ios_16_listing_gives_its_pairings_classes_and_devices(sample):
    listing = simctl_output.parse_listing(sample("simctl-list-ios16.json"), "runtimes")
    assert len(listing.models) == 8
    assert [runtime.is_available for runtime in listing.runtimes] == [True] * 4
    assert sum(runtime.name.startswith("iOS") for runtime in listing.runtimes) == 3
    found = {}
    for spec, pairing in pairings(listing, {}).items():
        model = (spec.model.partition(" (")[0], pairing.kind.device_class)
        found.setdefault(model, []).append(spec.os_version)
    assert {model: versions for model, versions in found.items() if model[1] != "watch"} == {
        ("iPhone 8", "phone"): ["16.0", "13.7", "12.4"],
        ("iPhone 6", "phone"): ["12.4"],
        ("iPhone 13", "phone"): ["16.0"],
        ("iPad Air", "tablet"): ["16.0"],
        ("iPod touch", "phone"): ["13.7", "12.4"],
    }
    assert [simulator.state for simulator in listing.simulators] == ["Shutdown"] * 6
    unavailable = {s.runtime.rpartition(".")[2] for s in listing.simulators if not s.is_available}
    assert unavailable == {"iOS-16-0", "tvOS-15-0"}


def test_a_model_resolves_to_the_newest_runtime_that_supports_it(sample):
    listing = simctl_output.parse_listing(sample("simctl-list-runtimes-ios27.json"), "runtimes")
    found = pairings(listing, {})
    offer = Offer(kinds=tuple(p.kind for p in found.values()), max_running=1, max_devices=1)

    def best(model):
        spec = resolve(Want("ios", model), offer).best.spec
        return found[spec].model_id.rpartition(".")[2], spec.os_version

    assert [spec.model for spec in found if spec.os_version == "27.1"] == ["iPhone Duo"]
    assert best("iPhone 14 Pro") == ("iPhone-14-Pro", "16.4")
    assert best("iPhone X\u0280") == best("iphone xr") == ("iPhone-XR", "16.4")
    assert best("iPad Pro (12.9-inch) (1st generation)") == ("iPad-Pro", "16.4")


def test_noise_before_a_listing_is_passed_over(sample):
    listing = simctl_output.parse_listing(sample("simctl-list-devices-noise.txt"), "devices")
    [found] = listing.simulators
    assert (found.name, found.state, found.is_available) == ("iPhone 5", "Shutdown", False)
    assert found.device_type_identifier is None


def test_a_failed_migration_is_a_failed_boot(sample):
    said = sample("simctl-bootstatus-migration-failed.txt")
    assert simctl_output.boot_failure(said) == "Data Migration Failed"


def test_an_incompatible_pair_is_permanent_and_has_no_udid(sample):
    said = sample("simctl-create-incompatible.txt")
    assert (simctl_output.cause_of(said), simctl_output.parse_udid(said)) == ("permanent", None)


def test_the_old_layout_has_one_usable_phone(sample):
    unplugged, watch, wired = phones(sample("devicectl-list-devices-v397.json"))
    assert (wired.udid, wired.model) == ("00008120-0000000000000003", "iPhone 14 Pro")
    assert (wired.os_version, wired.developer_mode, wired.obstacle) == ("18.4.1", "enabled", None)
    assert (unplugged.model, unplugged.os_version) == ("iPhone 13 Pro Max", "")
    assert unplugged.obstacle == "it is not plugged in"
    assert (watch.name, watch.supported) == ("", False)


def test_the_new_layout_lists_a_simulator_that_is_no_phone(sample):
    [entry] = phones(sample("devicectl-list-devices-v651.json"))
    assert (entry.simulated, entry.supported, entry.os_version) == (True, False, "26.5")


def test_the_apps_of_a_phone_are_read(sample):
    result = devicectl_output.parse_result(sample("devicectl-info-apps-v355.json"))
    assert devicectl_output.parse_apps(result) == {"org.example.cmake-widgets"}
