/* What callers ask of a loaded plan: its result, its operators and the sizes of its buffers. */
#include "runtime/plans/plan.h"

const outcome *plan_outcome(const weft_plan *handle) {
  placement served = handle->checked.plan.serves[OUT_OF_PLACE] ? OUT_OF_PLACE : IN_PLACE;
  return &handle->checked.outcomes[served];
}

int plan_required_op(const weft_plan *handle) {
  static const int required[] = {[COMBINE_AS_CALLED] = -1, [COMBINE_MIN] = WEFT_MIN, [COMBINE_MAX] = WEFT_MAX};
  return required[handle->checked.plan.combiner];
}

bool plan_takes_op(const weft_plan *handle, weft_op op) {
  int required = plan_required_op(handle);
  return required < 0 || required == (int)op;
}

status plan_check_op(const weft_plan *handle, weft_op op) {
  const plan *source = &handle->checked.plan;
  if (!plan_outcome(handle)->reduces) return OK;

  if ((unsigned)op > WEFT_PREMUL_SUM) return FAIL(ERROR_ARGUMENT, "%d is not a weft_op", (int)op);
  if (!plan_takes_op(handle, op))
    return FAIL(ERROR_ARGUMENT, "plan \"%s\" reduces by %s, and takes no other operator", source->name,
                source->combiner == COMBINE_MIN ? "min" : "max");
  if (op >= WEFT_AVG && source->collective == COLLECTIVE_CUSTOM)
    return FAIL(ERROR_ARGUMENT,
                "plan \"%s\" states no collective, so an average or premultiplied sum has no meaning in it",
                source->name);
  return OK;
}

uint64_t plan_segment_count(const weft_plan *handle, uint64_t count) {
  return divide_up(count, handle->checked.plan.count_segments);
}

uint32_t plan_segments(const weft_plan *handle, uint32_t rank, buffer_kind buffer) {
  const plan *source = &handle->checked.plan;
  return source->buffers[rank].chunks[buffer] / source->segment_chunks;
}

static status describe(const weft_plan *handle, weft_plan_info *info) {
  REQUIRE(handle);
  const plan *source = &handle->checked.plan;
  uint32_t root = plan_outcome(handle)->root;

  weft_plan_info facts = {.name = source->name,
                          .format = source->dialect->name,
                          .warnings = handle->diagnostics,
                          .collective = (weft_collective)source->collective,
                          .ranks = (int)source->ranks,
                          .root = root == NONE ? -1 : (int)root,
                          .in_place = source->serves[IN_PLACE],
                          .out_of_place = source->serves[OUT_OF_PLACE],
                          .required_op = plan_required_op(handle),
                          .min_bytes = source->min_bytes,
                          .max_bytes = source->max_bytes};
  return struct_write("weft_plan_info", info, &facts, sizeof facts);
}

weft_status weft_plan_describe(const weft_plan *handle, weft_plan_info *info) {
  return to_public(describe(handle, info));
}

static status buffer_counts(const weft_plan *handle, int rank, size_t count, size_t *input, size_t *output) {
  REQUIRE(handle);
  REQUIRE(input);
  REQUIRE(output);
  uint32_t ranks = handle->checked.plan.ranks;
  if ((uint32_t)rank >= ranks) return FAIL(ERROR_ARGUMENT, "rank %d is not among the plan's %u", rank, ranks);

  uint64_t segment_count = plan_segment_count(handle, count);
  uint32_t input_segments = plan_segments(handle, (uint32_t)rank, BUFFER_INPUT);
  uint32_t output_segments = plan_segments(handle, (uint32_t)rank, BUFFER_OUTPUT);
  if (__builtin_mul_overflow(segment_count, input_segments, input) ||
      __builtin_mul_overflow(segment_count, output_segments, output))
    return FAIL(ERROR_ARGUMENT, "a count of %zu is too large", count);
  return OK;
}

weft_status weft_plan_buffer_counts(const weft_plan *handle, int rank, size_t count, size_t *input, size_t *output) {
  return to_public(buffer_counts(handle, rank, count, input, output));
}
