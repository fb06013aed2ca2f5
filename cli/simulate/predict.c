/* Prints each plan's times, and then which is fastest at which sizes. */
#include <math.h>
#include <stdlib.h>

#include "cli/call_flags.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/simulate/study.h"
#include "compiler-tools/draw/draw.h"

enum { PATH_ENDS_SHOWN = 8, MAX_PATH_STEPS = 4096 };
enum { CROSSOVER_PRECISION = 200 };    /* a crossover is found to one part in so many */
static const double TIE_MARGIN = 1e-9; /* times that differ by a smaller share are equal */

typedef struct {
  study *study;
  bool as_json;
  uint64_t sizes[MAX_SIZES];
  size_t size_count;
  double *times;     /* by subject, then size */
  index_vector path; /* of the last run, from its end */
} prediction;

static phrase wire_name(const topology *t, uint32_t index) {
  return phrase_of("%s -> %s", node_name(t, t->wires.at[index].from).text, node_name(t, t->wires.at[index].to).text);
}

static status find_path(prediction *d, const simulation *s) {
  d->path.count = 0;
  for (uint32_t i = s->last_step; i != NONE; i = s->times[i].cause)
    if (s->plan->steps.at[i].kind == STEP_MOVE) TRY(VECTOR_PUSH(&d->study->memory, d->path, i));
  return OK;
}

static status print_object(const prediction *d, const subject *each, uint64_t size, double bound) {
  const simulation *s = &each->simulation;
  uint32_t busiest = busiest_wire(s);
  json_t *path = json_array();
  for (uint32_t i = min_u32(d->path.count, MAX_PATH_STEPS); i--;) {
    json_t *entry =
        json_pack("{sf sf}", "start_us", s->times[d->path.at[i]].start, "end_us", s->times[d->path.at[i]].end);
    json_set_place(entry, s->plan->steps.at[d->path.at[i]].place);
    json_array_append_new(path, entry);
  }
  json_t *object = json_pack("{so ss si so sI sf si so}", "plan", json_text(each->label), "collective",
                             collectives[s->plan->collective].name, "ranks", (int)s->plan->ranks, "topology",
                             json_text(s->topology->name), "bytes", (json_int_t)size, "us", s->us, "critical_moves",
                             (int)d->path.count, "critical_path", path);
  if (bound > 0) json_object_set_new(object, "lower_bound_us", json_real(bound));
  if (busiest != NONE)
    json_object_set_new(object, "busiest_link",
                        json_pack("{so sf sf sI}", "name", json_text(wire_name(s->topology, busiest).text), "bytes",
                                  s->wires[busiest].bytes, "busy_us", s->wires[busiest].busy, "transfers",
                                  (json_int_t)s->wires[busiest].transfers));
  return print_json(object);
}

static void print_row(const simulation *s, uint64_t size, double bound) {
  uint32_t busiest = busiest_wire(s);
  printf("%10s %12.2f %10.2f %12s  ", size_text(size).text, s->us, s->us > 0 ? (double)size / s->us / 1e3 : 0,
         bound > 0 ? phrase_of("%.2f", bound).text : "-");
  if (busiest != NONE) {
    print_text(wire_name(s->topology, busiest).text);
    printf(": %s in %.0f transfers, %.0f%% of the time", bytes_text(s->wires[busiest].bytes).text,
           (double)s->wires[busiest].transfers, 100 * s->wires[busiest].busy / s->us);
  }
  putchar('\n');
}

static void print_path(const prediction *d, const simulation *s, uint64_t size) {
  printf("critical path at %s, of %u moves:\n", size_text(size).text, d->path.count);
  for (uint32_t i = d->path.count; i--;) {
    place where = s->plan->steps.at[d->path.at[i]].place;
    if (i == PATH_ENDS_SHOWN && d->path.count > 2 * PATH_ENDS_SHOWN) puts("         ...");
    if (i >= PATH_ENDS_SHOWN && i + PATH_ENDS_SHOWN < d->path.count) continue;
    printf("%12.2f to %10.2f us  %s%s\n", s->times[d->path.at[i]].start, s->times[d->path.at[i]].end,
           place_name(s->plan->dialect, where).text, where.line == NONE ? "" : phrase_of(", line %u", where.line).text);
  }
}

