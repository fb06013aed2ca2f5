/* Compares a plan's time on a topology with the least that any plan could take there. */
#include <inttypes.h>

#include "compiler-tools/advise/advise.h"
#include "compiler-tools/simulate/bound.h"

/* A plan for small calls may load its links heavily, so a plan is judged at the largest size that it is for. */
static const uint64_t LARGEST_SIZE = UINT64_C(1) << 30;
static const double FAR_FACTOR = 1.5;

static void report_distance(checked_plan *checked, const simulation *simulated, uint64_t size, double least_us) {
  const uint32_t busiest = busiest_wire(simulated);
  if (busiest == NONE || simulated->wires[busiest].busy < FAR_FACTOR * least_us) return;

  diagnostic *entry =
      report_warning(&checked->diagnostics, ADVICE_BOUND, checked->plan.place,
                     "at %" PRIu64 " bytes, the link %s alone takes %.1f times as long as the best plan", size,
                     wire_name(simulated->topology, busiest).text, simulated->wires[busiest].busy / least_us);
  add_help(&checked->diagnostics, entry,
           "state the largest size that the plan is for, or compare it with that of weft synthesize");
}

status advise_on_distance(checked_plan *checked, topology *topology, const runtime_setup *setup) {
  const plan *source = &checked->plan;
  const uint64_t size = min_u64(source->max_bytes, LARGEST_SIZE);
  bound least;
  TRY(bound_find(topology, source->collective, checked->outcomes[plan_tightest_placement(source)].root, &least));
  if (least.us_per_byte == 0 || !size) return OK;

  prediction predicted = prediction_of(checked, topology, setup);
  status result = prediction_run(&predicted, (double)size);
  if (result == OK) report_distance(checked, &predicted.simulation, size, bound_us(least, (double)size));
  prediction_free(&predicted);
  return result;
}
