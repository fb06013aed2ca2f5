/* The programs and costs that a plan keeps for each target. The first rank of a process to need one works it out, and
 * the others wait for it at the plan's lock. */
#include <stdlib.h>

#include "compiler-tools/bind.h"
#include "runtime/plans/plan.h"
#include "support/log.h"

typedef struct compiled_program {
  struct compiled_program *next;
  compile_target target;
  program program;
} compiled_program;

typedef struct known_cost {
  struct known_cost *next;
  compile_target target;
  bool can_be_optimised;
  plan_cost cost;
} known_cost;

static void free_program(compiled_program *compiled) {
  arena_free(&compiled->program.memory);
  free(compiled);
}

void plan_free_programs(weft_plan *handle) {
  while (handle->programs) {
    compiled_program *first = handle->programs;
    handle->programs = first->next;
    free_program(first);
  }
  arena_free(&handle->memory);
}

static bool is_same_target(const compile_target *a, const compile_target *b) {
  return target_key(a) == target_key(b) && a->topology == b->topology;
}

static program *find_program(const weft_plan *handle, const compile_target *target) {
  for (compiled_program *each = handle->programs; each; each = each->next)
    if (is_same_target(&each->target, target)) return &each->program;
  return NULL;
}

static status add_program(weft_plan *handle, compile_target target, program **result) {
  compiled_program *added = malloc(sizeof *added);
  if (!added) return FAIL(ERROR_MEMORY, "out of memory for a program");
  *added = (compiled_program){.next = handle->programs, .target = target};

  status compiled = compile(&handle->checked, target, &added->program);
  if (compiled != OK) {
    free_program(added);
    return compiled;
  }
  handle->programs = added;
  *result = &added->program;
  return OK;
}

status plan_program(weft_plan *handle, compile_target target, uint32_t rank, const program **result) {
  pthread_mutex_lock(&handle->lock);
  program *code = find_program(handle, &target);
  status found = code ? OK : add_program(handle, target, &code);
  if (found == OK) found = bind_rank(code, rank);
  pthread_mutex_unlock(&handle->lock);

  *result = code;
  return found;
}

static known_cost *find_cost(const weft_plan *handle, const compile_target *target) {
  for (known_cost *each = handle->costs; each; each = each->next)
    if (is_same_target(&each->target, target)) return each;
  return NULL;
}

/* A plan that is past the optimiser's limits is no error, since it can run as written. */
static status add_cost(weft_plan *handle, compile_target target, known_cost **result) {
  known_cost *added;
  TRY(ARENA_NEW(&handle->memory, added, 1));

  status costed = cost_of_plan(&handle->checked, target, &added->cost);
  if (costed == ERROR_LIMIT)
    log_line(LOG_COMPILER, "plan \"%s\" runs as written, since %s", handle->checked.plan.name, error_message());
  else
    TRY(costed);

  added->can_be_optimised = costed == OK;
  added->target = target;
  added->next = handle->costs;
  handle->costs = added;
  *result = added;
  return OK;
}

status plan_cost_for(weft_plan *handle, compile_target target, const plan_cost **result) {
  target.blocks = 1; /* a cost is the same for any number */

  pthread_mutex_lock(&handle->lock);
  known_cost *known = find_cost(handle, &target);
  status found = known ? OK : add_cost(handle, target, &known);
  *result = found == OK && known->can_be_optimised ? &known->cost : NULL;
  pthread_mutex_unlock(&handle->lock);
  return found;
}

static status find_sums(const weft_plan *handle) {
  weft_plan *shared = (weft_plan *)handle;

  pthread_mutex_lock(&shared->lock);
  status found = shared->knows_sums ? OK : find_sum_facts(&shared->checked, &shared->sums);
  shared->knows_sums = found == OK;
  pthread_mutex_unlock(&shared->lock);
  return found;
}

status plan_sum_order(const weft_plan *handle, sum_order *order) {
  TRY(find_sums(handle));
  *order = handle->sums.order;
  return OK;
}

status plan_check_rounds_once(const weft_plan *handle) {
  TRY(find_sums(handle));
  if (!handle->sums.has_partial_sums) return OK;
  return FAIL(ERROR_ARGUMENT, "plan \"%s\" rounds partial sums, so it cannot accumulate in f32",
              handle->checked.plan.name);
}

status plan_check_sums_by_rank(const weft_plan *handle) {
  TRY(find_sums(handle));
  if (handle->sums.order == SUM_ORDER_BY_RANK) return OK;
  return FAIL(ERROR_ARGUMENT,
              "plan \"%s\" does not add the ranks in their order, so a row's bits would vary with its place",
              handle->checked.plan.name);
}
