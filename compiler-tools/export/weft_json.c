/* Writes weft's own format, a move or step to a line. */
#include <inttypes.h>

#include "compiler-tools/export/writers.h"
#include "compiler-tools/formats/weft_format.h"
#include "support/progress.h"

static void write_sizes(const plan *plan, const char *key, buffer_kind buffer, FILE *stream) {
  fprintf(stream, "  \"%s\": [", key);
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    fprintf(stream, "%s%u", rank ? ", " : "", plan->buffers[rank].chunks[buffer]);
  fputs("],\n", stream);
}

/* The terms of one output chunk stand together, and become one entry. */
static void write_result(const plan *plan, FILE *stream) {
  fputs("  \"result\": [\n", stream);
  bool opens_entry = true;
  for (uint32_t i = 0; i < plan->promises.count; i++) {
    const promised_term *own = &plan->promises.at[i];
    fprintf(stream, "%s\"%u:i[%u]\"", opens_entry ? "    {\"from\": [" : ", ", own->from_rank, own->from_chunk);

    bool is_last = i + 1 == plan->promises.count;
    bool closes_entry = is_last || own[1].rank != own->rank || own[1].chunk != own->chunk;
    if (closes_entry) fprintf(stream, "], \"to\": \"%u:o[%u]\"}%s\n", own->rank, own->chunk, is_last ? "" : ",");
    opens_entry = closes_entry;
  }
  fputs("  ],\n", stream);
}

static void write_cells(const plan *plan, FILE *stream) {
  fputs("  \"cells\": [", stream);
  for (uint32_t k = 0; k < plan->chunk_cells; k++)
    fprintf(stream, "%s%.17g", k ? ", " : "", plan->cell_starts[k] / WHOLE_CHUNK);
  fputs("],\n", stream);
}

static status write_header(const plan *plan, FILE *stream) {
  fprintf(stream, "{\n  \"weft\": %d,\n  \"name\": ", WEFT_FORMAT_VERSION);
  TRY(write_json_string(plan->name, stream));
  fprintf(stream, ",\n  \"collective\": \"%s\",\n  \"ranks\": %u,\n  \"chunks\": %u,\n  \"placement\": \"%s\",\n",
          collectives[plan->collective].name, plan->ranks, plan->segment_chunks * plan->count_segments,
          plan->serves[IN_PLACE] && plan->serves[OUT_OF_PLACE] ? "both"
                                                               : placement_names[plan_tightest_placement(plan)]);

  /* The other keys are left out where they have their defaults. */
  if (plan->combiner != COMBINE_AS_CALLED) fprintf(stream, "  \"op\": \"%s\",\n", weft_combiner_names[plan->combiner]);
  if (plan->min_bytes) fprintf(stream, "  \"min_bytes\": %" PRIu64 ",\n", plan->min_bytes);
  if (plan->max_bytes < INT64_MAX) fprintf(stream, "  \"max_bytes\": %" PRIu64 ",\n", plan->max_bytes);
  if (plan->preferred_lanes) fprintf(stream, "  \"preferred_lanes\": %u,\n", plan->preferred_lanes);
  if (plan->may_change_input && plan->serves[OUT_OF_PLACE]) fputs("  \"changes_input\": true,\n", stream);
  if (plan->chunk_cells > 1) write_cells(plan, stream);
  if (plan->collective == COLLECTIVE_CUSTOM) {
    write_sizes(plan, "inputs", BUFFER_INPUT, stream);
    write_sizes(plan, "outputs", BUFFER_OUTPUT, stream);
  }
  if (plan->promises.count) write_result(plan, stream);
  return OK;
}

/* `own` is the rank of a lane, or NONE among moves. */
static void write_operand(const plan *plan, const operand *operand, uint32_t own, FILE *stream) {
  static const char letters[] = "iosp";
  fputc('"', stream);
  if (operand->buffer == BUFFER_MESSAGES) {
    const link_ends *link = &plan->links.at[operand->link - 1];
    fprintf(stream, "rank %u", link->sender == own ? link->receiver : link->sender);
    if (link->channel) fprintf(stream, " channel %u", link->channel);
  } else {
    if (operand->rank != own) fprintf(stream, "%u:", operand->rank);
    fprintf(stream, "%c[%u]", letters[operand->buffer], operand->cell / plan->chunk_cells);
    if (operand->cell % plan->chunk_cells) fprintf(stream, ".%u", operand->cell % plan->chunk_cells);
  }
  fputc('"', stream);
}

