#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/call_flags.h"
#include "cli/command.h"
#include "cli/exporting.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "compiler-tools/ir/render.h"
#include "runtime/comm/synthesis.h"
#include "support/progress.h"

/* A plan, and the sizes for which it has been chosen. */
typedef struct {
  uint64_t first_size, last_size;
  const timed_plan *timed;
  char *text;
  size_t text_size;
} chosen_plan;

typedef struct {
  const arguments *given;
  synthesis_job work;
  export_options export;

  uint64_t sizes[MAX_SIZES];
  synthesis choices[MAX_SIZES];
  size_t size_count;
  chosen_plan plans[MAX_SIZES];
  size_t plan_count;
} plan_writer;

static bool writes_folder(const plan_writer *self) { return self->given->values[FLAG_SIZES] != NULL; }

static status read_wanted_sizes(plan_writer *self) {
  const char *const *values = self->given->values;
  if (values[FLAG_SIZE] && values[FLAG_SIZES]) return FAIL(ERROR_ARGUMENT, "give --size or --sizes, not both");
  if (!writes_folder(self)) {
    self->size_count = 1;
    self->sizes[0] = DEFAULT_SIZE;
    TRY(flag_number(self->given, FLAG_SIZE, 1, INT64_MAX, &self->sizes[0]));
    return file_check_writable(output_path(self->given));
  }

  if (output_is_standard(self->given)) return FAIL(ERROR_ARGUMENT, "--sizes writes a folder of plans; name it with -o");
  TRY(read_sizes(self->given, NULL, self->sizes, &self->size_count));
  sort_sizes(self->sizes, self->size_count);
  return OK;
}

static status open_writer(plan_writer *self) {
  const arguments *given = self->given;
  if (given->operand_count != 1 || !given->values[FLAG_TOPOLOGY])
    return FAIL(ERROR_ARGUMENT, "name a collective, and give --topology");
  TRY(read_wanted_sizes(self));
  TRY(read_export_options(given, &self->export));
  if (self->export.format == EXPORT_WEFT && self->export.copies == 1) self->export.as_moves = true;

  /* The operand is read as if it were --collective. */
  arguments named = *given;
  named.values[FLAG_COLLECTIVE] = given->operands[0];
  algorithm_spec wanted;
  weft_comm_options options;
  TRY(topology_load(given->values[FLAG_TOPOLOGY], &self->work.topology));
  TRY(read_collective(&named, self->work.topology.host_ranks, MAX_SYNTHESIS_RANKS, &wanted));
  TRY(read_comm_options(given, &options));
  return synthesis_job_open(&self->work, wanted, &options);
}

/* Neighbouring sizes that get the same plan share it. */
static status choose_plans(plan_writer *self) {
  for (size_t i = 0; i < self->size_count; i++) {
    TRY(synthesiser_choose(&self->work.synthesiser, (double)self->sizes[i], &self->choices[i]));
    if (i == 0 || !is_same_plan(&self->choices[i].chosen, &self->choices[i - 1].chosen))
      self->plans[self->plan_count++] = (chosen_plan){.first_size = self->sizes[i], .timed = &self->choices[i].chosen};
    self->plans[self->plan_count - 1].last_size = self->sizes[i];
  }
  return OK;
}

/* Two plans meet at the geometric mean of their nearest sizes. */
static uint64_t last_size_before(const chosen_plan *next) {
  return (uint64_t)sqrt((double)next[-1].last_size * (double)next->first_size);
}

static status export_plans(plan_writer *self) {
  for (size_t i = 0; i < self->plan_count; i++) {
    chosen_plan *each = &self->plans[i];
    checked_plan *written = plan_as_timed(each->timed);
    written->plan.min_bytes = i == 0 ? 0 : last_size_before(each) + 1;
    written->plan.max_bytes = i + 1 == self->plan_count ? UINT64_MAX : last_size_before(each + 1);
    progress_tell("writing", i, self->plan_count);
    TRY(export_plan(written, self->export, &each->text, &each->text_size));
  }
  progress_clear();
  return OK;
}

/* The report is of the file. A forest has been timed as its text, but a built-in plan as the runtime makes it, which
 * is safe for ranks that differ in their placement and so may have other steps. */
static status time_written_built_ins(plan_writer *self) {
  const chosen_plan *written = self->plans;
  for (size_t i = 0; i < self->size_count; i++) {
    if (self->sizes[i] > written->last_size) written++;
    synthesis *choice = &self->choices[i];
    if (self->export.format != EXPORT_WEFT || !is_same_plan(&choice->chosen, &choice->built_in)) continue;

    const bytes text = {written->text, written->text_size};
    TRY(candidate_time_as_text(text, &self->work.synthesiser.goal, (double)self->sizes[i], &choice->chosen));
  }
  return OK;
}