static status predict_one(prediction *d, subject *each, double *times) {
  simulation *s = &each->simulation;
  for (size_t i = 0; i < d->size_count; i++) {
    double bound;
    TRY(simulation_run(s, (double)d->sizes[i]));
    TRY(lower_bound(s->topology, s->plan, each->checked.outcomes[plan_tightest_placement(s->plan)].root,
                    (double)d->sizes[i], &bound));
    TRY(find_path(d, s));
    times[i] = s->us;

    progress_clear();
    if (!d->as_json && !i) {
      print_text(each->label);
      printf(": %s, on ", plan_summary(s->plan).text);
      print_text(s->topology->name);
      printf("\n%10s %12s %10s %12s  busiest link\n", "bytes", "us", "GB/s", "lower bound");
    }
    if (d->as_json)
      TRY(print_object(d, each, d->sizes[i], bound));
    else
      print_row(s, d->sizes[i], bound);
  }
  if (!d->as_json && d->study->count == 1) print_path(d, s, d->sizes[d->size_count - 1]);
  if (!d->as_json && d->study->count > 1) putchar('\n');
  return OK;
}

static bool is_faster(double us, double other_us) { return us < other_us * (1 - TIE_MARGIN); }

static status fastest_at(study *s, uint64_t size, uint32_t *fastest) {
  *fastest = 0;
  for (uint32_t i = 0; i < s->count; i++) {
    TRY(simulation_run(&s->subjects[i].simulation, (double)size));
    if (is_faster(s->subjects[i].simulation.us, s->subjects[*fastest].simulation.us)) *fastest = i;
  }
  return OK;
}

static status print_winner(const prediction *d, uint64_t size, uint32_t winner) {
  progress_clear();
  if (d->as_json)
    return print_json(
        json_pack("{so sI}", "fastest", json_text(d->study->subjects[winner].label), "from_bytes", (json_int_t)size));
  printf("fastest from %s: ", bytes_text((double)size).text);
  print_text(d->study->subjects[winner].label);
  putchar('\n');
  return OK;
}

/* Finds, by bisecting the ratio, each size between two at which another plan takes the lead. */
static status find_crossovers(const prediction *d, uint64_t low, uint32_t at_low, uint64_t high, uint32_t at_high) {
  uint64_t middle = (uint64_t)sqrt((double)low * (double)high);
  uint32_t at_middle;
  if (at_low == at_high) return OK;
  if (middle <= low || high - low <= low / CROSSOVER_PRECISION) return print_winner(d, high, at_high);
  TRY(fastest_at(d->study, middle, &at_middle));
  TRY(find_crossovers(d, low, at_low, middle, at_middle));
  return find_crossovers(d, middle, at_middle, high, at_high);
}

static bool are_comparable(const study *s) {
  const plan *first = &s->subjects[0].checked.plan;
  for (uint32_t i = 1; i < s->count; i++) {
    const plan *other = &s->subjects[i].checked.plan;
    if (other->collective != first->collective || other->ranks != first->ranks) return false;
  }
  return true;
}

static status compare(const prediction *d) {
  if (!are_comparable(d->study)) {
    if (!d->as_json) puts("The plans are not compared, since they differ in collective or ranks.");
    return OK;
  }

  uint32_t previous = NONE;
  for (uint32_t k = 0; k < d->size_count; k++) {
    uint32_t fastest = 0;
    for (uint32_t i = 1; i < d->study->count; i++)
      if (is_faster(d->times[i * d->size_count + k], d->times[fastest * d->size_count + k])) fastest = i;

    if (k == 0)
      TRY(print_winner(d, d->sizes[0], fastest));
    else
      TRY(find_crossovers(d, d->sizes[k - 1], previous, d->sizes[k], fastest));
    previous = fastest;
  }
  return OK;
}

static int compare_sizes(const void *left, const void *right) {
  return compare_u64(*(const uint64_t *)left, *(const uint64_t *)right);
}

status study_predict(const arguments *given, study *s) {
  prediction d = {.study = s, .as_json = given->values[FLAG_JSON] != NULL};
  TRY(read_sizes(given, "1K,8K,64K,1M,16M,128M,1G", d.sizes, &d.size_count));
  qsort(d.sizes, d.size_count, sizeof *d.sizes, compare_sizes);
  TRY(ARENA_NEW(&s->memory, d.times, s->count * d.size_count));
  for (uint32_t i = 0; i < s->count; i++) TRY(predict_one(&d, &s->subjects[i], &d.times[i * d.size_count]));
  return s->count > 1 ? compare(&d) : OK;
}
