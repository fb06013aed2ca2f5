/* Times every plan and protocol that could serve a collective, size by size, and writes the fastest to a table. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/harness/timing.h"
#include "cli/launch_setup.h"
#include "cli/launcher.h"
#include "cli/output.h"
#include "compiler-tools/ir/render.h"

/* Packets are not timed above this size. */
enum { MAX_PACKET_BYTES = 4 << 20 };

typedef struct {
  launch_setup setup;
  tuning_table table;
  selector *selector;
  selection_context usual;
  placement where;
  uint32_t runs;
  size_t size_index, size_count;
  selection_request wanted;
  sample data;
  tuning_entry best; /* at the size at hand; its time is 0 until a plan has been timed */
  FILE *report;      /* gets the lines for people: standard output, unless the table goes there */
} tuner;

/* Times a plan with each protocol. The algorithm is ALGORITHM_COUNT for a user's plan, which is also timed as written.
 */
static status try_plan(tuner *t, const weft_plan *p, algorithm a) {
  uint64_t size = size_for_count(&t->setup, t->setup.call.count);
  for (protocol how = a == ALGORITHM_COUNT ? PROTOCOL_AS_WRITTEN : PROTOCOL_PACKETS; how < PROTOCOLS; how++) {
    if (how != PROTOCOL_AS_WRITTEN && !selection_allows(&t->usual, how)) continue;
    if (how == PROTOCOL_PACKETS && size > MAX_PACKET_BYTES) continue;

    timing taken;
    job_use_protocol(&t->setup.job, how);
    TRY(time_trial(&(trial){.plan = p, .sample = &t->data, .where = t->where}, &t->setup.job, size, t->runs, &taken));
    if (t->best.microseconds == 0 || taken.us < t->best.microseconds)
      t->best =
          (tuning_entry){.algorithm = a, .plan = p->checked.fingerprint, .protocol = how, .microseconds = taken.us};

    if (!launcher_is_first()) continue;
    fprintf(t->report, "[%zu/%zu] %8s %10.2f us  %-10s ", t->size_index + 1, t->size_count, size_text(size).text,
            taken.us, protocol_names[how]);
    render_string(t->report, p->checked.plan.name);
    fputc('\n', t->report);
    fflush(t->report);
  }
  return OK;
}

static status try_candidates(tuner *t) {
  VECTOR_EACH (entry, t->selector->user.plans)
    if (selector_fits(t->selector, entry->plan, &t->wanted)) TRY(try_plan(t, entry->plan, ALGORITHM_COUNT));
  for (algorithm a = 0; a < ALGORITHM_COUNT && !t->selector->strict; a++) {
    const weft_plan *p;
    if (!builtin_is_candidate(&t->usual, t->wanted.collective, a)) continue;
    TRY(selector_generate(t->selector, builtin_spec(&t->usual, t->wanted.collective, a, t->wanted.root, t->wanted.size),
                          &p));
    TRY(try_plan(t, p, a));
  }
  return OK;
}

/* An entry reaches halfway to its neighbours, by ratio. The first starts at 0, and the last ends at twice its size. */
static status tune_size(tuner *t, const uint64_t *sizes) {
  size_t i = t->size_index;
  TRY(count_for_size(&t->setup, sizes[i], &t->setup.call.count));
  TRY(request_for_call(&t->setup, t->where, &t->wanted));
  t->best = (tuning_entry){0};
  status result = sample_random(t->setup.plan, t->where, t->setup.call, &t->data);
  if (result == OK) result = try_candidates(t);
  arena_free(&t->data.memory);
  if (result != OK || t->best.microseconds == 0) return result;

  /* The table counts bytes as selection does, which for a gather or a scatter are not those of the larger buffer. */
  double scale = (double)t->wanted.size / (double)size_for_count(&t->setup, t->setup.call.count);
  double below = i ? sqrt((double)sizes[i - 1] * (double)sizes[i]) : 0;
  double above = i + 1 < t->size_count ? sqrt((double)sizes[i] * (double)sizes[i + 1]) : 2.0 * (double)sizes[i];
  t->best.device = t->selector->device_kind;
  t->best.collective = t->wanted.collective;
  t->best.ranks = t->usual.ranks;
  t->best.min_bytes = (uint64_t)(below * scale) + (i > 0 ? 1 : 0);
  t->best.max_bytes = max_u64((uint64_t)(above * scale), t->best.min_bytes);
  return VECTOR_PUSH(&t->table.memory, t->table.entries, t->best);
}

