"""Jobs that grow, with a process for each rank."""

import contextlib
import os

from helpers import CommandTest
from scripted_job import ENDLESS, holdings, joining, over, run, scripted_job, succeed

ROUNDS = 100 if os.environ.get("WEFT_TEST_LONG") == "1" else 4
SECONDS = 120 + 10 * ROUNDS
WORLD, SHRUNK, GROWN = range(3)
ARGUMENT, MISMATCH, PEER = 1, 10, 12


def calls(comm, seed):
    return [f"call {comm} {name} 3000 {seed} {seed % 2}" for name in ["allreduce", "alltoall", "sendrecv"]]


def growing(members, parent, child, ranks, holder=0):
    """The step of each place in the new communicator. Of the members, only one knows the id."""
    [unique_id] = succeed([members[holder]], "id")

    def step(place):
        if place >= len(members):
            return f"join {child} {ENDLESS} {place} {ranks} {unique_id}"
        return f"grow {parent} {child} {ENDLESS} {ranks}" + (f" {unique_id}" if place == holder else "")

    return step


class Growth(CommandTest):
    def replace_a_rank_again_and_again(self, transport):
        with contextlib.ExitStack() as stack:

            def new_process():
                [rank] = stack.enter_context(scripted_job(over(transport, [None]), SECONDS))
                succeed([rank], f"warm-up {transport}")
                held_at_first[rank] = holdings(rank)
                return rank

            held_at_first = {}
            ranks = [new_process() for _ in range(4)]
            elder = ranks[1]
            succeed(ranks, joining(ranks, WORLD))

            for number in range(ROUNDS):
                # One process lives through all rounds, so that whatever a round leaks adds up there.
                victim = [place for place, rank in enumerate(ranks) if rank is not elder][number % 3]
                ranks.pop(victim).kill()
                for outcome in run(ranks, calls(WORLD, number)[0]):
                    self.assertRegex(outcome.text, f"rank {victim} has died")
                succeed(ranks, f"shrink {WORLD} {SHRUNK} {ENDLESS} {victim}", *calls(SHRUNK, number))
                succeed(ranks, f"destroy {WORLD}")

                step = growing(list(ranks), SHRUNK, WORLD, 4, holder=number % 3)
                ranks.append(new_process())
                succeed(ranks, step, f"destroy {SHRUNK}", *calls(WORLD, number))

            succeed(ranks, f"destroy {WORLD}")
            self.assertEqual([holdings(rank) for rank in ranks], [held_at_first[rank] for rank in ranks])

    def test_a_job_replaces_a_dead_rank_again_and_again_over_shared_memory(self):
        self.replace_a_rank_again_and_again("memory")

    def test_a_job_replaces_a_dead_rank_again_and_again_over_tcp(self):
        self.replace_a_rank_again_and_again("tcp")

    def test_a_job_on_one_host_grows_onto_another(self):
        with scripted_job(over("tcp", "aabb")) as ranks:
            succeed(ranks[:2], joining(ranks[:2], WORLD))
            succeed(ranks, growing(ranks[:2], WORLD, GROWN, 4), *calls(GROWN, 1))
            succeed(ranks[:2], *calls(WORLD, 2))

    def test_a_wrong_growth_fails_on_all_members_and_leaves_the_parent_whole(self):
        with scripted_job(over("memory", [None] * 2)) as ranks:
            succeed(ranks, joining(ranks, WORLD))
            ids = succeed(ranks, "id")
            grow = f"grow {WORLD} {GROWN} {ENDLESS}"
            for step, status, words in [
                (f"{grow} 3", ARGUMENT, "no rank has a unique id"),
                (f"{grow} 2", ARGUMENT, "of 2 ranks cannot grow to 2"),
                (lambda place: f"{grow} {3 + place}", MISMATCH, "rank 1 grows to 4 ranks, but rank 0 to 3"),
                (lambda place: f"{grow} 3 {ids[place]}", MISMATCH, "ranks 0 and 1 grow by different unique ids"),
            ]:
                for outcome in run(ranks, step):
                    self.assertEqual(outcome.status, status, outcome)
                    self.assertIn(words, outcome.text)
            succeed(ranks, *calls(WORLD, 0))

    def test_a_newcomer_that_differs_is_named_and_another_can_take_its_place(self):
        settings = over("memory", [None] * 4)
        settings[2] = settings[2] | {"WEFT_SCRATCH_BYTES": "2M"}
        with scripted_job(settings) as ranks:
            members = ranks[:2]
            succeed(members, joining(members, WORLD))
            for outcome in run(ranks[:3], growing(members, WORLD, GROWN, 3)):
                self.assertIn("rank 2 differs from rank 0 in its WEFT_SCRATCH_BYTES", outcome.text)
            succeed([*members, ranks[3]], growing(members, WORLD, GROWN, 3), *calls(GROWN, 0))

    def test_the_death_of_a_member_ends_a_growth(self):
        with scripted_job(over("memory", [None] * 3)) as ranks:
            succeed(ranks, joining(ranks, WORLD))
            step = growing(ranks, WORLD, GROWN, 4)
            ranks[2].kill()
            for outcome in run(ranks[:2], step):
                self.assertEqual(outcome.status, PEER, outcome)
                self.assertIn("rank 2 has died", outcome.text)
