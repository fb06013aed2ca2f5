/* Prints each plan's times, and then which is fastest at which sizes. */
#include <math.h>

#include "cli/call_flags.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/simulate/study.h"
#include "compiler-tools/draw/draw.h"
#include "compiler-tools/simulate/bound.h"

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
} forecast;

static status find_path(forecast *forecast, const simulation *simulation) {
  forecast->path.count = 0;
  for (uint32_t i = simulation->last_step; i != NONE; i = simulation->times[i].cause) {
    const step *each = step_of_run(simulation, i);
    bool is_added_by_compiler = each->place.step == NONE;
    if (each->kind == STEP_MOVE && !is_added_by_compiler) TRY(VECTOR_PUSH(&forecast->study->memory, forecast->path, i));
  }
  return OK;
}

static status print_object(const forecast *forecast, const subject *each, uint64_t size, double bound) {
  const simulation *simulation = &each->prediction.simulation;
  uint32_t busiest = busiest_wire(simulation);
  json_t *path = json_array();
  for (uint32_t i = min_u32(forecast->path.count, MAX_PATH_STEPS); i--;) {
    json_t *entry = json_pack("{sf sf}", "start_us", simulation->times[forecast->path.at[i]].start, "end_us",
                              simulation->times[forecast->path.at[i]].end);
    json_set_place(entry, step_of_run(simulation, forecast->path.at[i])->place);
    json_array_append_new(path, entry);
  }
  json_t *object = json_pack("{so ss si so sI sf si so}", "plan", json_text(each->label), "collective",
                             collectives[simulation->plan->collective].name, "ranks", (int)simulation->plan->ranks,
                             "topology", json_text(simulation->topology->name), "bytes", (json_int_t)size, "us",
                             simulation->us, "critical_moves", (int)forecast->path.count, "critical_path", path);
  if (bound > 0) json_object_set_new(object, "lower_bound_us", json_real(bound));
  if (busiest != NONE)
    json_object_set_new(object, "busiest_link",
                        json_pack("{so sf sf sI}", "name", json_text(wire_name(simulation->topology, busiest).text),
                                  "bytes", simulation->wires[busiest].bytes, "busy_us", simulation->wires[busiest].busy,
                                  "transfers", (json_int_t)simulation->wires[busiest].transfers));
  return print_json(object);
}

static void print_row(const simulation *simulation, uint64_t size, double bound) {
  uint32_t busiest = busiest_wire(simulation);
  printf("%10s %12.2f %10.2f %12s  ", size_text(size).text, simulation->us,
         simulation->us > 0 ? (double)size / simulation->us / 1e3 : 0, bound > 0 ? phrase_of("%.2f", bound).text : "-");
  if (busiest != NONE) {
    print_text(wire_name(simulation->topology, busiest).text);
    printf(": %s in %.0f transfers, %.0f%% of the time", bytes_text(simulation->wires[busiest].bytes).text,
           (double)simulation->wires[busiest].transfers, 100 * simulation->wires[busiest].busy / simulation->us);
  }
  putchar('\n');
}

static void print_path(const forecast *forecast, const simulation *simulation, uint64_t size) {
  printf("critical path at %s, of %u moves:\n", size_text(size).text, forecast->path.count);
  for (uint32_t i = forecast->path.count; i--;) {
    place where = step_of_run(simulation, forecast->path.at[i])->place;
    if (i == PATH_ENDS_SHOWN && forecast->path.count > 2 * PATH_ENDS_SHOWN) puts("         ...");
    if (i >= PATH_ENDS_SHOWN && i + PATH_ENDS_SHOWN < forecast->path.count) continue;
    printf("%12.2f to %10.2f us  %s%s\n", simulation->times[forecast->path.at[i]].start,
           simulation->times[forecast->path.at[i]].end, place_name(simulation->plan->dialect, where).text,
           where.line == NONE ? "" : phrase_of(", line %u", where.line).text);
  }
}

