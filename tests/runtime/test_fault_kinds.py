"""One small test for each kind of fault that is easy to get wrong. Where it lies in a race, every moment is tried."""

import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from fault_trial import CHILD, SHORT_TIMEOUT, WORLD, Trial, run_trials
from helpers import CommandTest
from ranks import clients, outcomes, reserved_port
from scripted_job import ENDLESS, joining, over, run, scripted_job, succeed

ALLREDUCE = f"call {WORLD} allreduce 1000 0 0"
BROKEN_LINK = r"the link from rank (0 to rank 1|1 to rank 0) broke: Connection reset"

# A cut chooses among a rank's connections in the order in which they were opened.
ALLGATHERS, HEARTBEATS, PROXIES = range(3)

# No step has so many moments, so the fault strikes at its end, and tells how many there were.
NEVER = 10**6


def job_of(ranks, transport="memory"):
    return scripted_job(over(transport, [None] * ranks))


def cut(rank, choice):
    succeed([rank], f"fault cut 0 {choice} holdings")


def moments_of_set_up(rank):
    """How many moments a rank's set-up has, in a job of four."""
    with job_of(4) as ranks:
        join = joining(ranks, WORLD)
        succeed(ranks, lambda place: f"fault fork {NEVER} 0 {join(place)}")
    return ranks[rank].struck_moment


def sweep(fault, phase, victim, moments, choices=(0,)):
    hosts = [None] * 4
    run_trials([Trial(0, "memory", hosts, fault, phase, at, victim, choice) for at in moments for choice in choices])


