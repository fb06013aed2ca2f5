/* Dispatch and combine, as launches of the stages in kernels/experts.h and of the collectives between them. */
#include "runtime/inference/experts.h"

#include <stdlib.h>

#include "runtime/comm/comm.h"
#include "runtime/health/routing_fault.h"
#include "runtime/inference/arguments.h"
#include "runtime/plans/plan.h"

enum {
  MAX_EXPERTS = 1 << 20,
  MAX_TOKENS = 1 << 16,
  MAX_TOP_K = 1 << 10,
  BLOCK_BYTES = 16 << 10, /* of a stage's rows, which are worth another block */
};

/* ---- Creating. */

static status check_size(const char *name, size_t value, size_t limit) {
  if (!value) return FAIL(ERROR_ARGUMENT, "`%s` is 0", name);
  return value <= limit ? OK : FAIL(ERROR_LIMIT, "`%s` is %zu, which passes the limit of %zu", name, value, limit);
}

static status check_plan(const weft_plan *named, uint32_t ranks) {
  TRY(check_plan_is(named, WEFT_ALLTOALL, "an exchange with experts"));
  if (!named) return OK;

  const plan *source = &named->checked.plan;
  if (source->ranks == ranks && source->serves[OUT_OF_PLACE]) return OK;
  return FAIL(ERROR_ARGUMENT, "plan \"%s\" does not serve out-of-place calls of %u ranks", source->name, ranks);
}

static status check_options(const weft_experts_options *options, uint32_t ranks) {
  TRY(check_rows(options->type, options->hidden));
  TRY(check_size("experts", options->experts, MAX_EXPERTS));
  TRY(check_size("max_tokens", options->max_tokens, MAX_TOKENS));
  TRY(check_size("top_k", options->top_k, MAX_TOP_K));
  TRY(check_size("experts * max_tokens", options->experts * options->max_tokens, MAX_ROWS));

  if (options->experts % ranks)
    return FAIL(ERROR_ARGUMENT, "%zu experts cannot be shared equally among %u ranks", options->experts, ranks);
  if (options->rounds_scales && !options->as_fp8) return FAIL(ERROR_ARGUMENT, "`rounds_scales` needs `as_fp8`");
  return check_plan(options->plan, ranks);
}

static uint64_t signature_of(const expert_operands *shape) {
  uint64_t hash = hash_next(pair_key(shape->experts, shape->max_tokens), pair_key(shape->hidden, shape->top_k));
  return hash_next(hash, pair_key(shape->type, (uint32_t)shape->as_fp8 << 1 | shape->rounds_scales));
}

static uint64_t dispatch_segment_bytes(const expert_operands *shape) {
  return shape->max_tokens * message_bytes(shape);
}
static uint64_t combine_segment_bytes(const expert_operands *shape) { return max_results(shape) * result_bytes(shape); }

static status open_experts(weft_experts *self, weft_comm *comm, const weft_experts_options *options) {
  *self = (weft_experts){.comm = comm,
                         .shape = {.max_tokens = (uint32_t)options->max_tokens,
                                   .experts = (uint32_t)options->experts,
                                   .hidden = (uint32_t)options->hidden,
                                   .top_k = (uint16_t)options->top_k,
                                   .ranks = (uint16_t)comm_ranks(comm),
                                   .rank = (uint16_t)comm_rank(comm),
                                   .type = (uint8_t)options->type,
                                   .as_fp8 = options->as_fp8 != 0,
                                   .rounds_scales = options->rounds_scales != 0}};
  self->signature = signature_of(&self->shape);
  if (options->plan) TRY(selector_retain(comm_selector(comm), options->plan));
  self->plan = options->plan;

  const uint64_t segment_bytes = max_u64(dispatch_segment_bytes(&self->shape), combine_segment_bytes(&self->shape));
  TRY((status)weft_mem_alloc(comm, segment_bytes * self->shape.ranks, (void **)&self->sent));
  return (status)weft_mem_alloc(comm, segment_bytes * self->shape.ranks, (void **)&self->received);
}

void weft_experts_destroy(weft_experts *experts) {
  if (!experts) return;
  weft_mem_free(experts->comm, experts->sent);
  weft_mem_free(experts->comm, experts->received);
  free(experts);
}

static status create(weft_comm *comm, const weft_experts_options *options, weft_experts **experts) {
  REQUIRE(experts);
  *experts = NULL;
  REQUIRE(comm);
  REQUIRE(options);
  weft_experts_options known;
  TRY(struct_read("weft_experts_options", options, &known, sizeof known));
  TRY(check_options(&known, comm_ranks(comm)));

  weft_experts *made = malloc(sizeof *made);
  if (!made) return FAIL(ERROR_MEMORY, "out of memory for an exchange with experts");
  status result = open_experts(made, comm, &known);
  if (result == OK)
    *experts = made;
  else
    weft_experts_destroy(made);
  return result;
}

weft_status weft_experts_create(weft_comm *comm, const weft_experts_options *options, weft_experts **experts) {
  return to_public(create(comm, options, experts));
}

size_t weft_experts_handle_bytes(const weft_experts *experts) {
  return experts ? handle_words(&experts->shape) * sizeof(uint32_t) : 0;
}

/* ---- Launches. */

