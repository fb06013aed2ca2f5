#include "tests/compiler/offset_examples.h"

#include <string.h>

#include "compiler-tools/lower/lower.h"
#include "compiler-tools/optimise/optimise.h"
#include "tests/compiler/mutator.h"
#include "tests/support/cases.h"

enum { CALLS_IN_A_ROW = 3, MOST_LANES = 4 };

const offset_algorithm in_offsets[PLANS_IN_OFFSETS] = {{COLLECTIVE_ALLREDUCE, ALGORITHM_HIERARCHICAL},
                                                       {COLLECTIVE_ALLGATHER, ALGORITHM_HIERARCHICAL},
                                                       {COLLECTIVE_REDUCESCATTER, ALGORITHM_HIERARCHICAL},
                                                       {COLLECTIVE_ALLTOALL, ALGORITHM_HIERARCHICAL},
                                                       {COLLECTIVE_ALLTOALL, ALGORITHM_PAIRWISE}};

void make_example(const char *letters, size_t row, example *made) {
  const uint32_t ranks = (uint32_t)strlen(letters);
  uint32_t placed = 0;
  for (uint32_t first = 0; first < ranks; first++) {
    made->hosts[first] = (uint32_t)(strchr(letters, letters[first]) - letters);
    for (uint32_t rank = first; made->hosts[first] == first && rank < ranks; rank++)
      if (letters[rank] == letters[first]) made->rank_at[placed++] = rank;
  }

  made->spec = (algorithm_spec){.collective = in_offsets[row].kind,
                                .algorithm = in_offsets[row].method,
                                .ranks = ranks,
                                .lanes = 1,
                                .in_offsets = true,
                                .hosts = made->hosts};
  made->target = (compile_target){.blocks = 1, .private_buffers = true, .hosts = made->hosts};
}

void draw_target(uint64_t *seed, compile_target *target) {
  target->where = draw(seed, PLACEMENTS);
  target->blocks = 1 + draw(seed, MOST_LANES);
  target->protocol = draw(seed, MOST_LANES) ? PROTOCOL_BULK : PROTOCOL_AS_WRITTEN;
}

void expect_valid(const algorithm_spec *spec, checked_plan *checked) {
  EXPECT_OK(check_algorithm(spec, checked));
  assert_string_equal(check_verdict(checked).text, "valid");
}

void lower_example(const example *given, plan *lowered) {
  checked_plan checked;
  optimised_plan optimised = {0};
  expect_valid(&given->spec, &checked);
  lowering input = {.source = &checked.plan, .order = checked.order, .target = given->target, .plan = lowered};

  if (given->target.protocol == PROTOCOL_BULK) {
    EXPECT_OK(optimise(&checked, &given->target, &optimised));
    uint32_t *order = arena_indices(&optimised.plan.memory, optimised.plan.steps.count);
    for (uint32_t i = 0; i < optimised.plan.steps.count; i++) order[i] = i;
    input.source = &optimised.plan;
    input.order = order;
  }
  EXPECT_OK(lower(&input));
  plan_free(&optimised.plan);
  check_free(&checked);
}

status judge(plan *judged, placement where, judgement *result) {
  const bool is_lowered = judged->calls == CALLS_BY_CREDITS;
  verify_options options = {.where = where, .calls = is_lowered ? CALLS_IN_A_ROW : 1, .strict = true};
  diagnostics faults = {0};
  const uint32_t *order;
  *result = (judgement){0};

  status verified = verify_order(judged, &order, &options.stuck, &faults);
  if (verified == OK && !has_errors(&faults))
    verified = verify_data(&result->work, &result->work, judged, order, options, &result->proof, &faults);
  result->fault = first_fault(&faults, SEVERITY_ERROR);
  diagnostics_free(&faults);
  return verified;
}
