"""Ranks that destroy their communicator, exit or die while the others go on. In NCCL's place no wait has a deadline."""

import tempfile
from pathlib import Path

from helpers import CommandTest
from ranks import clients, mark, outcomes

TRANSPORTS = ["memory", "tcp"]


class Departures(CommandTest):
    def said_after(self, steps, *rounds, **settings):
        """Each round lists ranks that are to end. Once those of round N have, the clients pass await:N."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        with clients(folder, [f"allreduce:1 {own}" for own in steps], WEFT_LOG="0", **settings) as ranks:
            for number, ending in enumerate(rounds, 1):
                for rank in ending:
                    ranks[rank].wait(timeout=240)
                mark(folder, number)
            return [text for text, _ in outcomes(ranks)]

    def test_what_a_rank_sent_before_it_left_arrives_and_a_further_receive_names_it(self):
        for transport, ending in zip(TRANSPORTS, ["exit:0", "destroy"], strict=True):
            steps = ["", "await:1 receive:8:2 receive:8:2", f"send:8:1 {ending}"]
            said = self.said_after(steps, [0, 2], WEFT_TRANSPORT=transport)[1]
            self.assertRegex(said, r"receive 3\nreceive failed 6 .*rank 2 has ")

    def test_a_collective_or_a_split_that_needs_a_rank_that_has_left_fails_on_all(self):
        for step in ["allreduce:8", "split:0"]:
            for said in self.said_after([f"await:1 {step}"] * 3 + ["destroy"], [3])[:3]:
                self.assertRegex(
                    said, r"failed 6 .*rank \d has left" if "split" in step else "failed 6 .*rank 3 has left"
                )

    def test_an_exit_fails_no_call_between_the_other_ranks(self):
        for transport in TRANSPORTS:
            steps = ["exit:0", "await:1 pause check send:8:2", "await:1 receive:8:1 check"]
            said = self.said_after(steps, [0], WEFT_TRANSPORT=transport)
            self.assertNotIn("failed", "".join(said))
            self.assertIn("receive 2\n", said[2])

    def test_an_exit_with_another_status_is_a_death(self):
        said = self.said_after(["mark:7 watch", "await:7 exit:3"])[0]
        self.assertRegex(said, "watch failed 6 .*rank 1 has died")

    def test_word_of_an_abort_crosses_the_gap_that_a_rank_has_left(self):
        steps = ["destroy", "await:1 shrink:0:2:3 await:7", "destroy", "watch mark:7"]
        self.assertRegex(self.said_after(steps, [0, 2])[3], "watch failed 6 .*aborted by rank 1")

    def test_a_forked_child_neither_hides_a_death_nor_ends_its_parents_rank(self):
        for transport in TRANSPORTS:
            steps = ["allreduce:8 mark:7 allreduce:8", "fork:0 allreduce:8 fork:1 await:7 signal:9"]
            said = self.said_after(steps, WEFT_TRANSPORT=transport)[0]
            self.assertRegex(said, r"allreduce 3\nmark \d+\nallreduce failed 6 .*rank 1 has died")

    def test_a_shrink_that_counts_on_a_dead_rank_fails_and_the_next_succeeds(self):
        # In the tree, rank 3 has no neighbour but rank 2. Rank 0 would lead the shrink.
        for excluded, overlooked, total in [(2, 3, 8), (3, 0, 10)]:
            survivors = [rank for rank in range(5) if rank not in (excluded, overlooked)]
            steps = [" ".join([*(f"await:{rank + 10}" for rank in survivors), "signal:9"])] * 5
            for rank in survivors:
                steps[rank] = f"mark:{rank + 10} await:1 shrink:{excluded} shrink:{excluded}:{overlooked} allreduce:8"
            said = self.said_after(steps, [excluded, overlooked])
            for rank in survivors:
                self.assertRegex(said[rank], rf"shrink failed 6 .*rank {overlooked} has died.*\nshrink \d+\n")
                self.assertIn(f"allreduce {total}\n", said[rank])
