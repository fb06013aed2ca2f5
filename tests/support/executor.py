"""Runs a plan literally on symbolic values, in a random schedule. It follows the formats' descriptions, and shares
nothing with weft. An actor is a generator that yields a condition to wait for, or None to let others run."""

import json
import math
from collections import Counter, defaultdict, deque
from xml.etree import ElementTree

GARBAGE = ("garbage",)
WIDE = {"allgather": "o", "gather": "o", "reducescatter": "i", "scatter": "i", "alltoall": "io"}


class Wrong(Exception):
    pass


class ChangedInput(Wrong):
    """An out-of-place plan has written over its input, and is right in all else."""


def add(*values):
    return GARBAGE if GARBAGE in values else tuple(sorted(term for value in values for term in value))


def interleave(actors, rng):
    """Some actors run far ahead of others, which is what brings races out."""
    waiting = {actor: None for actor in actors}
    weights = {actor: 1000 ** rng.random() for actor in actors}
    while waiting:
        ready = [actor for actor, condition in waiting.items() if not condition or condition()]
        if not ready:
            raise Wrong("stuck")
        [actor] = rng.choices(ready, [weights[each] for each in ready])
        try:
            for _ in range(rng.choice([1, 1, 4, 100])):
                waiting[actor] = next(actor)
                if waiting[actor] and not waiting[actor]():
                    break
        except StopIteration:
            del waiting[actor]


class Memory:
    """Places are (rank, buffer, unit). `share` is the units of one rank's share."""

    def __init__(self, collective, ranks, share, in_place):
        self.collective, self.ranks, self.share, self.in_place = collective, ranks, share, in_place
        self.cells = defaultdict(lambda: GARBAGE)

    def units(self, buffer):
        return self.share * (self.ranks if buffer in WIDE.get(self.collective, "") else 1)

    def key(self, rank, buffer, unit):
        outer = WIDE.get(self.collective, "i")[0]
        if not self.in_place or buffer not in "io" or buffer == outer:
            return rank, buffer, unit
        return rank, outer, unit + (rank * self.share if self.units("i") != self.units("o") else 0)

    def __getitem__(self, place):
        return self.cells[self.key(*place)]

    def __setitem__(self, place, value):
        self.cells[self.key(*place)] = value

    def start(self, rank):
        for unit in range(self.units("o")):
            self[rank, "o", unit] = GARBAGE
        for unit in range(self.units("i")):
            self[rank, "i", unit] = ((rank, unit),)

    def output(self, rank):
        return [self[rank, "o", unit] for unit in range(self.units("o"))]

    def wanted(self, rank, root):
        if self.collective in ["reduce", "gather"] and rank != root:
            return None
        first = rank * self.share if "i" in WIDE.get(self.collective, "") else 0
        if "reduce" in self.collective:
            return [tuple((each, first + unit) for each in range(self.ranks)) for unit in range(self.share)]
        senders = range(self.ranks) if "o" in WIDE.get(self.collective, "") else [root]
        return [((sender, first + unit),) for sender in senders for unit in range(self.share)]

    def check(self, outputs):
        roots = range(self.ranks)
        if not any(all(self.wanted(rank, root) in [None, outputs[rank]] for rank in roots) for root in roots):
            raise Wrong("wrong result")


