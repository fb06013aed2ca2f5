/* Writes weft's own format, a move or step to a line. */
#include <inttypes.h>

#include "compiler-tools/export/writers.h"
#include "compiler-tools/formats/weft_format.h"
#include "support/progress.h"

static void write_sizes(const plan *p, const char *key, buffer_kind buffer, FILE *stream) {
  fprintf(stream, "  \"%s\": [", key);
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    fprintf(stream, "%s%u", rank ? ", " : "", p->buffers[rank].chunks[buffer]);
  fputs("],\n", stream);
}

/* The terms of one output chunk stand together, and become one entry. */
static void write_result(const plan *p, FILE *stream) {
  fputs("  \"result\": [\n", stream);
  bool opens_entry = true;
  for (uint32_t i = 0; i < p->promises.count; i++) {
    const promised_term *own = &p->promises.at[i];
    fprintf(stream, "%s\"%u:i[%u]\"", opens_entry ? "    {\"from\": [" : ", ", own->from_rank, own->from_chunk);

    bool is_last = i + 1 == p->promises.count;
    bool closes_entry = is_last || own[1].rank != own->rank || own[1].chunk != own->chunk;
    if (closes_entry) fprintf(stream, "], \"to\": \"%u:o[%u]\"}%s\n", own->rank, own->chunk, is_last ? "" : ",");
    opens_entry = closes_entry;
  }
  fputs("  ],\n", stream);
}

static void write_cells(const plan *p, FILE *stream) {
  fputs("  \"cells\": [", stream);
  for (uint32_t k = 0; k < p->chunk_cells; k++)
    fprintf(stream, "%s%.17g", k ? ", " : "", p->cell_starts[k] / WHOLE_CHUNK);
  fputs("],\n", stream);
}

static status write_header(const plan *p, FILE *stream) {
  fprintf(stream, "{\n  \"weft\": %d,\n  \"name\": ", WEFT_FORMAT_VERSION);
  TRY(write_json_string(p->name, stream));
  fprintf(stream, ",\n  \"collective\": \"%s\",\n  \"ranks\": %u,\n  \"chunks\": %u,\n  \"placement\": \"%s\",\n",
          collectives[p->collective].name, p->ranks, p->segment_chunks * p->count_segments,
          p->serves[IN_PLACE] && p->serves[OUT_OF_PLACE] ? "both" : placement_names[plan_tightest_placement(p)]);

  /* The other keys are left out where they have their defaults. */
  if (p->combiner != COMBINE_AS_CALLED) fprintf(stream, "  \"op\": \"%s\",\n", weft_combiner_names[p->combiner]);
  if (p->min_bytes) fprintf(stream, "  \"min_bytes\": %" PRIu64 ",\n", p->min_bytes);
  if (p->max_bytes < INT64_MAX) fprintf(stream, "  \"max_bytes\": %" PRIu64 ",\n", p->max_bytes);
  if (p->may_change_input && p->serves[OUT_OF_PLACE]) fputs("  \"changes_input\": true,\n", stream);
  if (p->chunk_cells > 1) write_cells(p, stream);
  if (p->collective == COLLECTIVE_CUSTOM) {
    write_sizes(p, "inputs", BUFFER_INPUT, stream);
    write_sizes(p, "outputs", BUFFER_OUTPUT, stream);
  }
  if (p->promises.count) write_result(p, stream);
  return OK;
}

/* `own` is the rank of a lane, or NONE among moves. */
static void write_operand(const plan *p, const operand *o, uint32_t own, FILE *stream) {
  static const char letters[] = "iosp";
  fputc('"', stream);
  if (o->buffer == BUFFER_MESSAGES) {
    const link_ends *link = &p->links.at[o->link - 1];
    fprintf(stream, "rank %u", link->sender == own ? link->receiver : link->sender);
    if (link->channel) fprintf(stream, " channel %u", link->channel);
  } else {
    if (o->rank != own) fprintf(stream, "%u:", o->rank);
    fprintf(stream, "%c[%u]", letters[o->buffer], o->cell / p->chunk_cells);
    if (o->cell % p->chunk_cells) fprintf(stream, ".%u", o->cell % p->chunk_cells);
  }
  fputc('"', stream);
}

