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

/* Times a plan with each protocol. The algorithm is ALGORITHM_COUNT for a user's plan, which is also timed as
 * written. */
static status try_plan(tuner *tuner, const weft_plan *plan, algorithm algorithm) {
  uint64_t size = size_for_count(&tuner->setup, tuner->setup.call.count);
  for (protocol how = algorithm == ALGORITHM_COUNT ? PROTOCOL_AS_WRITTEN : PROTOCOL_PACKETS; how < PROTOCOLS; how++) {
    if (how != PROTOCOL_AS_WRITTEN && !selection_allows(&tuner->usual, how)) continue;
    if (how == PROTOCOL_PACKETS && size > MAX_PACKET_BYTES) continue;

    timing taken;
    job_use_protocol(&tuner->setup.job, how);
    TRY(time_trial(&(trial){.plan = plan, .sample = &tuner->data, .where = tuner->where}, &tuner->setup.job, size,
                   tuner->runs, &taken));
    if (tuner->best.microseconds == 0 || taken.us < tuner->best.microseconds)
      tuner->best = (tuning_entry){
          .algorithm = algorithm, .plan = plan->checked.fingerprint, .protocol = how, .microseconds = taken.us};

    if (!launcher_is_first()) continue;
    fprintf(tuner->report, "[%zu/%zu] %8s %10.2f us  %-10s ", tuner->size_index + 1, tuner->size_count,
            size_text(size).text, taken.us, protocol_names[how]);
    render_string(tuner->report, plan->checked.plan.name);
    fputc('\n', tuner->report);
    fflush(tuner->report);
  }
  return OK;
}

static status try_candidates(tuner *tuner) {
  VECTOR_EACH (entry, tuner->selector->user.plans)
    if (selector_fits(tuner->selector, entry->plan, &tuner->wanted)) TRY(try_plan(tuner, entry->plan, ALGORITHM_COUNT));
  for (algorithm algorithm = 0; algorithm < ALGORITHM_COUNT && !tuner->selector->strict; algorithm++) {
    const weft_plan *plan;
    if (!builtin_is_candidate(&tuner->usual, tuner->wanted.collective, algorithm)) continue;
    TRY(selector_generate(
        tuner->selector,
        builtin_spec(&tuner->usual, tuner->wanted.collective, algorithm, tuner->wanted.root, tuner->wanted.size),
        &plan));
    TRY(try_plan(tuner, plan, algorithm));
  }
  return OK;
}

/* An entry reaches halfway to its neighbours, by ratio. The first starts at 0, and the last ends at twice its size. */
static status tune_size(tuner *tuner, const uint64_t *sizes) {
  size_t i = tuner->size_index;
  TRY(count_for_size(&tuner->setup, sizes[i], &tuner->setup.call.count));
  TRY(request_for_call(&tuner->setup, tuner->where, &tuner->wanted));
  tuner->best = (tuning_entry){0};
  status result = sample_random(tuner->setup.plan, tuner->where, tuner->setup.call, &tuner->data);
  if (result == OK) result = try_candidates(tuner);
  arena_free(&tuner->data.memory);
  if (result != OK || tuner->best.microseconds == 0) return result;

  /* The table counts bytes as selection does, which for a gather or a scatter are not those of the larger buffer. */
  double scale = (double)tuner->wanted.size / (double)size_for_count(&tuner->setup, tuner->setup.call.count);
  double below = i ? sqrt((double)sizes[i - 1] * (double)sizes[i]) : 0;
  double above = i + 1 < tuner->size_count ? sqrt((double)sizes[i] * (double)sizes[i + 1]) : 2.0 * (double)sizes[i];
  tuner->best.device = tuner->selector->device_kind;
  tuner->best.collective = tuner->wanted.collective;
  tuner->best.ranks = tuner->usual.ranks;
  tuner->best.min_bytes = (uint64_t)(below * scale) + (i > 0 ? 1 : 0);
  tuner->best.max_bytes = max_u64((uint64_t)(above * scale), tuner->best.min_bytes);
  return VECTOR_PUSH(&tuner->table.memory, tuner->table.entries, tuner->best);
}