/* A stage with no call packs what the next one's alltoall sends. */
static status run_stage(weft_experts *self, row_operator kind, const weft_call *call, expert_operands op,
                        void *stream) {
  op.segments = call ? self->received : self->sent;
  const operator_launch stage = {.call = call,
                                 .kind = kind,
                                 .operands.experts = op,
                                 .signature = self->signature,
                                 .blocks = max_choices(&op) * token_bytes(&op) / BLOCK_BYTES + 1};
  return comm_run_operator(self->comm, &stage, stream);
}

static weft_call alltoall_of(const weft_experts *self, uint64_t segment_bytes) {
  return (weft_call){.size = sizeof(weft_call),
                     .plan = self->plan,
                     .input = self->sent,
                     .output = self->received,
                     .count = segment_bytes,
                     .type = WEFT_U8,
                     .collective = WEFT_ALLTOALL};
}

static status gather_tallies(weft_experts *self, const expert_operands *op, void *stream) {
  const weft_call call = {.size = sizeof call,
                          .input = tally_of(op, op->rank),
                          .output = op->handle,
                          .count = tally_words(op),
                          .type = WEFT_U32,
                          .collective = WEFT_ALLGATHER};
  return comm_run_operator(self->comm, &(operator_launch){.call = &call, .signature = self->signature}, stream);
}

/* On the CPU the tallies are there when the allgather returns, so all ranks can refuse the call together. */
static status check_routing(const expert_operands *op) {
  for (uint32_t source = 0; source < op->ranks; source++)
    for (uint32_t expert = 0; expert < op->experts; expert++)
      TRY(routing_fault_explain(routing_fault_at(op, source, expert)));
  return OK;
}

static uint64_t all_expert_rows(const expert_operands *shape) { return (uint64_t)shape->experts * shape->max_tokens; }

static status check_dispatch(const expert_operands *op) {
  const uint64_t tokens = sent_tokens(op), rows = all_expert_rows(op);
  const uint32_t bytes = type_bytes(op->type);
  const call_array arrays[] = {
      {"input", op->tokens, tokens * op->hidden, bytes, .is_written = false},
      {"experts", op->choices, tokens * op->top_k, sizeof(int64_t), .is_written = false},
      {"rows", op->rows, rows * op->hidden, op->as_fp8 ? 1 : bytes, .is_written = true},
      {"scales", op->scales, op->as_fp8 ? rows * scale_groups(op) : 0, sizeof(float), .is_written = true},
      {"counts", op->counts, local_experts(op), sizeof(int32_t), .is_written = true},
      {"handle", op->handle, handle_words(op), sizeof(uint32_t), .is_written = true}};
  return check_arrays(arrays, COUNT_OF(arrays));
}

static status dispatch(weft_experts *experts, const weft_dispatch_call *call, void *stream) {
  REQUIRE(experts);
  REQUIRE(call);
  weft_dispatch_call known;
  TRY(struct_read("weft_dispatch_call", call, &known, sizeof known));

  expert_operands op = experts->shape;
  op.token_count = (uint32_t)min_u64(known.tokens, UINT32_MAX);
  op.tokens = (char *)known.input;
  op.choices = known.experts;
  op.rows = known.rows;
  op.scales = known.scales;
  op.counts = known.counts;
  op.handle = known.handle;
  TRY(check_dispatch(&op));

  TRY(run_stage(experts, OPERATOR_PACK_TOKENS, NULL, op, stream));
  TRY(gather_tallies(experts, &op, stream));
  if (!comm_device(experts->comm)->backend->is_asynchronous) TRY(check_routing(&op));

  const weft_call alltoall = alltoall_of(experts, dispatch_segment_bytes(&op));
  TRY(run_stage(experts, OPERATOR_UNPACK_TOKENS, &alltoall, op, stream));
  return routing_fault_explain(fault_of_tokens(&op));
}

weft_status weft_experts_dispatch(weft_experts *experts, const weft_dispatch_call *call, void *stream) {
  return to_public(dispatch(experts, call, stream));
}

static status check_combine(const expert_operands *op) {
  TRY(routing_fault_explain(fault_of_tokens(op)));

  const uint64_t tokens = op->token_count;
  const uint32_t bytes = type_bytes(op->type);
  const call_array arrays[] = {{"rows", op->rows, all_expert_rows(op) * op->hidden, bytes, .is_written = false},
                               {"weights", op->weights, tokens * op->top_k, sizeof(float), .is_written = false},
                               {"handle", op->handle, handle_words(op), sizeof(uint32_t), .is_written = false},
                               {"output", op->tokens, tokens * op->hidden, bytes, .is_written = true}};
  return check_arrays(arrays, COUNT_OF(arrays));
}

static status combine(weft_experts *experts, const weft_combine_call *call, void *stream) {
  REQUIRE(experts);
  REQUIRE(call);
  weft_combine_call known;
  TRY(struct_read("weft_combine_call", call, &known, sizeof known));

  expert_operands op = experts->shape;
  op.token_count = (uint32_t)min_u64(known.tokens, UINT32_MAX);
  op.tokens = known.output;
  op.weights = known.weights;
  op.rows = (char *)known.rows;
  op.handle = (uint32_t *)known.handle;
  TRY(check_combine(&op));

  TRY(run_stage(experts, OPERATOR_PACK_RESULTS, NULL, op, stream));
  const weft_call alltoall = alltoall_of(experts, combine_segment_bytes(&op));
  return run_stage(experts, OPERATOR_SUM_RESULTS, &alltoall, op, stream);
}

weft_status weft_experts_combine(weft_experts *experts, const weft_combine_call *call, void *stream) {
  return to_public(combine(experts, call, stream));
}