def run_xml_once(algo, in_place, rng):
    ranks, collective = int(algo.get("ngpus")), algo.get("coll").replace("_", "")
    per_rank = collective in ["allgather", "reducescatter", "alltoall"]
    memory = Memory(collective, ranks, int(algo.get("nchunksperloop")) // (ranks if per_rank else 1), in_place)
    links, progress = defaultdict(deque), defaultdict(lambda: -1)

    def run_step(rank, kind, source, target, count, incoming, outgoing):
        if kind[0] == "r" and kind != "re":
            yield lambda: incoming
            message = incoming.popleft()
            if len(message) != count:
                raise Wrong("lengths differ")
        values = [None] * count
        for k in rng.sample(range(count), count):
            parts = [memory[rank, source[0], source[1] + k]] if kind not in ["r", "rcs"] else []
            parts += [memory[rank, target[0], target[1] + k]] if kind == "re" else []
            values[k] = add(*parts, *([message[k]] if kind[0] == "r" and kind != "re" else []))
            yield None
            if kind not in ["s", "rrs"] and (kind != "cpy" or source != target):
                memory[rank, target[0], target[1] + k] = values[k]
        if kind[-1] == "s":
            outgoing.append(values)

    def run_block(rank, tb):
        ends = [links[tb.get("recv"), str(rank), tb.get("chan")], links[str(rank), tb.get("send"), tb.get("chan")]]
        for step in tb:
            number, awaited, needed = (int(step.get(name)) for name in ["s", "depid", "deps"])
            yield lambda awaited=awaited, needed=needed: awaited < 0 or progress[rank, awaited] >= needed
            if step.get("type") != "nop":
                operands = [(step.get(side + "buf"), int(step.get(side + "off"))) for side in ["src", "dst"]]
                yield from run_step(rank, step.get("type"), *operands, int(step.get("cnt")), *ends)
                if step.get("hasdep") == "1":
                    progress[rank, int(tb.get("id"))] = number

    for rank in range(ranks):
        memory.start(rank)
    interleave([run_block(int(gpu.get("id")), tb) for gpu in algo for tb in gpu], rng)
    memory.check([memory.output(rank) for rank in range(ranks)])
    inputs = [(rank, unit) for rank in range(ranks) for unit in range(memory.units("i"))]
    if any(links.values()):
        raise Wrong("a message is left")
    if not in_place and any(memory[r, "i", unit] != ((r, unit),) for r, unit in inputs):
        raise ChangedInput


def run_xml(text, rng):
    algo = ElementTree.fromstring(text)
    if algo.get("inplace") != "0":
        run_xml_once(algo, True, rng)
    if algo.get("outofplace", str(int(algo.get("inplace") == "0"))) != "0":
        run_xml_once(algo, False, rng)


def all_ops(owner):
    for op in owner["ops"]:
        yield from [op, *all_ops(op)] if op["name"] == "pipeline" else [op]


def table(entries, type_key, kind, list_key):
    return [(entry, item) for entry in entries if entry[type_key] == kind for item in entry[list_key]]


class Job:
    """MSCCL++: a block is two threads for data and one for control, and each port channel has a proxy."""

    THREADS = 3

    def __init__(self, plan, rng):
        self.gpus, self.rng = plan["gpus"], rng
        ops = [op for gpu in self.gpus for block in gpu["threadblocks"] for op in all_ops(block)]
        self.window = math.lcm(*(op["tbg_info"]["tbg_size"] for op in ops if "tbg_info" in op))
        self.chunk = self.window * (3 if any(op["name"] == "pipeline" for op in ops) else 1)
        wide = "i" in WIDE.get(plan["collective"], "")
        share = self.gpus[0]["input_chunks"] * self.chunk // (len(self.gpus) if wide else 1)
        self.memory = Memory(plan["collective"], len(self.gpus), share, plan["inplace"])
        self.counts, self.queues, self.outputs, self.salt = Counter(), defaultdict(deque), {}, rng.random()
        for gpu in self.gpus:
            for number, semaphore in enumerate(gpu.get("semaphores", [])):
                self.counts["semaphore", gpu["id"], number] = semaphore["init_value"]

    def channel(self, gpu, block, kind, number):
        """The keys of its outgoing and incoming counters."""
        index = table(block["channels"], "channel_type", kind, "channel_ids")[number][1]
        peers = [peer for _, peer in table(gpu["channels"], "channel_type", kind, "connected_to")]
        peer, ordinal = peers[index], peers[:index].count(peers[index])
        return (kind, gpu["id"], peer, ordinal), (kind, peer, gpu["id"], ordinal)

    def operands(self, gpu, block, op, side):
        found, name = [], op["name"]
        for position, each in enumerate(op[side + "_buff"]):
            if "buffer_id" in each:
                refs = table(
                    block["remote_buffer_refs"], "access_channel_type", op["channel_type"], "remote_buffer_ids"
                )
                remote = gpu["remote_buffers"][refs[each["buffer_id"]][1]]
                ranks, buffer = [remote["rank"]], remote["type"]
            elif "switch_channel_id" in each:
                index = table(block["channels"], "channel_type", "switch", "channel_ids")[each["switch_channel_id"]][1]
                entry, group = table(gpu["channels"], "channel_type", "switch", "rank_groups")[index]
                ranks, buffer = group["ranks"], entry["buffer_type"]
            else:
                ranks, buffer = [gpu["id"]], each["type"]
            if name.startswith("re"):
                plain = position == 0
            elif side == "src":
                plain = name == "cpkt" or name == "ppkt" and op["channel_type"] == "memory"
            else:
                plain = name == "upkt"
            buffer = buffer if plain or "pkt" not in name else "packets"
            found += [(rank, buffer, each["index"] * self.chunk, each["size"] * self.chunk) for rank in ranks]
        return found

    def span(self, op, length, turn):
        group = op.get("tbg_info", {"tb_id": 0, "tbg_size": 1})
        size = length // group["tbg_size"]
        units = range(group["tb_id"] * size, (group["tb_id"] + 1) * size)
        return units if turn is None or "pkt" in op["name"] else units[turn * self.window :][: self.window]

    def move(self, sources, targets, units, polls):
        for unit in units:
            places = [(rank, buffer, first + unit) for rank, buffer, first, _ in sources]
            packets = [place for place in places if place[1] == "packets" and polls]
            yield lambda packets=packets: all(place in self.memory.cells for place in packets)
            value = add(*(self.memory.cells.get(self.memory.key(*place), GARBAGE) for place in places))
            yield None
            for rank, buffer, first, _ in targets:
                self.memory[rank, buffer, first + unit] = value

    def own_units(self, op, units, thread):
        layout = ("pkt" in op["name"], op["name"] == "glres", self.salt)
        return [unit for unit in units if 1 + hash((layout, unit % self.chunk, unit - units[0])) % 2 == thread]

    def meet(self, key, parties):
        self.counts[key] += 1
        goal = math.ceil(self.counts[key] / parties) * parties
        yield lambda: self.counts[key] >= goal

    def post(self, key):
        self.counts[key] += 1
        yield None

    def take(self, key):
        yield lambda: self.counts[key] > 0
        self.counts[key] -= 1

    def run_data(self, gpu, block, op, thread, turn):
        sources, targets = (self.operands(gpu, block, op, side) for side in ["src", "dst"])
        name, by_port = op["name"], op.get("channel_type") == "port" and op["name"][:2] in ["pu", "pw", "pp", "rp"]
        if by_port and name == "rppkt":
            yield from self.move(sources, [], self.own_units(op, self.span(op, sources[0][3], turn), thread), True)
            yield from self.meet(id(block), self.THREADS)
            sources *= len(targets)
        pairwise = by_port or name in ["put", "get", "ppkt"]
        moves = [([a], [b]) for a, b in zip(sources, targets, strict=True)] if pairwise else [(sources, targets)]
        for position, (read, written) in enumerate(moves):
            units = self.span(op, read[0][3], turn)
            if not by_port:
                yield from self.move(read, written, self.own_units(op, units, thread), True)
            elif thread == 0:
                key = self.channel(gpu, block, "port", op["channel_ids"][position])[0]
                self.queues[key].append(self.move(read, written, units, False))
                self.queues[key].extend([self.post(key)] if name.startswith("pws") else [])
                yield lambda key=key: name != "pwsf" or not self.queues[key]

    def run_control(self, gpu, block, op):
        for number in op.get("semaphore_ids", []) if op["name"].startswith("sem") else []:
            yield from (self.post if op["name"] == "sem_release" else self.take)(("semaphore", gpu["id"], number))
        for number in [] if op["name"].startswith("sem") else op["channel_ids"]:
            outgoing, incoming = self.channel(gpu, block, op["channel_type"], number)
            if op["name"] == "flush":
                yield lambda key=outgoing: not self.queues[key]
            elif op["name"].endswith("wait"):
                yield from self.take(incoming)
            elif op["channel_type"] == "port":
                self.queues[outgoing].append(self.post(outgoing))
            else:
                yield from self.post(outgoing)

    def run_ops(self, gpu, block, ops, thread, turn=None):
        for op in ops:
            if op["name"] == "pipeline":
                for each in range(3 * op["iter_context"]["num_chunks"]):
                    yield from self.run_ops(gpu, block, op["ops"], thread, each)
            elif op["name"] == "nop":
                yield from self.meet(id(block), self.THREADS)
            elif op["name"] == "barrier":
                yield from self.meet(("barrier", gpu["id"], op["barrier_id"]), self.THREADS * op["num_threadblocks"])
            elif op["name"].endswith(("signal", "wait", "flush", "release", "acquire")):
                yield from self.run_control(gpu, block, op) if thread == 0 else []
            else:
                yield from self.run_data(gpu, block, op, thread, turn)

    def run_thread(self, gpu, block, thread):
        yield lambda: self.counts["started", gpu["id"]]
        yield from self.run_ops(gpu, block, block["ops"], thread)
        self.counts["ended", gpu["id"]] += 1

    def run_proxy(self, key):
        while key[1] not in self.outputs:
            yield lambda: self.queues[key] or key[1] in self.outputs
            if self.queues[key]:
                yield from self.queues[key][0]
                self.queues[key].popleft()

    def run_host(self, gpu, ports):
        """Outside its call, a rank's buffers are its caller's."""
        rank = gpu["id"]
        self.memory.start(rank)
        self.counts["started", rank] = 1
        yield lambda: self.counts["ended", rank] == self.THREADS * len(gpu["threadblocks"])
        yield lambda: not any(self.queues[key] for key in ports)
        self.outputs[rank] = self.memory.output(rank)
        for buffer in "io":
            for unit in range(self.memory.units(buffer)):
                self.memory[rank, buffer, unit] = GARBAGE

    def run(self):
        actors = []
        for gpu in self.gpus:
            peers = [peer for _, peer in table(gpu["channels"], "channel_type", "port", "connected_to")]
            ports = [("port", gpu["id"], peer, peers[:index].count(peer)) for index, peer in enumerate(peers)]
            actors += [self.run_host(gpu, ports), *map(self.run_proxy, ports)]
            actors += [self.run_thread(gpu, block, t) for block in gpu["threadblocks"] for t in range(self.THREADS)]
        interleave(actors, self.rng)
        self.memory.check(self.outputs)


def run_moves(plan):
    for in_place in {"both": [False, True], "in-place": [True]}.get(plan.get("placement"), [False]):
        memory = Memory(plan["collective"], plan["ranks"], plan.get("chunks", 1), in_place)
        for rank in range(plan["ranks"]):
            memory.start(rank)
        for move in plan["moves"]:
            sources, targets = (
                [name[:-1].replace("[", ":").split(":") for name in ([names] if isinstance(names, str) else names)]
                for names in [move["from"], move["to"]]
            )
            for k in range(move.get("count", 1)):
                value = add(*(memory[int(rank), buffer, int(index) + k] for rank, buffer, index in sources))
                for rank, buffer, index in targets:
                    memory[int(rank), buffer, int(index) + k] = value
        memory.check([memory.output(rank) for rank in range(plan["ranks"])])


def execute(text, rng):
    """Raises Wrong if the plan sticks, or gives a wrong result."""
    if text.lstrip().startswith("<"):
        return run_xml(text, rng)
    plan = json.loads(text)
    return run_moves(plan) if "moves" in plan else Job(plan, rng).run()
