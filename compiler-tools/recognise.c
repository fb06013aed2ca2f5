#include "compiler-tools/recognise.h"

/* A collective, and the size at which the steps may compute it. */
typedef struct {
  collective collective;
  uint32_t segment_chunks;
  uint32_t root; /* or NONE */
} candidate;

/* What a plan's steps show at a glance, which rules most collectives out. */
typedef struct {
  uint32_t input_chunks, output_chunks; /* the most that a rank uses */
  bool reduces;
} footprint;

static void cover(footprint *used, buffer_kind buffer, uint32_t chunks) {
  if (buffer == BUFFER_INPUT) used->input_chunks = max_u32(used->input_chunks, chunks);
  if (buffer == BUFFER_OUTPUT) used->output_chunks = max_u32(used->output_chunks, chunks);
}

/* The sizes of a custom plan's buffers are its author's, and so they count. Those of another plan only follow from the
 * collective that is in doubt. */
static footprint footprint_of(const plan *plan) {
  footprint used = {0};
  VECTOR_EACH (step, plan->steps) {
    used.reduces |= step->sources > 1;
    for (uint32_t i = 0; i < step_operand_count(step); i++) {
      const operand *range = step_operand(plan, step, i);
      cover(&used, range->buffer, (uint32_t)divide_up(range->cell + step->cells, plan->chunk_cells));
    }
  }

  for (uint32_t rank = 0; plan->collective == COLLECTIVE_CUSTOM && rank < plan->ranks; rank++) {
    cover(&used, BUFFER_INPUT, plan->buffers[rank].chunks[BUFFER_INPUT]);
    cover(&used, BUFFER_OUTPUT, plan->buffers[rank].chunks[BUFFER_OUTPUT]);
  }
  return used;
}

static uint32_t segments_of(const plan *plan, bool is_wide) { return is_wide ? plan->ranks : 1; }

/* The least segment whose buffers hold the footprint, or 0 if the steps cannot compute the collective. */
static uint32_t segment_for(const plan *plan, footprint used, collective kind) {
  const collective_shape *shape = &collectives[kind];
  if (!plan->ranks || shape->reduces != used.reduces) return 0;
  uint64_t segment = max_u64(divide_up(used.input_chunks, segments_of(plan, shape->wide_input)),
                             divide_up(used.output_chunks, segments_of(plan, shape->wide_output)));

  /* In place, the steps may leave out one rank's share of a wide buffer, but no more. */
  uint64_t segments = segments_of(plan, has_share_for_each_rank(kind));
  bool is_filled = max_u32(used.input_chunks, used.output_chunks) >= segment * (segments - 1);
  return is_filled ? (uint32_t)segment : 0;
}

static void state_collective(plan *plan, candidate stated) {
  plan->collective = stated.collective;
  plan->segment_chunks = stated.segment_chunks;
  plan->count_segments = 1;
  plan_size_user_buffers(plan);
}

/* Verifies the steps as a candidate in each placement that the plan serves, and finds the candidate's root. */
static status verify_as(const plan *source, const uint32_t *order, candidate *tried, diagnostics *faults) {
  plan trial = *source; /* shares all but the sizes of the buffers */
  TRY(ARENA_NEW(&faults->memory, trial.buffers, trial.ranks));
  for (uint32_t rank = 0; rank < trial.ranks; rank++) trial.buffers[rank] = source->buffers[rank];
  state_collective(&trial, *tried);

  for (placement where = 0; where < PLACEMENTS && !has_errors(faults); where++) {
    if (!trial.serves[where]) continue;
    outcome result;
    TRY(verify_once(&faults->memory, &trial, order, (verify_options){.where = where, .calls = 1}, &result, faults));
    tried->root = result.root;
  }
  return OK;
}

/* Gives the first collective that fits, or else COLLECTIVE_CUSTOM. One that passes a limit does not fit. A sendrecv is
 * not tried, since only weft's own format can state it. */
static status find_collective(const plan *plan, const uint32_t *order, candidate *found) {
  footprint used = footprint_of(plan);
  for (collective kind = COLLECTIVE_ALLREDUCE; kind < COLLECTIVE_SENDRECV; kind++) {
    *found = (candidate){.collective = kind, .segment_chunks = segment_for(plan, used, kind)};
    if (kind == plan->collective || !found->segment_chunks) continue;

    diagnostics faults = {.only_counts = true};
    status result = verify_as(plan, order, found, &faults);
    bool fits = result == OK && !has_errors(&faults);
    diagnostics_free(&faults);
    if (fits) return OK;
    if (result != ERROR_LIMIT) TRY(result);
  }
  *found = (candidate){.collective = COLLECTIVE_CUSTOM};
  return OK;
}

static bool writes_output_off_root(const plan *plan, uint32_t root) {
  VECTOR_EACH (step, plan->steps) {
    for (uint32_t i = step->sources; i < step_operand_count(step); i++) {
      const operand *written = step_operand(plan, step, i);
      if (written->buffer == BUFFER_OUTPUT && written->rank != root) return true;
    }
  }
  return false;
}

status adopt_computed_collective(plan *plan, const uint32_t *order) {
  candidate found;
  TRY(find_collective(plan, order, &found));
  if (found.collective == COLLECTIVE_CUSTOM) return OK;

  /* The last rank of a scan has the whole sum, but a reduce would lose the outputs of the others. */
  if (collectives[found.collective].to_root && writes_output_off_root(plan, found.root)) return OK;

  state_collective(plan, found);
  plan->promises.count = 0; /* they have held, and the collective now makes them */
  return OK;
}

status point_out_wrong_collective(const plan *plan, const uint32_t *order, diagnostics *out) {
  candidate found;
  TRY(find_collective(plan, order, &found));
  if (found.collective == COLLECTIVE_CUSTOM) return OK;

  const char *stated = collectives[plan->collective].name, *computed = collectives[found.collective].name;
  VECTOR_EACH (entry, out->list) {
    if (entry->severity != SEVERITY_ERROR || entry->kind != first_fault(out, SEVERITY_ERROR)) continue;
    add_remark(out, entry, plan->place,
               phrase_of("the plan states %s, but its steps compute %s", stated, computed).text);
    add_help(out, entry, phrase_of("if %s is meant, state that as the plan's collective", computed).text);
    break;
  }
  return OK;
}
