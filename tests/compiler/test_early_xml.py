"""MSCCL XML as the generators of 2021 wrote it, and headers that say less than the steps do, or something else."""

import json
import re

from helpers import PAIR_SUM, RING_TEXT, CommandTest, npy, pair, step, xml_plan


def without(plan, *attributes):
    for name in attributes:
        plan = re.sub(f' {name}="[^"]*"', "", plan, count=1)
    return plan


def exchange(own_step, coll="allgather", sizes=(1, 2, 0), inplace=0):
    """Two ranks swap their inputs. `own_step` gives the steps of a further tb for a rank."""
    swap = [[step("s", "i0"), step("r", target=f"o{1 - rank}")] for rank in range(2)]
    blocks = [[(1 - rank, 1 - rank, swap[rank]), (-1, -1, own_step(rank))] for rank in range(2)]
    return xml_plan(blocks, coll, 2, sizes, inplace=inplace)


def copies_own_chunk(rank):
    return [step("cpy", "i0", f"o{rank}")]


def with_copy_elements(plan):
    return re.sub(r'(<gpu id="(\d)"[^>]*>)', r'\1<copy i_off="0" o_off="\2"/>', plan)


ALLGATHER = exchange(copies_own_chunk)
NO_OWN_CHUNK = exchange(lambda rank: [])


class EarlyFiles(CommandTest):
    def gathers(self, plan):
        self.runs(plan)
        self.assertEqual(self.output_of(self.file(plan), npy([[1, 2], [3, 4]])), [[1, 2, 3, 4]] * 2)

    def collective_of(self, plan):
        return json.loads(self.weft("convert", self.file(plan), "--to", "weft"))["collective"]

    def test_a_copy_onto_itself_is_a_read_under_either_name(self):
        self.runs(exchange(copies_own_chunk, inplace=1))
        self.verdict(exchange(lambda rank: [step("cpy", "i0", f"o{1 - rank}")], inplace=1), "invalid:race")

    def test_a_copy_element_comes_before_every_step(self):
        self.verdict(NO_OWN_CHUNK, "invalid:postcondition")
        self.gathers(with_copy_elements(NO_OWN_CHUNK))
        self.runs(with_copy_elements(exchange(lambda rank: [], inplace=1)))

        sends_output = [[(1 - r, 1 - r, [step("s", f"o{r}"), step("r", target=f"o{1 - r}")])] for r in range(2)]
        self.gathers(with_copy_elements(xml_plan(sends_output, "allgather", 2, (1, 2, 0), inplace=0)))

    def test_a_copy_element_stays_within_its_buffers(self):
        plan = with_copy_elements(NO_OWN_CHUNK)
        self.verdict(plan.replace('o_off="1"', 'o_off="2"'), "invalid:bounds", 'o_off="2"')
        self.verdict(plan.replace('i_off="0"', 'i_off="-1"'), "invalid:bounds", 'i_off="-1"')
        self.verdict(plan.replace(' i_off="0"', ""), "invalid:syntax", "i_off")

    def test_the_gpu_elements_give_a_missing_count_of_ranks(self):
        self.gathers(without(ALLGATHER, "ngpus"))
        self.verdict(without(PAIR_SUM, "ngpus").replace('<gpu id="1"', '<gpu id="2"'), "invalid:syntax", "2 ranks")
        self.verdict('<algo nchannels="1" nchunksperloop="1"/>', "invalid:syntax", "no <gpu>")

    def test_a_misspelt_attribute_is_not_taken_for_a_missing_one(self):
        for name, slip in [("ngpus", "ngpu"), ("coll", "col"), ("proto", "porto"), ("inplace", "inplce")]:
            self.verdict(PAIR_SUM.replace(f" {name}=", f" {slip}="), "invalid:syntax", name)

    def test_a_missing_collective_is_the_one_that_the_steps_compute(self):
        bare = ["coll", "inplace", "proto", "ngpus"]
        swapped = [[(1 - r, 1 - r, [step("s", f"i{1 - r}"), step("rrc", f"i{r}")])] for r in range(2)]
        for plan, expected in [
            (ALLGATHER, "allgather"),
            (with_copy_elements(NO_OWN_CHUNK), "allgather"),
            (pair(step("s"), step("rrc"), inplace=0), "allreduce"),
            (xml_plan(swapped, chunks=2, sizes=(2, 1, 0), inplace=0), "reducescatter"),
            (pair(step("s"), step("r"), inplace=0), "custom"),
        ]:
            self.runs(without(plan, *bare))
            self.assertEqual(self.collective_of(without(plan, *bare)), expected)
        self.assertEqual(self.collective_of(without(RING_TEXT, "coll")), "allreduce")

    def test_a_wrong_label_is_told_what_the_steps_compute(self):
        transposed = [
            [(1 - r, 1 - r, [step("s", f"i{1 - r}"), step("r", target=f"o{1 - r}"), step("cpy", f"i{r}", f"o{r}")])]
            for r in range(2)
        ]
        for plan, computed in [
            (xml_plan(transposed, "allreduce", 2, (2, 2, 0), inplace=0), "alltoall"),
            (pair(step("s"), step("rrc"), coll="broadcast", inplace=0), "allreduce"),
        ]:
            self.verdict(plan, "invalid:postcondition")
            self.weft("check", self.folder / "plan", status=1, says=f"its steps compute {computed}")
        said = self.weft("check", self.file(pair(step("s"), step("r", target="s0"))), status=1)
        self.assertNotIn("its steps compute", said)

    def test_a_plan_that_changes_its_input_runs_on_a_copy_of_it(self):
        plan = pair(step("s"), step("rrc", "i0", "i0"), step("cpy", "i0", "o0"), inplace=0)
        self.runs(plan, "debatable:postcondition", "i[0] of rank 0")
        self.assertEqual(self.output_of(self.file(plan), npy([[1], [2]])), [[3], [3]])

    def test_other_runtimes_are_said_to_refuse_such_files_and_take_their_conversion(self):
        for plan, says in [
            (without(ALLGATHER, "ngpus", "coll"), "requires these attributes of <algo>: ngpus coll"),
            (with_copy_elements(NO_OWN_CHUNK), "skips <copy>"),
            (pair(step("s"), step("rrc", "i0", "i0"), step("cpy"), inplace=0), "makes no copy of the input"),
        ]:
            self.weft("check", "--target", "msccl", self.file(plan), status=1, says=says)
            converted = self.weft("convert", self.file(plan), "--to", "msccl-xml")
            self.runs(converted)
            self.weft("check", "--target", "msccl", self.file(converted))
