#include "runtime/select/request.h"

#include <inttypes.h>

#include "kernels/types.h"

bool call_is_in_place(const weft_call *call, uint32_t rank) {
  const collective_shape *shape = &collectives[call->collective];
  uint64_t segment_bytes = call->count * type_bytes(call->type);
  uintptr_t input = (uintptr_t)call->input;
  uintptr_t output = (uintptr_t)call->output;
  bool has_input = !has_root((collective)call->collective) || (uint32_t)call->root == rank;
  if (shape->wide_input && has_input && input == output) return true;

  if (shape->wide_input && !shape->wide_output) input += rank * segment_bytes;
  if (shape->wide_output && !shape->wide_input) output += rank * segment_bytes;
  return input == output;
}

status request_from_call(const weft_call *call, uint32_t rank, uint32_t ranks, selection_request *request) {
  if (call->collective < WEFT_ALLREDUCE || call->collective > WEFT_SCATTER)
    return FAIL(ERROR_ARGUMENT, "the call has no plan, and no collective from WEFT_ALLREDUCE to WEFT_SCATTER");
  TRY(check_type(call->type));
  collective kind = (collective)call->collective;
  if (has_root(kind) && (uint32_t)call->root >= ranks)
    return FAIL(ERROR_ARGUMENT, "root %d is not among the %u ranks", call->root, ranks);

  uint64_t segment_bytes, all_ranks_bytes;
  if (__builtin_mul_overflow(call->count, type_bytes(call->type), &segment_bytes) ||
      __builtin_mul_overflow(segment_bytes, ranks, &all_ranks_bytes))
    return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", call->count);

  bool in_place = call_is_in_place(call, rank);
  bool has_one_buffer = !call->input || !call->output;
  *request = (selection_request){
      .collective = kind,
      .root = has_root(kind) ? (uint32_t)call->root : 0,
      .size = size_counts_all_ranks(kind) ? all_ranks_bytes : segment_bytes,
      .type = call->type,
      .op = call->op,
      .fits = {[OUT_OF_PLACE] = has_one_buffer || !in_place, [IN_PLACE] = has_one_buffer || in_place}};
  return OK;
}

plan_misfit plan_misfit_for(const weft_plan *candidate, const selection_request *request, uint32_t ranks) {
  const plan *source = &candidate->checked.plan;
  bool serves_placement = (source->serves[IN_PLACE] && request->fits[IN_PLACE]) ||
                          (source->serves[OUT_OF_PLACE] && request->fits[OUT_OF_PLACE]);
  uint32_t root = plan_outcome(candidate)->root;

  if (source->collective != request->collective) return MISFIT_COLLECTIVE;
  if (source->ranks != ranks) return MISFIT_RANKS;
  if (!serves_placement) return MISFIT_PLACEMENT;
  if (root != NONE && root != request->root) return MISFIT_ROOT;
  if (!plan_takes_op(candidate, request->op)) return MISFIT_OPERATOR;
  if (request->size < source->min_bytes) return MISFIT_TOO_SMALL;
  if (request->size > source->max_bytes) return MISFIT_TOO_LARGE;
  if (request->rounds_once && plan_check_rounds_once(candidate) != OK) return MISFIT_PARTIAL_SUMS;
  if (request->sums_by_rank && plan_check_sums_by_rank(candidate) != OK) return MISFIT_SUM_ORDER;
  return MISFIT_NONE;
}

phrase plan_misfit_reason(plan_misfit misfit, const weft_plan *candidate) {
  const plan *source = &candidate->checked.plan;
  switch (misfit) {
  case MISFIT_COLLECTIVE: return phrase_of("its collective is %s", collectives[source->collective].name);
  case MISFIT_RANKS: return phrase_of("it is for %u ranks", source->ranks);
  case MISFIT_PLACEMENT:
    return phrase_of("it serves only %s calls", source->serves[IN_PLACE] ? "in-place" : "out-of-place");
  case MISFIT_ROOT: return phrase_of("its root is rank %u", plan_outcome(candidate)->root);
  case MISFIT_OPERATOR: return phrase_of("it reduces only by %s", source->combiner == COMBINE_MIN ? "min" : "max");
  case MISFIT_TOO_SMALL: return phrase_of("it is for at least %" PRIu64 " bytes", source->min_bytes);
  case MISFIT_TOO_LARGE: return phrase_of("it is for at most %" PRIu64 " bytes", source->max_bytes);
  case MISFIT_PARTIAL_SUMS: return phrase_of("it rounds partial sums, so it cannot accumulate in f32");
  case MISFIT_SUM_ORDER: return phrase_of("it does not add the ranks in their order, which batch invariance needs");
  case MISFIT_NONE: break;
  }
  return phrase_of("it fits, but an earlier plan does too");
}