/* What the file holds for other devices, collectives and rank counts stays. */
static void drop_outdated(tuner *t) {
  uint32_t kept = 0;
  VECTOR_EACH (e, t->table.entries)
    if (e->collective != t->setup.plan->checked.plan.collective || e->ranks != t->usual.ranks ||
        strcmp(e->device, t->selector->device_kind) != 0)
      t->table.entries.at[kept++] = *e;
  t->table.entries.count = kept;
}

static bool is_left_out(const tuner *t, const weft_plan *candidate, placement where) {
  const plan *p = &candidate->checked.plan;
  return p->collective == t->setup.plan->checked.plan.collective && p->ranks == t->usual.ranks && !p->serves[where];
}

/* In place, unless that would leave out one of the user's plans. */
static placement choose_placement(const tuner *t) {
  const bool *open = t->setup.placements;
  placement where = open[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE;
  VECTOR_EACH (entry, t->selector->user.plans)
    if (open[OUT_OF_PLACE] && is_left_out(t, entry->plan, IN_PLACE)) where = OUT_OF_PLACE;
  return where;
}

static void name_left_out(const tuner *t) {
  VECTOR_EACH (entry, t->selector->user.plans) {
    if (!is_left_out(t, entry->plan, t->where)) continue;
    fprintf(t->report, "not timed, since it serves only %s calls: ", placement_names[!t->where]);
    render_string(t->report, entry->origin);
    fputc('\n', t->report);
  }
}

static status write_table(const arguments *given, tuning_table *table) {
  bytes text;
  TRY(tuning_text(table, &text));
  TRY(print_or_write(given, text));
  if (output_is_standard(given)) return OK;

  fputs("to use the table, set WEFT_TUNING=", stdout);
  print_text(output_path(given));
  putchar('\n');
  return OK;
}

static status tune_with(const arguments *given, tuner *t) {
  const char *path = output_path(given);
  bool to_file = !output_is_standard(given);
  uint64_t sizes[MAX_SIZES], runs = 1;
  if (!given->values[FLAG_OUTPUT] || !given->values[FLAG_COLLECTIVE] || given->operand_count)
    return FAIL(ERROR_ARGUMENT, "give --collective, --ranks and -o TABLE; your own plans come from WEFT_PLANS");
  TRY(read_sizes(given, "1K,4K,16K,64K,256K,1M,4M,16M,64M", sizes, &t->size_count));
  for (size_t i = 1; i < t->size_count; i++)
    if (sizes[i] <= sizes[i - 1]) return FAIL(ERROR_ARGUMENT, "the --sizes must rise");
  TRY(flag_number(given, FLAG_RUNS, 1, MAX_RUNS, &runs));

  if (to_file && access(path, F_OK) == 0) TRY(tuning_read(path, &t->table));
  TRY(launch_setup_start(given, &t->setup));
  if (to_file && launcher_is_first()) TRY(file_check_writable(path));
  t->report = to_file ? stdout : stderr;
  t->runs = (uint32_t)runs;
  t->selector = comm_selector(t->setup.job.at[0].comm);
  t->usual = t->selector->context;
  t->usual.protocol = PROTOCOLS;
  t->where = choose_placement(t);
  if (launcher_is_first()) name_left_out(t);

  drop_outdated(t);
  const uint32_t kept = t->table.entries.count;
  for (; t->size_index < t->size_count; t->size_index++) TRY(tune_size(t, sizes));
  if (!launcher_is_first()) return OK;
  if (t->table.entries.count == kept)
    return FAIL(ERROR_UNAVAILABLE, "no plan fits these sizes, and strict selection forbids a built-in one");
  return write_table(given, &t->table);
}

static status tune(const arguments *given) {
  tuner t = {0};
  status result = launch_setup_end(&t.setup, tune_with(given, &t));
  arena_free(&t.table.memory);
  return result;
}

const command tune_command = {
    "tune", "", "Time the plans that could serve a collective, and write the fastest to a table.",
    (LAUNCH_FLAGS & ~(TAKES(FLAG_ALGORITHM) | TAKES(FLAG_HOST_RANKS) | TAKES(FLAG_AS_WRITTEN) | TAKES(FLAG_PROTOCOL))) |
        TAKES(FLAG_SIZES) | TAKES(FLAG_RUNS) | TAKES(FLAG_OUTPUT),
    tune};
