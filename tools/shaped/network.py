"""Builds a topology of one host from network namespaces: one for each rank and switch, joined by shaped cables."""

import heapq
import json
import subprocess
from pathlib import Path
from typing import NamedTuple

INTERFACE = "own"
MTU = 9000
# BBR sizes its window by the shortest round trip. Where acknowledgements queue behind the data that goes the other
# way, it leaves a cable idle. Reno fills a cable that loses nothing, and every kernel has it.
CONGESTION_CONTROL = "reno"
# weft's routes are the quickest for so many bytes, and pass through a rank only where they must.
TYPICAL_BYTES = 64 << 10
RANK_TOLL_US = 1e9

Node = int | str


class Cable(NamedTuple):
    """One direction of a link."""

    link: int
    side: int
    start: Node
    end: Node
    us: float
    bytes_per_us: float


def namespace(node: Node) -> str:
    return f"node-{node}"


def run_in(node: Node, command: str) -> None:
    subprocess.check_call(["ip", "netns", "exec", namespace(node), *command.split()])


def read_cables(topology: Path) -> list[Cable]:
    cables: list[Cable] = []
    for link in json.loads(topology.read_text())["links"]:
        for start in link["from"] if isinstance(link["from"], list) else [link["from"]]:
            number, speed = len(cables) // 2, (link["us"], link["gb_per_s"] * 1e3)
            cables += [Cable(number, 1, start, link["to"], *speed), Cable(number, 2, link["to"], start, *speed)]
    return cables


def ways_to(rank: int, cables: list[Cable]) -> dict[Node, Cable]:
    """The cable by which each other node sends to a rank."""
    ways: dict[Node, Cable] = {}
    waiting = [(cable.us + TYPICAL_BYTES / cable.bytes_per_us, cable) for cable in cables if cable.end == rank]
    heapq.heapify(waiting)

    while waiting:
        us, taken = heapq.heappop(waiting)
        if taken.start in ways or taken.start == rank:
            continue
        ways[taken.start] = taken
        us += RANK_TOLL_US if isinstance(taken.start, int) else 0
        for cable in cables:
            if cable.end == taken.start:
                heapq.heappush(waiting, (us + cable.us + TYPICAL_BYTES / cable.bytes_per_us, cable))
    return ways


def address(rank: int) -> str:
    return f"192.0.2.{rank + 1}"


def add_node(node: Node) -> None:
    subprocess.check_call(["ip", "netns", "add", namespace(node)])
    run_in(node, "ip link set lo up")
    subprocess.check_call(["ip", "netns", "exec", namespace(node), "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"])
    if isinstance(node, int):
        run_in(node, f"ip link add name {INTERFACE} up type veth peer name spare")
        run_in(node, "ip link set dev spare up")
        run_in(node, f"ip address add {address(node)}/32 dev {INTERFACE}")


def shape(cable: Cable) -> None:
    """The queue is long enough that no packet is lost."""
    name = f"link{cable.link}"
    run_in(cable.start, f"ip address add 198.51.100.{4 * cable.link + cable.side}/30 dev {name}")
    run_in(cable.start, f"ip link set dev {name} mtu {MTU} up")
    run_in(cable.start, f"tc qdisc add dev {name} root tbf rate {8 * cable.bytes_per_us}mbit burst 20k limit 32m")


def build(topology: Path) -> int:
    """Needs a namespace of its own for users, mounts and the network. Returns the number of ranks."""
    cables = read_cables(topology)
    nodes = {cable.start for cable in cables}
    for node in nodes:
        add_node(node)

    for cable in cables[::2]:
        name = f"link{cable.link}"
        run_in(cable.start, f"ip link add name {name} type veth peer name {name} netns {namespace(cable.end)}")
    for cable in cables:
        shape(cable)

    ranks = [node for node in nodes if isinstance(node, int)]
    for rank in ranks:
        for node, cable in ways_to(rank, cables).items():
            source = f"src {address(node)}" if isinstance(node, int) else ""
            gateway = f"198.51.100.{4 * cable.link + 3 - cable.side}"
            run_in(node, f"ip route add {address(rank)} via {gateway} {source} congctl {CONGESTION_CONTROL}")
    return len(ranks)
