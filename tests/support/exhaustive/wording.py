"""Says in plain words what a step did."""

import msgspec
from support.exhaustive.model import Draft
from support.exhaustive.processes import CALLERS, WAIT_MS, WORKERS

from simlease.contract.fleet import Report

_SECONDS = WAIT_MS // 1000


def describe(state, step, after):
    is_fault = step[0] is Draft.fault
    method, *arguments = step[is_fault:]
    text = _action(state, method.__name__, arguments, is_fault)
    for (name, _), was, caller in zip(CALLERS, state.callers, after.callers, strict=True):
        if caller.released > was.released:
            text += f"; the {name} caller is told that the lease has ended"
        elif caller.result != was.result:
            result = "cancelled" if caller.result == "done" else caller.result
            text += f"; the {name} caller is told: {' '.join([result, *caller.lease_ids])}"
    return f"FAULT: {text}" if is_fault else text


def _action(state, name, arguments, is_fault):
    serving = len(state.gateways) - 1
    notices = "loses" if is_fault else "notices that it has lost"
    match name, *arguments:
        case ["wait"]:
            return f"nothing else can happen, and {_SECONDS} s pass"
        case ["start_gateway"]:
            return f"{_gateway(serving + 1)} takes over, and {_gateway(serving)} runs on"
        case ["crash_gateway"]:
            return f"{_gateway(serving)} crashes, and {_gateway(serving + 1)} starts from the store"
        case "stop_gateway", epoch:
            return f"{_gateway(epoch)} finds that it was replaced, and exits"
        case "gateway_wait", epoch:
            return f"{_gateway(epoch)} goes {_SECONDS} s without one of its workers"
        case "gateway_output", epoch:
            first = state.gateways[epoch].pending[0]
            if first.kind == "write" and epoch != serving:
                return f"the store refuses a write of {_gateway(epoch)}, which exits"
            return f"{_gateway(epoch)} {_output(first)}"
        case "gateway_receive", epoch, index:
            message = _message(state.gateways[epoch].inboxes[index][0])
            return f"from {_worker(index)}, {_gateway(epoch)} reads {message}"
        case "gateway_leave", epoch, index:
            return f"{_gateway(epoch)} {notices} its link to {_worker(index)}"
        case "dial", epoch, index:
            return f"{_worker(index)} dials {_gateway(epoch)}"
        case "start_worker", index:
            return f"{_worker(index)} crashes, and starts from its disk"
        case "worker_output", index:
            return f"{_worker(index)} {_output(state.workers[index].pending[0])}"
        case "worker_receive", index:
            return f"{_worker(index)} reads {_message(state.workers[index].inbox[0])}"
        case "worker_leave", index:
            return f"{_worker(index)} {notices} its link"
        case "list_devices", index:
            return f"the driver of {_worker(index)} lists its device"
        case "finish_step", index, broken:
            step = state.workers[index].process.facts.step
            return f"the {step} of {_worker(index)}'s device {'fails' if broken else 'ends'}"
        case "expire", index, lease_id:
            return f"{lease_id} expires on {_worker(index)}"
        case "call", epoch, index, *reply_is_lost:
            verb, _, *what = state.callers[index].next_call(index)
            text = f"{_caller(index)} calls {_gateway(epoch)} to {' '.join([verb, *what])}"
            return f"{text}, and the reply will be lost" if reply_is_lost else text
        case "hang_up", index:
            return f"{_caller(index)} hangs up"
        case "give_up", index:
            return f"{_caller(index)} decides to cancel"
    raise ValueError(f"there are no words for {name}")


def _output(output):
    if output.kind == "write":
        rows = (f"{kind} {key}{'' if text else ' (gone)'}" for (kind, key), text in output.body)
        return f"stores {', '.join(rows)}"
    if output.kind == "step":
        return "begins its device's step"
    if output.kind == "reply":
        return f"replies to {_caller(output.to)}"
    return f"sends {'' if output.to is None else _worker(output.to) + ' '}{_message(output)}"


def _message(message):
    if message.kind == "welcome":
        return "the welcome"
    if message.kind == "call":
        name, params, _ = message.body
        return f"the call to {name} {params.id}"
    if message.kind == "answer":
        error = message.body[1]
        return f"the refusal {msgspec.json.decode(error)['code']}" if error else "an answer"
    report = msgspec.json.decode(message.body, type=Report)
    news = [f"the device is {device.state}" for device in report.devices]
    news += [f"{each.lease.id} is held" for each in report.leases]
    news += [f"{lease_id} has ended ({why})" for lease_id, why in report.ended.items()]
    news += [f"{each.id} is {each.state}" for each in report.dispatches]
    which = "a report" if report.last_seq is None else "a whole report"
    return f"{which}: {', '.join(news) or 'its room has changed'}"


def _gateway(epoch):
    return f"gateway {epoch + 1}"


def _worker(index):
    return f"worker {WORKERS[index]}"


def _caller(index):
    return f"the {CALLERS[index][0]} caller"
