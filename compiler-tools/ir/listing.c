#include "compiler-tools/ir/listing.h"

#include "compiler-tools/ir/render.h"

static void list_operand(const plan *plan, const step *step, const operand *operand, FILE *stream) {
  fputs(chunk_name(plan, operand->buffer, operand->cell).text, stream);
  if (operand->cell % plan->chunk_cells) fprintf(stream, ".%u", operand->cell % plan->chunk_cells);
  if (operand->rank != step_rank(plan, step)) fprintf(stream, "@%u", operand->rank);
}

static const char *text_before_operand(const step *step, uint32_t index) {
  if (index == 0) return " ";
  if (index < step->sources) return " + ";
  return index == step->sources ? " -> " : ", ";
}

/* Writes what a step does, such as "move i[0] + message[2] -> o[0]@3" or "wait on semaphore 0 of rank 1". */
static void list_action(const plan *plan, const step *step, FILE *stream) {
  static const char *const kinds[] = {[STEP_MOVE] = "move",   [STEP_SIGNAL] = "signal", [STEP_WAIT] = "wait",
                                      [STEP_FLUSH] = "flush", [STEP_EMPTY] = "point",   [STEP_ENTER] = "enter"};
  fputs(step->kind == STEP_MOVE && step->queue != NONE ? "send" : kinds[step->kind], stream);

  for (uint32_t i = 0; i < step_operand_count(step); i++) {
    fputs(text_before_operand(step, i), stream);
    list_operand(plan, step, step_operand(plan, step, i), stream);
  }
  if (step->cells > 1) fprintf(stream, " (%u %s)", step->cells, plan->chunk_cells > 1 ? "cells" : "chunks");

  if (step->counter != NONE) {
    fputs(" on ", stream);
    render_string(stream, plan->counters.at[step->counter].name);
  }
  if (step->relaxed) fputs(", relaxed", stream);
  if (step->in_switch) fputs(", in the switch", stream);
}

static void list_step(const plan *plan, const step *step, FILE *stream) {
  fprintf(stream, "  %u: rank %u lane %u: ", (uint32_t)(step - plan->steps.at), step_rank(plan, step), step->lane);
  list_action(plan, step, stream);
  fputc('\n', stream);
}

static void list_waits(const incoming_edges *waits, uint32_t index, FILE *stream) {
  for (uint32_t i = waits->first[index]; i < waits->first[index + 1]; i++) {
    const edge *wait = &waits->at[i];
    fprintf(stream, "%s %u%s", i == waits->first[index] ? "; after" : ",", wait->from,
            wait->calls_back ? " of an earlier call" : "");
  }
}

static void list_lane(const plan *plan, uint32_t lane_index, const lane_steps *steps, const incoming_edges *waits,
                      FILE *stream) {
  fprintf(stream, "\nlane %u, on rank %u:\n", lane_index, plan->lanes.at[lane_index].rank);
  for (uint32_t i = steps->first[lane_index]; i < steps->first[lane_index + 1]; i++) {
    uint32_t index = steps->at[i];
    const step *step = &plan->steps.at[index];
    fprintf(stream, "%7u: ", index);
    list_action(plan, step, stream);
    if (step->queue != NONE) fprintf(stream, ", in queue %u", step->queue);
    if (step->agent == BY_CELL) fprintf(stream, ", by cell in layout %u", step->thread);
    if (step->agent == BY_ONE_THREAD) fprintf(stream, ", by thread %u", step->thread);
    list_waits(waits, index, stream);
    if (step->place.line != NONE) fprintf(stream, "  # line %u", step->place.line);
    fputc('\n', stream);
  }
}

status plan_list(const plan *plan, FILE *stream) {
  arena work = {0};
  lane_steps steps;
  incoming_edges waits;
  status result = plan_lane_steps(&work, plan, &steps);
  if (result == OK) result = plan_incoming_edges(&work, plan, &waits);

  render_string(stream, plan->name);
  fprintf(stream, ": %s; %u chunks to a segment, %u cells to a chunk\n", plan_summary(plan).text, plan->segment_chunks,
          plan->chunk_cells);
  for (uint32_t i = 0; result == OK && i < plan->lanes.count; i++) list_lane(plan, i, &steps, &waits, stream);
  arena_free(&work);
  return result;
}

void plan_list_after(const char *pass, const plan *plan, FILE *stream) {
  if (!stream) return;
  fprintf(stream, "after %s:\n", pass);
  VECTOR_EACH (step, plan->steps) list_step(plan, step, stream);
  VECTOR_EACH (edge, plan->edges) {
    fprintf(stream, "  %u waits for %u", edge->to, edge->from);
    if (edge->offset) fprintf(stream, "@%u", edge->offset);
    fputs(edge->weakness & WEAK_UNFENCED ? ", without a fence\n" : "\n", stream);
  }
}