static status write_folder(plan_writer *self) {
  const char *folder = output_path(self->given);
  if (mkdir(folder, S_IRWXU | S_IRWXG | S_IRWXO) != 0 && errno != EEXIST)
    return FAIL(ERROR_FILE, "cannot make the folder %s: %s", folder, strerror(errno));

  const char *suffix = self->export.format == EXPORT_MSCCL_XML ? "xml" : "json";
  for (const chosen_plan *each = self->plans; each < self->plans + self->plan_count; each++) {
    const plan *written = &each->timed->plan->plan;
    const char *path = arena_print(&self->work.memory, "%s/%s.%u.%s.%s", folder, collectives[written->collective].name,
                                   written->ranks, size_text(each->first_size).text, suffix);
    if (!path) return ERROR_MEMORY;
    TRY(file_write(path, &(bytes){each->text, each->text_size}, 1));
  }
  return OK;
}

static status print_object(const plan_writer *self, uint64_t size, const synthesis *choice) {
  const plan *chosen = &choice->chosen.plan->plan;
  json_t *object =
      json_pack("{ss ss si so sI sf sf}", "plan", chosen->name, "collective", collectives[chosen->collective].name,
                "ranks", (int)chosen->ranks, "topology", json_text(self->work.topology.name), "bytes", (json_int_t)size,
                "us", choice->chosen.us, "lower_bound_us", choice->bound_us);
  if (choice->chosen.busiest_wire != NONE)
    json_object_set_new(object, "busiest_link",
                        json_pack("{so sf}", "name",
                                  json_text(wire_name(&self->work.topology, choice->chosen.busiest_wire).text),
                                  "busy_us", choice->chosen.busy_us));
  if (choice->built_in.plan)
    json_object_set_new(object, "best_built_in",
                        json_pack("{ss sf sf}", "plan", choice->built_in.plan->plan.name, "us", choice->built_in.us,
                                  "gain", choice->chosen.us > 0 ? choice->built_in.us / choice->chosen.us : 1));
  return print_json(object);
}

static void print_report(const plan_writer *self, uint64_t size, const synthesis *choice, FILE *stream) {
  fprintf(stream, "%s: %s takes %.2f us, against a bound of %.2f\n", size_text(size).text,
          choice->chosen.plan->plan.name, choice->chosen.us, choice->bound_us);
  if (choice->chosen.busiest_wire != NONE) {
    fputs("  the link that binds is ", stream);
    render_string(stream, wire_name(&self->work.topology, choice->chosen.busiest_wire).text);
    fprintf(stream, ", which is busy for %.0f%% of that time\n", 100 * choice->chosen.busy_us / choice->chosen.us);
  }

  if (choice->built_in.plan == choice->chosen.plan)
    fputs("  it is built in, and no synthesised plan is faster at this size\n", stream);
  else if (choice->built_in.plan)
    fprintf(stream, "  that is %.2f times as fast as the best built-in plan, %s\n",
            choice->built_in.us / choice->chosen.us, choice->built_in.plan->plan.name);
}

static status write_and_report(plan_writer *self) {
  const bool as_json = self->given->values[FLAG_JSON], plan_is_printed = output_is_standard(self->given);
  if (as_json && plan_is_printed)
    return FAIL(ERROR_ARGUMENT, "--json prints the report, so give the plan a file with -o");

  progress_show();
  TRY(open_writer(self));
  TRY(choose_plans(self));
  TRY(export_plans(self));
  TRY(time_written_built_ins(self));
  TRY(writes_folder(self) ? write_folder(self)
                          : print_or_write(self->given, (bytes){self->plans->text, self->plans->text_size}));

  for (size_t i = 0; i < self->size_count; i++) {
    if (as_json)
      TRY(print_object(self, self->sizes[i], &self->choices[i]));
    else
      print_report(self, self->sizes[i], &self->choices[i], plan_is_printed ? stderr : stdout);
  }
  return OK;
}

static status synthesize(const arguments *given) {
  plan_writer self = {.given = given};
  status result = write_and_report(&self);

  for (size_t i = 0; i < self.plan_count; i++) free(self.plans[i].text);
  synthesis_job_close(&self.work);
  return result;
}

const command synthesize_command = {
    .name = "synthesize",
    .operands = "COLLECTIVE",
    .summary = "Make the fastest plan for a topology at --size, or with --sizes a folder of plans.",
    .flags = TAKES(FLAG_TOPOLOGY) | TAKES(FLAG_RANKS) | TAKES(FLAG_ROOT) | TAKES(FLAG_SIZE) | TAKES(FLAG_SIZES) |
             TAKES(FLAG_JSON) | TAKES(FLAG_BACKEND) | TAKES(FLAG_BLOCKS) | TAKES(FLAG_TRANSPORT) | EXPORT_FLAGS,
    .run = synthesize,
};