/* What the file holds for other devices, collectives and rank counts stays. */
static void drop_outdated(tuner *tuner) {
  uint32_t kept = 0;
  VECTOR_EACH (entry, tuner->table.entries)
    if (entry->collective != tuner->setup.plan->checked.plan.collective || entry->ranks != tuner->usual.ranks ||
        strcmp(entry->device, tuner->selector->device_kind) != 0)
      tuner->table.entries.at[kept++] = *entry;
  tuner->table.entries.count = kept;
}

/* Whether a plan is for the collective and ranks that are being tuned, but does not serve this placement. */
static bool is_left_out(const tuner *tuner, const weft_plan *candidate, placement where) {
  selection_request wanted = {.collective = tuner->setup.plan->checked.plan.collective};
  wanted.fits[where] = true;
  return plan_misfit_for(candidate, &wanted, tuner->usual.ranks) == MISFIT_PLACEMENT;
}

/* In place, unless that would leave out one of the user's plans. */
static placement choose_placement(const tuner *tuner) {
  const bool *open = tuner->setup.placements;
  placement where = open[IN_PLACE] ? IN_PLACE : OUT_OF_PLACE;
  VECTOR_EACH (entry, tuner->selector->user.plans)
    if (open[OUT_OF_PLACE] && is_left_out(tuner, entry->plan, IN_PLACE)) where = OUT_OF_PLACE;
  return where;
}

static void name_left_out(const tuner *tuner) {
  VECTOR_EACH (entry, tuner->selector->user.plans) {
    if (!is_left_out(tuner, entry->plan, tuner->where)) continue;
    fprintf(tuner->report, "not timed, since %s: ", plan_misfit_reason(MISFIT_PLACEMENT, entry->plan).text);
    render_string(tuner->report, entry->origin);
    fputc('\n', tuner->report);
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

static status tune_with(const arguments *given, tuner *tuner) {
  const char *path = output_path(given);
  bool to_file = !output_is_standard(given);
  uint64_t sizes[MAX_SIZES], runs = 1;
  if (!given->values[FLAG_OUTPUT] || !given->values[FLAG_COLLECTIVE] || given->operand_count)
    return FAIL(ERROR_ARGUMENT, "give --collective, --ranks and -o TABLE; your own plans come from WEFT_PLANS");
  TRY(read_sizes(given, "1K,4K,16K,64K,256K,1M,4M,16M,64M", sizes, &tuner->size_count));
  for (size_t i = 1; i < tuner->size_count; i++)
    if (sizes[i] <= sizes[i - 1]) return FAIL(ERROR_ARGUMENT, "the --sizes must rise");
  TRY(flag_number(given, FLAG_RUNS, 1, MAX_RUNS, &runs));

  if (to_file && access(path, F_OK) == 0) TRY(tuning_read(path, &tuner->table));
  TRY(launch_setup_start(given, &tuner->setup));
  if (to_file && launcher_is_first()) TRY(file_check_writable(path));
  tuner->report = to_file ? stdout : stderr;
  tuner->runs = (uint32_t)runs;
  tuner->selector = comm_selector(tuner->setup.job.at[0].comm);
  tuner->usual = tuner->selector->context;
  tuner->usual.protocol = PROTOCOLS;
  tuner->where = choose_placement(tuner);
  if (launcher_is_first()) name_left_out(tuner);

  drop_outdated(tuner);
  const uint32_t kept = tuner->table.entries.count;
  for (; tuner->size_index < tuner->size_count; tuner->size_index++) TRY(tune_size(tuner, sizes));
  if (!launcher_is_first()) return OK;
  if (tuner->table.entries.count == kept)
    return FAIL(ERROR_UNAVAILABLE, "no plan fits these sizes, and strict selection forbids a built-in one");
  return write_table(given, &tuner->table);
}

static status tune(const arguments *given) {
  tuner tuner = {0};
  status result = launch_setup_end(&tuner.setup, tune_with(given, &tuner));
  arena_free(&tuner.table.memory);
  return result;
}

const command tune_command = {
    .name = "tune",
    .operands = "",
    .summary = "Time the plans that could serve a collective, and write the fastest to a table.",
    .flags = (LAUNCH_FLAGS &
              ~(TAKES(FLAG_ALGORITHM) | TAKES(FLAG_HOST_RANKS) | TAKES(FLAG_AS_WRITTEN) | TAKES(FLAG_PROTOCOL))) |
             TAKES(FLAG_SIZES) | TAKES(FLAG_RUNS) | TAKES(FLAG_OUTPUT),
    .run = tune,
};
