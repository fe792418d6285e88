"""Does at once what idling would do later."""

from simlease.contract.records import CleanupAction
from simlease.worker.pool.inventory import Inventory
from simlease.worker.pool.lifecycle import Lifecycle


def due_actions(
    inventory: Inventory, lifecycle: Lifecycle, rule: str | None
) -> list[CleanupAction]:
    """Devices that were only learned go too, since whoever cleans up wants the memory back."""
    actions = []
    for device in inventory.by_id.values():
        is_needed = inventory.kept.get(device.id, "learned") != "learned"
        if is_needed or lifecycle.idle_deadline(device) is None:
            continue
        if device.state == "ready":
            action = CleanupAction("idle-shutdown", "shutdown", device.id, "running and idle")
        else:
            action = CleanupAction("idle-destroy", "destroy", device.id, "shut down and idle")
        if rule in (None, action.rule):
            actions.append(action)
    return actions
