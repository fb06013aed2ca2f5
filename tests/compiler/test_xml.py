"""MSCCL XML: its text, and each kind of fault."""

from helpers import PAIR_SUM, CommandTest, pair, step, xml_plan


class Text(CommandTest):
    def test_a_file_reads_the_same_however_it_was_saved(self):
        declared = '<?xml version="1.0" encoding="{}"?>\n<!-- café -->\n' + PAIR_SUM
        for text in [
            PAIR_SUM.replace("\n", "\r\n"),
            PAIR_SUM.replace('"', "'").replace(" src", "\n\tsrc"),
            PAIR_SUM.replace('cnt="1"', 'cnt=" 1 "').replace("Simple", "simple").replace('"rrc"', '"RRC"'),
            PAIR_SUM.replace("<tb ", '<note><step/></note><tb colour="a &amp; b" '),
            PAIR_SUM.encode("utf-8-sig"),
            PAIR_SUM.encode("utf-16-be"),
            declared.format("UTF-16").encode("utf-16"),
            declared.format("ISO-8859-1").encode("latin-1"),
        ]:
            self.verdict(text, "valid")

    def test_the_content_decides_the_format(self):
        self.weft("check", self.file(PAIR_SUM, "plän.json"), says="valid")
        self.weft("check", "-", stdin=PAIR_SUM, says="valid")
        self.verdict("", "invalid:syntax", "empty")
        self.verdict("ranks: 2", "invalid:syntax", "neither")
        self.verdict(b"\xfd7zXZ\0", "invalid:syntax", "compressed")

    def test_a_doctype_is_refused_and_no_entity_is_read(self):
        secret = self.file("hidden", "secret")
        text = f'<!DOCTYPE algo [<!ENTITY x SYSTEM "file://{secret}">]>' + PAIR_SUM.replace("test", "&x;")
        self.verdict(text, "invalid:syntax", "DOCTYPE")
        self.verdict(PAIR_SUM.replace("test", "&x;"), "invalid:syntax", "malformed")

    def test_every_dialect_of_the_header_is_read(self):
        shares = xml_plan(
            [[(1 - r, 1 - r, [step("s", f"i{1 - r}"), step("rrc", f"i{r}")])] for r in range(2)], "reduce_scatter", 2
        )
        self.runs(shares)
        self.runs(shares.replace("reduce_scatter", "reducescatter").replace("Simple", "LL128"))
        self.runs(PAIR_SUM.replace('name="test"', 'outofplace="1" minBytes="8" maxBytes="0" nthreads="64"'))
        for name in ["custom", "send", "recv", "alltoallv"]:
            self.runs(PAIR_SUM.replace("allreduce", name))

    def test_a_tag_over_several_lines_is_placed_at_its_first(self):
        self.assertEqual(self.verdict(PAIR_SUM.replace('type="rrc"', '\ntype="ra"\n', 1), "invalid:syntax")["line"], 5)


class Faults(CommandTest):
    def test_malformed_values_are_syntax(self):
        for old, new, says in [
            (' cnt="1"', "", "lacks the attribute cnt"),
            ('cnt="1"', 'cnt="1.0"', "not a decimal integer"),
            ('cnt="1"', 'cnt="01"', "octal"),
            ('s="1" type', 's="2" type', "numbered from 0"),
            ('<tb id="0"', '<tb id="1"', "gap"),
            ('<gpu id="1"', '<gpu id="0"', "already stands on line 2"),
            ('hasdep="0"', 'hasdep="2"', "0 or 1"),
            ('inplace="1"', 'inplace="0" outofplace="0"', "no call fits"),
            ('inplace="1"', 'inplace="1" minBytes="9" maxBytes="8"', "range"),
            ("</algo>", "", "malformed"),
        ]:
            self.verdict(PAIR_SUM.replace(old, new, 1), "invalid:syntax", says)

    def test_indices_out_of_range_are_bounds(self):
        for old, new in [
            ('srcoff="0"', 'srcoff="-1"'),
            ('srcoff="0"', 'srcoff="4294967296"'),
            ('cnt="1"', 'cnt="2"'),
            ('cnt="1"', 'cnt="0"'),
            ('cnt="1"', 'cnt="99999999999999999999999"'),
            ('send="1"', 'send="0"'),
            ('chan="0"', 'chan="1"'),
            ('depid="-1"', 'depid="1"'),
            ('depid="-1" deps="-1"', 'depid="0" deps="2"'),
        ]:
            self.verdict(PAIR_SUM.replace(old, new, 1), "invalid:bounds")

    def test_an_operand_that_a_step_ignores_is_not_checked(self):
        self.runs(
            pair(step("s", "i0", "s99"), step("r", "s-1", "s0"), step("nop", "i7", cnt=0), step("re", "s0", "i0"))
        )

    def test_a_send_without_a_receive_is_unmatched(self):
        self.assertEqual(
            self.verdict(pair(step("s"), step("s"), step("rrc")), "invalid:unmatched", "no partner")["line"], 5
        )
        self.verdict(PAIR_SUM.replace('recv="1"', 'recv="-1"'), "invalid:unmatched", "needs a peer")
        self.verdict(pair(step("s", cnt=2), step("rrc"), chunks=2), "invalid:unmatched", "differ in length")

    def test_a_deadlock_shows_its_cycle(self):
        found = self.verdict(pair(step("rrc"), step("s")), "invalid:deadlock", "cycle")
        self.assertEqual([part["line"] for part in found["related"]], [4, 10])

    def test_a_race_names_both_steps_and_a_dependency_mends_it(self):
        def plan(after, publishes):
            return xml_plan(
                [
                    [(1 - r, -1, [step("s", publishes=publishes)]), (-1, 1 - r, [step("rrc", after=after)])]
                    for r in range(2)
                ]
            )

        found = self.verdict(plan((-1, -1), 0), "invalid:race")
        self.assertEqual([(part["lane"], part["step"]) for part in found["related"]], [(0, 0), (1, 0)])
        self.weft("check", self.folder / "plan", status=1, says='     4 | <step s="0" type="s"')
        self.verdict(plan((0, 0), 0), "invalid:deadlock", "never published")
        self.runs(plan((0, 0), 1))

    def test_overlapping_operands_of_one_step_race(self):
        self.verdict(pair(step("cpy", "i0", "i1", 2), coll="custom", chunks=3), "invalid:race", "overlaps")

    def test_reading_fresh_scratch_is_uninitialized(self):
        self.verdict(pair(step("s"), step("rrc", "s0")), "invalid:uninitialized", "s[0]")

    def test_a_wrong_result_says_what_the_chunk_holds(self):
        self.verdict(
            pair(step("s"), step("r")), "invalid:postcondition", "holding i[0] of rank 1, but should hold the sum"
        )
        self.verdict(pair(step("s"), step("r", target="s0"), step("re", "i0", "i0")), "invalid:postcondition")
        changed = pair(step("s"), step("rrc"), step("cpy", "o0", "i0"), inplace=0)
        self.runs(changed, "debatable:postcondition", "i[0] of rank 0")

    def test_a_plan_must_be_right_in_each_placement_that_it_claims(self):
        self.verdict(
            pair(step("s"), step("rrc", "i0", "i0")).replace("inplace", 'outofplace="1" inplace'),
            "invalid:postcondition",
        )

    def test_huge_declared_counts_are_refused_at_once(self):
        for name in ["ngpus", "nchunksperloop", "s_chunks"]:
            self.verdict(PAIR_SUM.replace(f'{name}="', f'{name}="214748364', 1), "invalid:limit", "limit")