class FaultKinds(CommandTest):
    def assert_all_say(self, pattern, outcomes):
        for outcome in outcomes:
            self.assertRegex(outcome.text, pattern, outcome)

    def test_a_broken_connection_of_the_tree_is_named_and_neither_end_counts_as_gone(self):
        for choice in [ALLGATHERS, HEARTBEATS]:
            with job_of(2) as ranks:
                succeed(ranks, joining(ranks, WORLD))
                cut(ranks[1], choice)
                self.assert_all_say(BROKEN_LINK, run(ranks[:1], f"split {WORLD} {CHILD} {ENDLESS} 0 0"))
                succeed(ranks, f"shrink {WORLD} {CHILD} {ENDLESS}", f"call {CHILD} allreduce 1 0 0")

    def test_a_broken_socket_beside_a_nic_is_not_taken_for_a_goodbye(self):
        for transport in ["verbs", "nccl-plugin"]:
            with job_of(2, transport) as ranks:
                succeed(ranks, joining(ranks, WORLD), ALLREDUCE)
                cut(ranks[1], PROXIES)
                self.assert_all_say(BROKEN_LINK, run(ranks[:1], ALLREDUCE))

    def test_a_connection_that_breaks_while_ranks_meet_is_named(self):
        sweep("cut", "set-up", victim=1, moments=range(1, 9), choices=range(3))

    def test_a_follower_whose_connection_breaks_in_a_shrink_gets_the_id_all_the_same(self):
        with job_of(2) as ranks:
            succeed(ranks, joining(ranks, WORLD))
            shrink = f"shrink {WORLD} {CHILD} {ENDLESS}"

            # The follower's third connection is the one on which it has just asked for the id.
            ranks[1].send(f"fault lose-answer 2 2 {shrink}")
            ranks[0].send(shrink)
            succeed(ranks)

    def test_the_server_may_die_between_its_last_replies(self):
        sweep("kill", "set-up", victim=0, moments=range(22, 34))

    def test_a_rank_of_another_color_that_dies_within_a_split_leaves_nobody_waiting(self):
        def trial(moment):
            with job_of(4) as ranks:
                succeed(ranks, joining(ranks, WORLD))
                ranks[2].send(f"fault kill {moment} 0 split {WORLD} {CHILD} {ENDLESS} 1 0")
                others = run([*ranks[:2], ranks[3]], f"split {WORLD} {CHILD} {ENDLESS} 0 0")
                self.assert_all_say("rank 2 has died", [outcome for outcome in others if outcome.status])

        # Rank 3 hears the others only through rank 2, which takes eight steps in the split's all-gathers.
        with ThreadPoolExecutor() as pool:
            list(pool.map(trial, range(5, 9)))

    def test_a_timeout_in_set_up_does_not_pass_for_an_abort(self):
        # Shortly before its own set-up ends, rank 2 holds up rank 3 alone, while the others go on to a call.
        last = moments_of_set_up(2)
        sweep("stop", "set-up", victim=2, moments=range(last - 4, last))

    def test_a_death_in_set_up_does_not_pass_for_an_abort_by_a_rank_that_has_heard_of_no_failure(self):
        def trial(moment):
            with job_of(4) as ranks:
                join = joining(ranks, WORLD)
                for rank, fault in zip(
                    ranks, ["", "", "fault withhold-failures 0 0 ", f"fault stop {moment} 0 "], strict=True
                ):
                    rank.send(fault + join(rank.number))

                # The others come to wait for rank 3. Rank 1 then sleeps until rank 0 gives up, unless that needs it.
                ranks[3].await_fault()
                time.sleep(0.3)
                ranks[1].process.send_signal(signal.SIGSTOP)
                ranks[3].kill()
                waker = threading.Timer(3, ranks[1].process.send_signal, [signal.SIGCONT])
                waker.start()
                first = run(ranks[:1])
                waker.cancel()
                ranks[1].process.send_signal(signal.SIGCONT)
                self.assert_all_say("rank 3 (has )?died", first + run(ranks[1:3]))

        # Rank 3 is heard only through rank 2. These moments lie between the first all-gather and the last.
        last = moments_of_set_up(3)
        with ThreadPoolExecutor() as pool:
            list(pool.map(trial, range(last - 10, last - 7)))

    def test_the_error_of_a_split_says_which_of_the_parents_ranks_it_means(self):
        with job_of(2) as ranks:
            succeed(ranks, joining(ranks, WORLD))
            ranks[1].send(f"split {WORLD} {CHILD} -1 0 0")
            said = run(ranks[:1], f"split {WORLD} {CHILD} {SHORT_TIMEOUT} 0 1")
            self.assert_all_say("rank 0 has not joined; the new communicator's rank 0 is the parent's rank 1$", said)

    def test_a_shrink_names_the_rank_that_does_not_come(self):
        with job_of(4) as ranks:
            succeed(ranks, joining(ranks, WORLD, SHORT_TIMEOUT))
            self.assert_all_say("rank 2 has not joined", run(ranks[:2], f"shrink {WORLD} {CHILD} {ENDLESS} 3"))

    def test_a_rank_that_has_left_is_not_dialled_again(self):
        # A rank that is still there is dialled for five seconds, so the call would time out first.
        with job_of(3, "tcp") as ranks:
            succeed(ranks, joining(ranks, WORLD, timeout=4))
            succeed([ranks[1]], f"destroy {WORLD}")
            root, _ = run([ranks[0], ranks[2]], f"call {WORLD} scatter 1 0 0")
            self.assertRegex(root.text, "^rank 1 has left")

    def said_without_rank_0(self, port):
        with clients(self.folder, [""] * 2, NCCL_COMM_ID=f"127.0.0.1:{port}", WEFT_TIMEOUT="0.5") as ranks:
            (first, _), (second, _) = outcomes(ranks)
        self.assertIn(f"cannot listen at 127.0.0.1:{port}", first)
        self.assertIn(f"rank 1 is waiting for rank 0 to listen at 127.0.0.1:{port}", second)
        return second

    def test_if_rank_0_cannot_listen_at_a_fixed_address_the_others_name_it(self):
        with reserved_port() as port, socket.create_server(("127.0.0.1", port)):
            said = self.said_without_rank_0(port)
        self.assertIn(f"rank 0 does not listen at 127.0.0.1:{port} (what listens there does not answer)", said)

        with socket.socket() as holder:
            holder.bind(("127.0.0.1", 0))
            port = holder.getsockname()[1]
            said = self.said_without_rank_0(port)
        self.assertIn(f"rank 0 does not listen at 127.0.0.1:{port} (Connection refused)", said)
