#include "compiler-tools/compile.h"

#include "compiler-tools/bind.h"
#include "compiler-tools/encode.h"
#include "compiler-tools/ir/listing.h"
#include "compiler-tools/lower/lower.h"
#include "compiler-tools/optimise/optimise.h"
#include "compiler-tools/prove.h"
#include "interpreter/isa/checker.h"
#include "interpreter/isa/disassembler.h"

/* Calls take turns between the two halves of an arena, so the third is the first to use memory again. */
enum { CALLS_VERIFIED = 3 };

/* The plans between the source and the bytecode, and all else that is freed once the bytecode stands. */
typedef struct {
  const checked_plan *source;
  compile_target target;
  arena work;
  optimised_plan optimised;
  plan lowered;
  proof proof; /* of the lowered plan */
  diagnostics faults;
} compilation;

static status optimise_and_lower(compilation *job) {
  lowering input = {
      .source = &job->source->plan, .order = job->source->order, .target = job->target, .plan = &job->lowered};
  if (job->target.protocol == PROTOCOL_AS_WRITTEN) return lower(&input);

  TRY(optimise(job->source, &job->target, &job->optimised));

  /* An optimised plan's steps already stand in an order in which they can run. */
  const uint32_t steps = job->optimised.plan.steps.count;
  uint32_t *order;
  TRY(ARENA_NEW(&job->work, order, steps));
  for (uint32_t i = 0; i < steps; i++) order[i] = i;

  input.source = &job->optimised.plan;
  input.order = order;
  return lower(&input);
}

static status lowering_fault(const plan *lowered, const char *what) {
  return FAIL(ERROR_INTERNAL, "weft lowered plan \"%s\" wrongly, and will not run it: %s", lowered->name, what);
}

static status verify_lowered(compilation *job) {
  plan *lowered = &job->lowered;
  diagnostics *faults = &job->faults;
  verify_options options = {.where = job->target.where, .calls = CALLS_VERIFIED, .strict = true};
  const uint32_t *order;
  TRY(verify_order(lowered, &order, &options.stuck, faults));
  if (!has_errors(faults)) TRY(verify_data(&job->work, &job->work, lowered, order, options, &job->proof, faults));

  if (faults->out_of_memory) return FAIL(ERROR_MEMORY, "out of memory for diagnostics");
  if (has_errors(faults)) return lowering_fault(lowered, faults->list.at[0].message);
  if (!same_outcome(&job->source->outcomes[job->target.where], &job->proof.outcome))
    return lowering_fault(lowered, "its result has changed");
  return OK;
}

/* A host sees no more of the others than these messages. All edges of a lowered plan lead forward, so a message waits
 * only for earlier ones. If two programs have them in one order, no mixture of hosts can therefore deadlock. */
static uint64_t hash_network_messages(const plan *lowered, const proof *proved) {
  uint64_t hash = 0;
  VECTOR_EACH (send, lowered->steps) {
    if (send->queue == NONE) continue;

    const operand *inbox = step_operand(lowered, send, send->sources);
    hash = hash_next(hash, pair_key(step_rank(lowered, send), inbox->rank));
    hash = hash_next(hash, pair_key(inbox->buffer, inbox->cell));
    const cell_state *cells = &proved->flow.cells[cell_of(&proved->graph.cells, inbox)];
    for (const cell_state *cell = cells; cell < cells + send->cells; cell++)
      if (cell->value != NONE) hash = hash_next(hash, proved->flow.values.at[cell->value].fingerprint);
  }
  return hash;
}

static status generate_code(compilation *job, program *result) {
  plan_list_after("reading", &job->source->plan, job->target.listing);
  TRY(optimise_and_lower(job));
  TRY(verify_lowered(job));

  result->merged_chunks = job->optimised.merged_chunks;
  if (job->target.hosts_may_differ && !is_in_offsets(&job->lowered))
    result->network_hash = hash_network_messages(&job->lowered, &job->proof);
  return encode(&job->lowered, job->target.where, &job->proof.flow, result);
}

static status check_encoding(const plan *source, const program *code) {
  const code_bounds bounds = program_bounds(code);
  status result = is_in_offsets(source) ? check_bytecode_in_offsets(code->ranks, code->grid, &bounds)
                                        : check_bytecode(code->ranks, &bounds);
  if (result != ERROR_INTERNAL) return result;
  return FAIL(result, "weft encoded plan \"%s\" wrongly, and will not run it: %s", source->name, error_message());
}

/* The lock keeps the lines together while other threads compile. */
static void print_bytecode(const plan *source, const compile_target *target, const program *code) {
  static const char *const protocol_words[PROTOCOLS] = {
      [PROTOCOL_AS_WRITTEN] = "as written", [PROTOCOL_PACKETS] = "with packets", [PROTOCOL_BULK] = "in bulk"};
  FILE *out = target->disassembly;
  flockfile(out);
  fprintf(out, "bytecode of plan \"%s\", %s, %s, for %s buffers:\n", source->name, placement_names[target->where],
          protocol_words[target->protocol], target->private_buffers ? "private" : "shared");
  if (is_in_offsets(source))
    fprintf(out, "every rank runs this code, in offsets on a grid of %u by %u\n", code->grid.rows, code->grid.columns);
  for (uint32_t rank = 0; rank < code->rank_count; rank++) disassemble(&code->ranks[rank], rank, out);
  funlockfile(out);
}

status compile_to_lowered(const checked_plan *source, compile_target target, plan *lowered) {
  compilation job = {.source = source, .target = target};
  status result = optimise_and_lower(&job);
  *lowered = job.lowered;
  arena_free(&job.work);
  plan_free(&job.optimised.plan);
  return result;
}

status compile(const checked_plan *source, compile_target target, program *result) {
  compilation job = {.source = source, .target = target, .optimised = {.merged_chunks = 1}};
  *result = (program){0};
  status generated = generate_code(&job, result);
  diagnostics_free(&job.faults);
  arena_free(&job.work);
  plan_free(&job.lowered);
  plan_free(&job.optimised.plan);
  TRY(generated);

  TRY(check_encoding(&source->plan, result));
  TRY(prove_properties(result));
  if (target.disassembly) print_bytecode(&source->plan, &target, result);
  return is_in_offsets(&source->plan) ? bind_prepare(result, &target) : OK;
}
