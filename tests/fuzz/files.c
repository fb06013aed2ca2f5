/* The readers of files, and all that their results go on to. */
#include <string.h>

#include "cli/harness/npy.h"
#include "compiler-tools/advise/advise.h"
#include "compiler-tools/compile.h"
#include "compiler-tools/draw/draw.h"
#include "compiler-tools/export/export.h"
#include "compiler-tools/simulate/bound.h"
#include "runtime/diagnose/causes.h"
#include "runtime/select/tuning.h"
#include "tests/fuzz/targets.h"

static FILE *nowhere;

void fuzz_prepare(void) {
  setenv("WEFT_MAX_RANKS", "64", 1);
  setenv("WEFT_MAX_CHUNKS", "8K", 1);
  setenv("WEFT_MAX_STEPS", "4K", 1);
  setenv("WEFT_MAX_WORK", "1M", 1);
  nowhere = nowhere ? nowhere : fopen("/dev/null", "we");
}

static void predict(const checked_plan *checked, topology *t) {
  simulation s = {0};
  scene c = {0};
  bound least;
  if (topology_build(t, checked->plan.ranks) == OK && simulation_start(checked, t, &s) == OK &&
      simulation_run(&s, 4096) == OK && scene_build(checked, &s, 4096, &c) == OK)
    draw_page(&c, nowhere), draw_svg(&c, nowhere), draw_summary(&c, nowhere),
        bound_find(t, checked->plan.collective, 0, &least);
  arena_free(&c.memory);
  arena_free(&s.memory);
}

/* A plan that is accepted must compile, whatever the target. */
static void compile_somehow(const checked_plan *checked, uint64_t choice) {
  uint32_t hosts[64];
  program code = {0};
  for (uint32_t rank = 0; rank < COUNT_OF(hosts); rank++) hosts[rank] = rank;
  bool networked = choice / 18 % 3 == 0;
  compile_target target = {.where = checked->plan.serves[choice % 2] ? choice % 2 : !(choice % 2),
                           .blocks = 1 + choice / 2 % 3,
                           .protocol = choice / 6 % PROTOCOLS,
                           .private_buffers = choice / 18 % 3 < 2,
                           .hosts = networked ? hosts : NULL,
                           .topology = networked};
  if (networked && target.protocol == PROTOCOL_PACKETS) target.protocol = PROTOCOL_BULK;
  status result = compile(checked, target, &code);
  PROMISE(result == OK || result == ERROR_LIMIT);
  arena_free(&code.memory);
}

/* The text picks one of the later stages, which keeps each input quick. */
static void go_on(checked_plan *checked) {
  uint64_t choice = checked->fingerprint / 4;
  topology t = {0};
  char *text = NULL;
  size_t size;
  bool fits;
  switch (checked->fingerprint % 4) {
  case 0: PROMISE(advise(checked) == OK && check_for_peer(checked, choice % PEERS, &fits) == OK); break;
  case 1:
    if (checked->runnable) compile_somehow(checked, choice);
    break;
  case 2:
    if (checked->runnable)
      PROMISE(export_plan(checked, (export_options){choice % EXPORT_FORMATS, choice % 8 == 0, NONE, 0, NONE}, &text,
                          &size) != ERROR_INTERNAL);
    break;
  default:
    if (checked->order && topology_load(NULL, &t) == OK) predict(checked, &t);
  }
  free(text);
  topology_free(&t);
}

static void feed_plan(bytes input) {
  checked_plan checked;
  PROMISE(check_text("input", input, &checked) == OK);
  go_on(&checked);
  check_print(&checked, nowhere);
  check_free(&checked);
}

static void feed_topology(bytes input) {
  static checked_plan ring;
  topology t;
  char *text = NULL;
  if (!ring.valid)
    PROMISE(
        check_algorithm(
            &(algorithm_spec){.collective = COLLECTIVE_ALLGATHER, .algorithm = ALGORITHM_RING, .ranks = 5, .lanes = 1},
            &ring) == OK);
  if (topology_parse("input", input, &t) == OK) predict(&ring, &t), topology_text(&t, &text);
  free(text);
  topology_free(&t);
}

static void feed_tuning(bytes input) {
  tuning_table table = {0};
  if (tuning_parse("input", input, &table) == OK) tuning_find(&table, "CPU", COLLECTIVE_ALLREDUCE, 4, 1024);
  arena_free(&table.memory);
}

static void feed_npy(bytes input) {
  arena memory = {0};
  npy_array array;
  uint32_t type = NONE;
  if (npy_parse(&memory, "input", input, &array) == OK) {
    PROMISE(array.rows * array.columns * array.size <= input.size);
    npy_element_type("input", &array, &type);
  }
  arena_free(&memory);
}

/* Each line is one dump. */
static void feed_dumps(bytes input) {
  dump_set set = {0};
  bool is_dump;
  for (const char *at = input.at, *end = at + input.size, *next; at < end; at = next + 1) {
    next = memchr(at, '\n', (size_t)(end - at));
    dumps_add(&set, (bytes){at, (size_t)((next ? next : end) - at)}, &is_dump);
    if (!next) break;
  }
  VECTOR_EACH (comm, set.comms) {
    cause found = find_cause(&set, comm);
    PROMISE(found.rank == NONE || found.rank < comm->ranks);
  }
  arena_free(&set.memory);
}

/* The three formats of plans differ only in their seeds. */
const fuzz_target fuzz_targets[FUZZ_TARGETS] = {
    {"xml", feed_plan},      {"mscclpp", feed_plan}, {"weft", feed_plan},  {"topology", feed_topology},
    {"tuning", feed_tuning}, {"npy", feed_npy},      {"dump", feed_dumps}, {"wire", feed_wire}};