/* A lone operand needs no brackets. */
static void write_operands(const plan *plan, const operand *operands, uint32_t count, uint32_t own, FILE *stream) {
  if (count != 1) fputc('[', stream);
  for (uint32_t i = 0; i < count; i++) {
    if (i) fputs(", ", stream);
    write_operand(plan, &operands[i], own, stream);
  }
  if (count != 1) fputc(']', stream);
}

static void write_move(const plan *plan, const step *step, const operand *operands, uint32_t own, FILE *stream) {
  fputs("\"from\": ", stream);
  write_operands(plan, operands, step->sources, own, stream);
  fputs(", \"to\": ", stream);
  write_operands(plan, operands + step->sources, step->destinations, own, stream);
  if (step->cells > 1) fprintf(stream, ", \"count\": %u", step->cells);
}

/* A list of moves has no packets or messages, so their cells are put after the rest of scratch. */
static operand in_scratch(const plan *plan, operand operand) {
  for (; operand.buffer > BUFFER_SCRATCH; operand.buffer--)
    operand.cell += buffer_cells(plan, operand.rank, operand.buffer - 1);
  return operand;
}

/* The moves are listed in an order in which the steps can run, which means the same as the steps do. */
status write_weft_moves(const plan *plan, const uint32_t *order, FILE *stream) {
  operand operands[LIMIT_OPERANDS];
  const char *separator = "";
  TRY(write_header(plan, stream));

  fputs("  \"moves\": [", stream);
  for (uint32_t i = 0; i < plan->steps.count; i++) {
    const step *step = &plan->steps.at[plan->dialect->is_sequential ? i : order[i]];
    progress_count("writing", i, plan->steps.count);
    if (!step->destinations) continue;

    for (uint32_t k = 0; k < step_operand_count(step); k++)
      operands[k] = in_scratch(plan, *step_operand(plan, step, k));
    fprintf(stream, "%s\n    {", separator);
    write_move(plan, step, operands, NONE, stream);
    if (weft_usual_rank(operands, step->sources) != step_rank(plan, step))
      fprintf(stream, ", \"on\": %u", step_rank(plan, step));
    fputc('}', stream);
    separator = ",";
  }
  fputs("\n  ]\n}\n", stream);
  return OK;
}

static bool is_barrier(const plan *plan, const step *step) {
  return step->counter != NONE && plan->counters.at[step->counter].parties;
}

static const char *counter_key(const plan *plan, const step *step) {
  if (is_barrier(plan, step)) return "barrier";
  return step->kind == STEP_WAIT ? "wait" : "signal";
}

/* `positions` gives each step's number within its lane of the file. */
static void write_after(const plan *plan, const edge *waits, uint32_t count, const uint32_t *positions, FILE *stream) {
  fputs("\"after\": [", stream);
  for (uint32_t i = 0; i < count; i++)
    fprintf(stream, "%s[%u, %u]", i ? ", " : "", plan->steps.at[waits[i].from].lane, positions[waits[i].from]);
  fputc(']', stream);
}