/* A lone operand needs no brackets. */
static void write_operands(const plan *p, const operand *operands, uint32_t count, uint32_t own, FILE *stream) {
  if (count != 1) fputc('[', stream);
  for (uint32_t i = 0; i < count; i++) {
    if (i) fputs(", ", stream);
    write_operand(p, &operands[i], own, stream);
  }
  if (count != 1) fputc(']', stream);
}

static void write_move(const plan *p, const step *s, const operand *operands, uint32_t own, FILE *stream) {
  fputs("\"from\": ", stream);
  write_operands(p, operands, s->sources, own, stream);
  fputs(", \"to\": ", stream);
  write_operands(p, operands + s->sources, s->destinations, own, stream);
  if (s->cells > 1) fprintf(stream, ", \"count\": %u", s->cells);
}

/* A list of moves has no packets or messages, so their cells are put after the rest of scratch. */
static operand in_scratch(const plan *p, operand o) {
  for (; o.buffer > BUFFER_SCRATCH; o.buffer--) o.cell += buffer_cells(p, o.rank, o.buffer - 1);
  return o;
}

/* The moves are listed in an order in which the steps can run, which means the same as the steps do. */
status write_weft_moves(const plan *p, const uint32_t *order, FILE *stream) {
  operand operands[LIMIT_OPERANDS];
  const char *separator = "";
  TRY(write_header(p, stream));

  fputs("  \"moves\": [", stream);
  for (uint32_t i = 0; i < p->steps.count; i++) {
    const step *s = &p->steps.at[p->dialect->is_sequential ? i : order[i]];
    progress_count("writing", i, p->steps.count);
    if (!s->destinations) continue;

    for (uint32_t k = 0; k < step_operand_count(s); k++) operands[k] = in_scratch(p, *step_operand(p, s, k));
    fprintf(stream, "%s\n    {", separator);
    write_move(p, s, operands, NONE, stream);
    if (weft_usual_rank(operands, s->sources) != step_rank(p, s)) fprintf(stream, ", \"on\": %u", step_rank(p, s));
    fputc('}', stream);
    separator = ",";
  }
  fputs("\n  ]\n}\n", stream);
  return OK;
}

static bool is_barrier(const plan *p, const step *s) {
  return s->counter != NONE && p->counters.at[s->counter].parties;
}

static const char *counter_key(const plan *p, const step *s) {
  if (is_barrier(p, s)) return "barrier";
  return s->kind == STEP_WAIT ? "wait" : "signal";
}

/* `positions` gives each step's number within its lane of the file. */
static void write_after(const plan *p, const edge *waits, uint32_t count, const uint32_t *positions, FILE *stream) {
  fputs("\"after\": [", stream);
  for (uint32_t i = 0; i < count; i++)
    fprintf(stream, "%s[%u, %u]", i ? ", " : "", p->steps.at[waits[i].from].lane, positions[waits[i].from]);
  fputc(']', stream);
}

