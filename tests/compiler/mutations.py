"""Small random edits of a plan's text, of the kinds that an author or a generator gets wrong."""

import copy
import json
import re
from xml.etree import ElementTree

from executor import all_ops

XML_TYPES = ["s", "r", "rcs", "rrs", "rrc", "rrcs", "cpy", "re", "nop"]
SIBLINGS = [["signal", "rlxsignal"], ["wait", "rlxwait"], ["put", "pws", "pwsf"], ["re", "copy"], ["res", "re"]]


def nudge(number, rng):
    return int(number) + rng.choice([-2, -1, -1, 1, 1, 2])


def rearrange(items, rng):
    """Drops, repeats, swaps or moves an item."""
    at, kind = rng.randrange(len(items)), rng.randrange(4)
    item = copy.deepcopy(items[at]) if kind == 1 else items.pop(at)
    if kind:
        items.insert([at, at + 1, rng.randrange(len(items) + 1)][kind - 1], item)


def mutate_xml(text, rng):
    algo = ElementTree.fromstring(text)
    gpu = rng.choice([gpu for gpu in algo if gpu.find("tb/step") is not None])
    tb = rng.choice([tb for tb in gpu if len(tb)])
    step, kind = rng.choice(tb), rng.randrange(10)
    if kind < 3:
        steps = list(tb)
        rearrange(steps, rng)
        tb[:] = steps
        for number, each in enumerate(steps):
            each.set("s", str(number))
    elif kind < 5:
        name = rng.choice(["srcoff", "dstoff", "cnt", "deps"])
        step.set(name, str(nudge(step.get(name), rng)))
    elif kind == 5:
        step.set(*rng.choice([("type", rng.choice(XML_TYPES)), (rng.choice(["srcbuf", "dstbuf"]), rng.choice("ios"))]))
    elif kind == 6:
        other = rng.choice([each for each in gpu if len(each)])
        awaited = rng.choice(other)
        step.attrib |= {"depid": other.get("id"), "deps": awaited.get("s")}
        awaited.set("hasdep", "1")
    elif kind < 9:
        ordered = [each for each in gpu.iter("step") if each.get("depid") != "-1" or each.get("hasdep") == "1"]
        rng.choice(ordered or [step]).set(*rng.choice([("depid", "-1"), ("depid", "-1"), ("hasdep", "0")]))
    else:
        element, name = rng.choice([(tb, "send"), (tb, "recv"), (tb, "chan"), (algo, "inplace")])
        element.set(name, str(nudge(element.get(name), rng) % 4))
    return ElementTree.tostring(algo, "unicode")


def numbers_in(value):
    """Each place that holds a number, or a chunk's name, as its container and key."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            yield from numbers_in(inner)
        elif key != "unit_size" and (type(inner) is int or isinstance(inner, str) and re.search(r"\[\d|rank", inner)):
            yield value, key


def nudge_within(value, rng):
    for container, key in rng.sample(places := list(numbers_in(value)), min(len(places), 1)):
        if isinstance(container[key], int):
            container[key] = nudge(container[key], rng)
        else:
            parts = re.split(r"(\d+)", container[key])
            at = rng.randrange(1, len(parts), 2)
            parts[at] = str(abs(nudge(parts[at], rng)))
            container[key] = "".join(parts)


def mutate_mscclpp(plan, rng):
    """Half the edits are made on every rank, as a generator would, which keeps signals and waits matched."""
    seed = rng.random()
    for gpu in plan["gpus"] if rng.random() < 0.5 else [rng.choice(plan["gpus"])]:
        same = type(rng)(seed)
        block = same.choice([block for block in gpu["threadblocks"] if block["ops"]])
        ops = same.choice([block["ops"], *(op["ops"] for op in block["ops"] if op.get("ops"))])
        op, kind = same.choice(list(all_ops(block))), same.randrange(8)
        if kind < 4:
            rearrange(ops, same)
        elif kind < 6:
            nudge_within(op, same)
        elif kind == 6:
            op["name"] = same.choice(next((names for names in SIBLINGS if op["name"] in names), ["nop"]))
        else:
            at = next((k for k in range(same.randrange(len(ops)), len(ops)) if "signal" in ops[k]["name"]), 0)
            del ops[at : at + 2]


def mutate(text, rng):
    if text.lstrip().startswith("<"):
        return mutate_xml(text, rng)
    plan = json.loads(text)
    if "gpus" in plan:
        mutate_mscclpp(plan, rng)
        return json.dumps(plan)
    steps = plan.get("moves") or rng.choice([lane["steps"] for lane in plan["lanes"] if lane["steps"]])
    kind = rng.randrange(5 if "lanes" in plan else 4)
    if kind < 2:
        rearrange(steps, rng)
    elif kind < 4:
        nudge_within(rng.choice(steps), rng)
    else:
        key, values = rng.choice([("by", ["lane", "thread", "cell"]), ("queue", [0, 1]), ("after", [[], [[0, 0]]])])
        rng.choice(steps)[key] = rng.choice(values)
    return json.dumps(plan)