static status predict_one(forecast *forecast, subject *each, double *times) {
  simulation *simulation = &each->prediction.simulation;
  const plan *source = &each->checked.plan;
  bound least;
  TRY(bound_find(each->prediction.topology, source->collective,
                 each->checked.outcomes[plan_tightest_placement(source)].root, &least));

  for (size_t i = 0; i < forecast->size_count; i++) {
    const double bound = bound_us(least, (double)forecast->sizes[i]);
    TRY(prediction_run(&each->prediction, (double)forecast->sizes[i]));
    TRY(find_path(forecast, simulation));
    times[i] = simulation->us;

    progress_clear();
    if (!forecast->as_json && !i) {
      print_text(each->label);
      printf(": %s, on ", plan_summary(source).text);
      print_text(simulation->topology->name);
      printf("\n%10s %12s %10s %12s  busiest link\n", "bytes", "us", "GB/s", "lower bound");
    }
    if (forecast->as_json)
      TRY(print_object(forecast, each, forecast->sizes[i], bound));
    else
      print_row(simulation, forecast->sizes[i], bound);
  }
  if (!forecast->as_json && forecast->study->count == 1)
    print_path(forecast, simulation, forecast->sizes[forecast->size_count - 1]);
  if (!forecast->as_json && forecast->study->count > 1) putchar('\n');
  return OK;
}

static bool is_faster(double us, double other_us) { return us < other_us * (1 - TIE_MARGIN); }

static status fastest_at(study *study, uint64_t size, uint32_t *fastest) {
  *fastest = 0;
  for (uint32_t i = 0; i < study->count; i++) {
    TRY(prediction_run(&study->subjects[i].prediction, (double)size));
    if (is_faster(study->subjects[i].prediction.simulation.us, study->subjects[*fastest].prediction.simulation.us))
      *fastest = i;
  }
  return OK;
}

static status print_winner(const forecast *forecast, uint64_t size, uint32_t winner) {
  progress_clear();
  if (forecast->as_json)
    return print_json(json_pack("{so sI}", "fastest", json_text(forecast->study->subjects[winner].label), "from_bytes",
                                (json_int_t)size));
  printf("fastest from %s: ", bytes_text((double)size).text);
  print_text(forecast->study->subjects[winner].label);
  putchar('\n');
  return OK;
}

/* Finds, by bisecting the ratio, each size between two at which another plan takes the lead. */
static status find_crossovers(const forecast *forecast, uint64_t low, uint32_t at_low, uint64_t high,
                              uint32_t at_high) {
  uint64_t middle = (uint64_t)sqrt((double)low * (double)high);
  uint32_t at_middle;
  if (at_low == at_high) return OK;
  if (middle <= low || high - low <= low / CROSSOVER_PRECISION) return print_winner(forecast, high, at_high);
  TRY(fastest_at(forecast->study, middle, &at_middle));
  TRY(find_crossovers(forecast, low, at_low, middle, at_middle));
  return find_crossovers(forecast, middle, at_middle, high, at_high);
}

static bool are_comparable(const study *study) {
  const plan *first = &study->subjects[0].checked.plan;
  for (uint32_t i = 1; i < study->count; i++) {
    const plan *other = &study->subjects[i].checked.plan;
    if (other->collective != first->collective || other->ranks != first->ranks) return false;
  }
  return true;
}

static status compare(const forecast *forecast) {
  if (!are_comparable(forecast->study)) {
    if (!forecast->as_json) puts("The plans are not compared, since they differ in collective or ranks.");
    return OK;
  }

  uint32_t previous = NONE;
  for (uint32_t k = 0; k < forecast->size_count; k++) {
    uint32_t fastest = 0;
    for (uint32_t i = 1; i < forecast->study->count; i++)
      if (is_faster(forecast->times[i * forecast->size_count + k], forecast->times[fastest * forecast->size_count + k]))
        fastest = i;

    if (k == 0)
      TRY(print_winner(forecast, forecast->sizes[0], fastest));
    else
      TRY(find_crossovers(forecast, forecast->sizes[k - 1], previous, forecast->sizes[k], fastest));
    previous = fastest;
  }
  return OK;
}

status study_predict(const arguments *given, study *study) {
  forecast forecast = {.study = study, .as_json = given->values[FLAG_JSON] != NULL};
  TRY(read_sizes(given, "1K,8K,64K,1M,16M,128M,1G", forecast.sizes, &forecast.size_count));
  sort_sizes(forecast.sizes, forecast.size_count);
  TRY(ARENA_NEW(&study->memory, forecast.times, study->count * forecast.size_count));
  for (uint32_t i = 0; i < study->count; i++)
    TRY(predict_one(&forecast, &study->subjects[i], &forecast.times[i * forecast.size_count]));
  return study->count > 1 ? compare(&forecast) : OK;
}
