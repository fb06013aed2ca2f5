/* The fused norm: an ordinary allreduce into the output, whose launch ends with the operator of kernels/rmsnorm.h. */
#include "runtime/comm/comm.h"
#include "runtime/inference/arguments.h"

static status check_scales(const weft_rmsnorm_call *call) {
  if (call->static_scale && call->token_scales)
    return FAIL(ERROR_ARGUMENT, "`static_scale` and `token_scales` exclude each other");

  const bool has_scale = call->static_scale || call->token_scales;
  if (call->quantised && !has_scale) return FAIL(ERROR_ARGUMENT, "`quantised` needs `static_scale` or `token_scales`");
  if (!call->quantised && has_scale) return FAIL(ERROR_ARGUMENT, "there is a scale, but `quantised` is NULL");
  return OK;
}

/* The residual is read only after the sum has been written, so it cannot be the output. */
static status check_buffers(const weft_rmsnorm_call *call) {
  enum { INPUT = 1 << 0, RESIDUAL = 1 << 1 };
  const uint64_t count = call->tokens * call->hidden;
  const uint32_t bytes = type_bytes(call->type);

  const call_array arrays[] = {
      {"input", call->input, count, bytes, .is_written = false},
      {"residual", call->residual, count, bytes, .is_optional = true},
      {"gamma", call->gamma, call->hidden, bytes, .is_written = false},
      {"output", call->output, count, bytes, .is_written = true, .may_be = INPUT},
      {"residual_output", call->residual_output, count, bytes, .is_optional = true, .is_written = true,
       .may_be = INPUT | RESIDUAL},
      {"quantised", call->quantised, count, 1, .is_optional = true, .is_written = true},
      {"static_scale", call->static_scale, 1, sizeof(float), .is_optional = true},
      {"token_scales", call->token_scales, call->tokens, sizeof(float), .is_optional = true, .is_written = true}};
  return check_arrays(arrays, COUNT_OF(arrays));
}

static status check_call(const weft_rmsnorm_call *call) {
  TRY(check_rows(call->type, call->hidden));
  if (call->tokens > MAX_ROWS) return FAIL(ERROR_LIMIT, "%zu tokens pass the limit of %d", call->tokens, MAX_ROWS);
  if (!(call->eps >= 0)) return FAIL(ERROR_ARGUMENT, "`eps` is %g, but must not be negative", call->eps);

  TRY(check_plan_is(call->plan, WEFT_ALLREDUCE, "the fused norm"));
  if (call->tokens) TRY(check_scales(call));
  return check_buffers(call);
}

static rmsnorm_operands operands_of(const weft_rmsnorm_call *call) {
  return (rmsnorm_operands){.rows = call->output,
                            .residual = call->residual,
                            .kept = call->residual_output ? call->residual_output : call->output,
                            .gamma = call->gamma,
                            .quantised = call->quantised,
                            .static_scale = call->static_scale,
                            .token_scales = call->token_scales,
                            .tokens = (uint32_t)call->tokens,
                            .hidden = (uint32_t)call->hidden,
                            .type = call->type,
                            .eps = call->eps,
                            .bias = call->bias};
}

static status run(weft_comm *comm, const weft_rmsnorm_call *given, void *stream) {
  REQUIRE(comm);
  REQUIRE(given);
  weft_rmsnorm_call call;
  TRY(struct_read("weft_rmsnorm_call", given, &call, sizeof call));
  TRY(check_call(&call));

  /* A sum of two rounds only once anyway, and its loop is the faster one. */
  const weft_call sum = {.size = sizeof sum,
                         .plan = call.plan,
                         .input = call.input,
                         .output = call.output,
                         .count = call.tokens * call.hidden,
                         .type = call.type,
                         .op = WEFT_SUM,
                         .collective = WEFT_ALLREDUCE,
                         .accumulate_in_f32 = !call.any_sum_order && comm_ranks(comm) > 2};

  const operator_launch fused = {.call = &sum,
                                 .sums_by_rank = !call.any_sum_order,
                                 .kind = OPERATOR_RMSNORM,
                                 .operands.norm = operands_of(&call),
                                 .signature = call.hidden,
                                 .blocks = call.tokens};
  return comm_run_operator(comm, &fused, stream);
}

weft_status weft_allreduce_rmsnorm(weft_comm *comm, const weft_rmsnorm_call *call, void *stream) {
  return to_public(run(comm, call, stream));
}
