"""What the verifier accepts must be right under an executor that shares nothing with it."""

import json
import os
import random
import re
from collections import Counter

from executor import ChangedInput, Wrong, execute
from helpers import ROOT, CommandTest, corpus_plans
from mutations import mutate

MUTATIONS = 12000 if os.environ.get("WEFT_TEST_LONG") == "1" else 1500
SCHEDULES = 5


def survives(text, rng, runs_on_a_copy=False):
    for _ in range(SCHEDULES):
        try:
            execute(text, rng)
        except ChangedInput:
            if not runs_on_a_copy:
                return False
        except Wrong:
            return False
    return True


def warns_of_changed_input(report):
    """weft runs such a plan on a copy of its input."""
    return report["valid"] and any("must leave its input" in json.dumps(each) for each in report["diagnostics"])


class Mutations(CommandTest):
    def originals(self):
        paths = [*sorted(ROOT.glob("plans/*.*.*")), ROOT / "plans/moves/allreduce_two_shot.8.json"]
        paths += [path for path, row in corpus_plans() if row["verdict"] in ["valid", "debatable:race"]]
        texts = [path.read_text() for path in paths if path.suffix != ".xz" and path.stat().st_size < 30000]
        texts = [text for text in texts if not re.search(r'"(custom|sendrecv)"', text)]
        for line in self.weft("generate", "--list").splitlines():
            collective, algorithm = line.split()
            for form in ["weft", "msccl-xml", "mscclpp-json"][: 3 if collective.startswith(("all", "reduces")) else 2]:
                texts.append(self.weft("generate", collective, "--algorithm", algorithm, "--ranks", 3, "--to", form))
        return texts

    def verdicts(self, texts):
        for first in range(0, len(texts), 500):
            paths = [self.file(text, f"{number}") for number, text in enumerate(texts[first : first + 500])]
            yield from map(json.loads, self.weft("check", "--json", *paths, status=1).splitlines())

    def test_nothing_that_is_accepted_sticks_or_gives_a_wrong_result(self):
        originals = self.originals()
        for text in originals:
            self.assertTrue(survives(text, random.Random(0)), text)
        mutants, seed = {}, 0
        while len(mutants) < MUTATIONS:
            seed += 1
            rng = random.Random(seed)
            text = mutate(rng.choice(originals), rng)
            mutants.setdefault(mutate(text, rng) if seed % 4 == 0 and '"ops": []' not in text else text, seed)
        kinds, caught = Counter(), Counter()
        for (text, seed), report in zip(mutants.items(), self.verdicts(list(mutants)), strict=True):
            kind = "accepted" if report["valid"] else report["verdict"].split(":")[1]
            kinds[kind] += 1
            if kind in ["accepted", "deadlock", "race", "postcondition"]:
                caught[kind] += not survives(text, random.Random(seed), warns_of_changed_input(report))
            self.assertEqual(caught["accepted"], 0, (seed, text))
        print(f"# of {MUTATIONS} mutations: {dict(kinds)}; the executor faults {dict(caught)}")
        self.assertGreater(kinds["accepted"], MUTATIONS / 10)
        for kind, share in [("deadlock", 0.5), ("race", 0.5), ("postcondition", 0.9)]:
            self.assertGreater(caught[kind], share * kinds[kind], "the executor must be able to see such faults")

    def test_accepted_plans_of_lanes_run_right(self):
        originals = [self.weft("convert", path, "--to", "weft") for path in sorted(ROOT.glob("plans/*.*.*"))]
        mutants = sorted({mutate(originals[seed % 8], random.Random(seed)) for seed in range(MUTATIONS // 3)})
        accepted = [text for text, report in zip(mutants, self.verdicts(mutants), strict=True) if report["valid"]]
        self.assertGreater(len(accepted), 20)
        for number, text in enumerate(accepted):
            flags = [["--as-written"], ["--as-written", "--blocks", 3], []][number % 3]
            self.weft("run", self.file(text), "--count", 1031, "--repeat", 3, *flags, says=": ok")
