/* A block's share of the launch's row operator. See abi/row_operator.h. */
#include "kernels/cpu/row_operators.h"
#include "interpreter/cpu/machine.h"

/* Packing tokens is one task, since each choice's place follows from those before it. */
static uint32_t count_tasks(const launch *work) {
  switch ((row_operator)work->row_operator) {
  case OPERATOR_RMSNORM: return work->operands.norm.tokens;
  case OPERATOR_PACK_TOKENS: return 1;
  case OPERATOR_UNPACK_TOKENS:
  case OPERATOR_PACK_RESULTS: return work->ranks;
  case OPERATOR_SUM_RESULTS: return work->operands.experts.token_count;
  case OPERATOR_NONE: break;
  }
  return 0;
}

static void run_task(const launch *work, const arithmetic *math, uint32_t task) {
  switch ((row_operator)work->row_operator) {
  case OPERATOR_RMSNORM: cpu_normalise_token(math, &work->operands.norm, task); break;
  case OPERATOR_PACK_TOKENS: cpu_pack_tokens(math, &work->operands.experts); break;
  case OPERATOR_UNPACK_TOKENS: cpu_unpack_tokens(&work->operands.experts, task); break;
  case OPERATOR_PACK_RESULTS: cpu_pack_results(&work->operands.experts, task); break;
  case OPERATOR_SUM_RESULTS: cpu_sum_results(math, &work->operands.experts, task); break;
  case OPERATOR_NONE: break;
  }
}

void run_row_operator(machine *self) {
  const launch *work = self->work;
  if (work->trace) trace_entered(self);

  const uint32_t tasks = count_tasks(work);
  for (uint32_t task = self->block; task < tasks; task += self->blocks) run_task(work, self->space->math, task);
  if (work->trace) trace_moved(self);
}