static void write_step(const plan *p, const step *s, const incoming_edges *waits, const uint32_t *positions,
                       FILE *stream) {
  fputs("      {", stream);
  if (s->kind == STEP_MOVE) write_move(p, s, step_operand(p, s, 0), step_rank(p, s), stream);
  if (s->counter != NONE) fprintf(stream, "\"%s\": %u", counter_key(p, s), s->counter);
  if (s->queue != NONE) fprintf(stream, s->kind == STEP_FLUSH ? "\"flush\": %u" : ", \"queue\": %u", s->queue);

  /* An empty step has had no key so far. A step with a queue is by one thread without saying so. */
  const char *separator = s->kind == STEP_EMPTY ? "" : ", ";
  if (s->agent != BY_LANE && s->queue == NONE) {
    fprintf(stream, "%s\"by\": \"%s\"", separator, weft_agent_names[s->agent]);
    separator = ", ";
  }
  if (s->agent != BY_LANE && s->thread) fprintf(stream, ", \"thread\": %u", s->thread);
  if (s->relaxed) fputs(", \"relaxed\": true", stream);

  uint32_t index = (uint32_t)(s - p->steps.at);
  uint32_t wait_count = waits->first[index + 1] - waits->first[index];
  if (wait_count) {
    fputs(separator, stream);
    write_after(p, &waits->at[waits->first[index]], wait_count, positions, stream);
  }
  fputc('}', stream);
}

static status write_counters(const plan *p, FILE *stream) {
  if (!p->counters.count) return OK;
  fputs("  \"counters\": [", stream);
  for (uint32_t i = 0; i < p->counters.count; i++) {
    const counter *c = &p->counters.at[i];
    fprintf(stream, "%s\n    {\"name\": ", i ? "," : "");
    TRY(write_json_string(c->name, stream));
    if (c->initial) fprintf(stream, ", \"initial\": %u", c->initial);
    if (c->parties) fprintf(stream, ", \"parties\": %u", c->parties);
    fputc('}', stream);
  }
  fputs("\n  ],\n", stream);
  return OK;
}

/* A barrier is a signal and a wait in the IR, and one step of the file, for which the signal stands. */
static bool is_written(const plan *p, const step *s) { return !is_barrier(p, s) || s->kind == STEP_SIGNAL; }

static status find_positions(arena *work, const plan *p, uint32_t **positions) {
  uint32_t *lane_lengths;
  TRY(ARENA_NEW(work, *positions, p->steps.count));
  TRY(ARENA_NEW(work, lane_lengths, p->lanes.count));
  VECTOR_EACH (s, p->steps) {
    if (is_written(p, s)) lane_lengths[s->lane]++;
    (*positions)[s - p->steps.at] = lane_lengths[s->lane] - 1;
  }
  return OK;
}

static status write_lanes(arena *work, const plan *p, FILE *stream) {
  plan stated = *p; /* without the edges that the verifier has added */
  stated.edges.count = p->stated_edges;
  incoming_edges waits;
  lane_steps steps;
  uint32_t *positions;
  TRY(plan_incoming_edges(work, &stated, &waits));
  TRY(plan_lane_steps(work, p, &steps));
  TRY(find_positions(work, p, &positions));

  fputs("  \"lanes\": [", stream);
  for (uint32_t lane_index = 0; lane_index < p->lanes.count; lane_index++) {
    fprintf(stream, "%s\n    {\"rank\": %u, \"steps\": [", lane_index ? "," : "", p->lanes.at[lane_index].rank);
    for (uint32_t i = steps.first[lane_index]; i < steps.first[lane_index + 1]; i++) {
      const step *s = &p->steps.at[steps.at[i]];
      progress_count("writing", i, p->steps.count);
      if (!is_written(p, s)) continue;
      fputs(i > steps.first[lane_index] ? ",\n" : "\n", stream);
      write_step(p, s, &waits, positions, stream);
    }
    fputs("]}", stream);
  }
  fputs("\n  ]\n}\n", stream);
  return OK;
}

status write_weft_lanes(const plan *p, FILE *stream) {
  arena work = {0};
  TRY(write_header(p, stream));
  if (p->messages_as_packets) fputs("  \"protocol\": \"packets\",\n", stream);
  if (p->calls == CALLS_IN_TURN) fprintf(stream, "  \"calls\": \"%s\",\n", weft_call_names[p->scratch_copies]);
  TRY(write_counters(p, stream));
  status result = write_lanes(&work, p, stream);
  arena_free(&work);
  return result;
}