static void write_step(const plan *plan, const step *step, const incoming_edges *waits, const uint32_t *positions,
                       FILE *stream) {
  fputs("      {", stream);
  if (step->kind == STEP_MOVE) write_move(plan, step, step_operand(plan, step, 0), step_rank(plan, step), stream);
  if (step->in_switch) fprintf(stream, ", \"switch\": \"%s\"", weft_switch_names[step->in_switch - 1]);
  if (step->counter != NONE) fprintf(stream, "\"%s\": %u", counter_key(plan, step), step->counter);
  if (step->queue != NONE) fprintf(stream, step->kind == STEP_FLUSH ? "\"flush\": %u" : ", \"queue\": %u", step->queue);

  /* An empty step has had no key so far. A step with a queue is by one thread without saying so. */
  const char *separator = step->kind == STEP_EMPTY ? "" : ", ";
  if (step->agent != BY_LANE && step->queue == NONE) {
    fprintf(stream, "%s\"by\": \"%s\"", separator, weft_agent_names[step->agent]);
    separator = ", ";
  }
  if (step->agent != BY_LANE && step->thread) fprintf(stream, ", \"thread\": %u", step->thread);
  if (step->relaxed) fputs(", \"relaxed\": true", stream);

  uint32_t index = (uint32_t)(step - plan->steps.at);
  uint32_t wait_count = waits->first[index + 1] - waits->first[index];
  if (wait_count) {
    fputs(separator, stream);
    write_after(plan, &waits->at[waits->first[index]], wait_count, positions, stream);
  }
  fputc('}', stream);
}

static status write_counters(const plan *plan, FILE *stream) {
  if (!plan->counters.count) return OK;
  fputs("  \"counters\": [", stream);
  for (uint32_t i = 0; i < plan->counters.count; i++) {
    const counter *counter = &plan->counters.at[i];
    fprintf(stream, "%s\n    {\"name\": ", i ? "," : "");
    TRY(write_json_string(counter->name, stream));
    if (counter->initial) fprintf(stream, ", \"initial\": %u", counter->initial);
    if (counter->parties) fprintf(stream, ", \"parties\": %u", counter->parties);
    fputc('}', stream);
  }
  fputs("\n  ],\n", stream);
  return OK;
}

/* A barrier is a signal and a wait in the IR, and one step of the file, for which the signal stands. */
static bool is_written(const plan *plan, const step *step) {
  return !is_barrier(plan, step) || step->kind == STEP_SIGNAL;
}

static status find_positions(arena *work, const plan *plan, uint32_t **positions) {
  uint32_t *lane_lengths;
  TRY(ARENA_NEW(work, *positions, plan->steps.count));
  TRY(ARENA_NEW(work, lane_lengths, plan->lanes.count));
  VECTOR_EACH (step, plan->steps) {
    if (is_written(plan, step)) lane_lengths[step->lane]++;
    (*positions)[step - plan->steps.at] = lane_lengths[step->lane] - 1;
  }
  return OK;
}

static status write_lanes(arena *work, const plan *the_plan, FILE *stream) {
  plan stated = *the_plan; /* without the edges that the verifier has added */
  stated.edges.count = the_plan->stated_edges;
  incoming_edges waits;
  lane_steps steps;
  uint32_t *positions;
  TRY(plan_incoming_edges(work, &stated, &waits));
  TRY(plan_lane_steps(work, the_plan, &steps));
  TRY(find_positions(work, the_plan, &positions));

  fputs("  \"lanes\": [", stream);
  for (uint32_t lane_index = 0; lane_index < the_plan->lanes.count; lane_index++) {
    fprintf(stream, "%s\n    {\"rank\": %u, \"steps\": [", lane_index ? "," : "", the_plan->lanes.at[lane_index].rank);
    for (uint32_t i = steps.first[lane_index]; i < steps.first[lane_index + 1]; i++) {
      const step *step = &the_plan->steps.at[steps.at[i]];
      progress_count("writing", i, the_plan->steps.count);
      if (!is_written(the_plan, step)) continue;
      fputs(i > steps.first[lane_index] ? ",\n" : "\n", stream);
      write_step(the_plan, step, &waits, positions, stream);
    }
    fputs("]}", stream);
  }
  fputs("\n  ]\n}\n", stream);
  return OK;
}

status write_weft_lanes(const plan *plan, FILE *stream) {
  arena work = {0};
  TRY(write_header(plan, stream));
  if (plan->messages_as_packets) fputs("  \"protocol\": \"packets\",\n", stream);
  if (plan->calls == CALLS_IN_TURN) fprintf(stream, "  \"calls\": \"%s\",\n", weft_call_names[plan->scratch_copies]);
  TRY(write_counters(plan, stream));
  status result = write_lanes(&work, plan, stream);
  arena_free(&work);
  return result;
}
