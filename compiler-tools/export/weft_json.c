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

static void write_result(const plan *p, FILE *stream) {
  bool opens = true;
  fputs("  \"result\": [\n", stream);
  VECTOR_EACH (t, p->promises) {
    bool is_last = t + 1 == p->promises.at + p->promises.count;
    fprintf(stream, "%s\"%u:i[%u]\"", opens ? "    {\"from\": [" : ", ", t->from_rank, t->from_chunk);
    opens = is_last || t[1].rank != t->rank || t[1].chunk != t->chunk;
    if (opens) fprintf(stream, "], \"to\": \"%u:o[%u]\"}%s\n", t->rank, t->chunk, is_last ? "" : ",");
  }
  fputs("  ],\n", stream);
}

static status write_header(const plan *p, FILE *stream) {
  fprintf(stream, "{\n  \"weft\": %d,\n  \"name\": ", WEFT_FORMAT_VERSION);
  TRY(write_json_string(p->name, stream));
  fprintf(stream, ",\n  \"collective\": \"%s\",\n  \"ranks\": %u,\n  \"chunks\": %u,\n  \"placement\": \"%s\",\n",
          collectives[p->collective].name, p->ranks, p->segment_chunks * p->count_segments,
          p->serves[IN_PLACE] && p->serves[OUT_OF_PLACE] ? "both" : placement_names[p->serves[IN_PLACE]]);
  if (p->combiner != COMBINE_AS_CALLED) fprintf(stream, "  \"op\": \"%s\",\n", weft_combiner_names[p->combiner]);
  if (p->min_bytes) fprintf(stream, "  \"min_bytes\": %" PRIu64 ",\n", p->min_bytes);
  if (p->max_bytes < INT64_MAX) fprintf(stream, "  \"max_bytes\": %" PRIu64 ",\n", p->max_bytes);
  if (p->may_change_input && p->serves[OUT_OF_PLACE]) fputs("  \"changes_input\": true,\n", stream);
  for (uint32_t k = 0; p->chunk_cells > 1 && k < p->chunk_cells; k++)
    fprintf(stream, "%s%.17g%s", k ? ", " : "  \"cells\": [", p->cell_starts[k] / 0x1p32,
            k + 1 < p->chunk_cells ? "" : "],\n");
  if (p->collective == COLLECTIVE_CUSTOM)
    write_sizes(p, "inputs", BUFFER_INPUT, stream), write_sizes(p, "outputs", BUFFER_OUTPUT, stream);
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

static void write_move(const plan *p, const step *s, const operand *operands, uint32_t own, FILE *stream) {
  for (uint32_t side = 0; side < 2; side++) {
    uint32_t count = side ? s->destinations : s->sources;
    fprintf(stream, "%s%s", side ? ", \"to\": " : "\"from\": ", count == 1 ? "" : "[");
    for (uint32_t i = 0; i < count; i++) fputs(i ? ", " : "", stream), write_operand(p, operands++, own, stream);
    fputs(count == 1 ? "" : "]", stream);
  }
  if (s->cells > 1) fprintf(stream, ", \"count\": %u", s->cells);
}

/* Packets and messages follow the rest of scratch. */
static operand in_scratch(const plan *p, operand o) {
  for (; o.buffer > BUFFER_SCRATCH; o.buffer--) o.cell += buffer_cells(p, o.rank, o.buffer - 1);
  return o;
}

/* Any order in which the steps can run means the same as they do. */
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

static void write_step(const plan *p, const step *s, const incoming_edges *waits, const uint32_t *positions,
                       FILE *stream) {
  uint32_t index = (uint32_t)(s - p->steps.at);
  const char *separator = s->kind == STEP_EMPTY ? "" : ", ";
  fputs("      {", stream);
  if (s->kind == STEP_MOVE) write_move(p, s, step_operand(p, s, 0), step_rank(p, s), stream);
  if (s->counter != NONE)
    fprintf(stream, "\"%s\": %u", is_barrier(p, s) ? "barrier" : s->kind == STEP_WAIT ? "wait" : "signal", s->counter);
  if (s->queue != NONE) fprintf(stream, s->kind == STEP_FLUSH ? "\"flush\": %u" : ", \"queue\": %u", s->queue);
  if (s->agent != BY_LANE && s->queue == NONE)
    fprintf(stream, "%s\"by\": \"%s\"", separator, weft_agent_names[s->agent]), separator = ", ";
  if (s->agent != BY_LANE && s->thread) fprintf(stream, ", \"thread\": %u", s->thread);
  if (s->relaxed) fputs(", \"relaxed\": true", stream);
  for (uint32_t i = waits->first[index]; i < waits->first[index + 1]; i++)
    fprintf(stream, "%s%s[%u, %u]%s", i > waits->first[index] ? ", " : separator,
            i > waits->first[index] ? "" : "\"after\": [", p->steps.at[waits->at[i].from].lane,
            positions[waits->at[i].from], i + 1 < waits->first[index + 1] ? "" : "]");
  fputc('}', stream);
}

static status write_counters(const plan *p, FILE *stream) {
  VECTOR_EACH (c, p->counters) {
    fputs(c == p->counters.at ? "  \"counters\": [\n    {\"name\": " : ",\n    {\"name\": ", stream);
    TRY(write_json_string(c->name, stream));
    if (c->initial) fprintf(stream, ", \"initial\": %u", c->initial);
    if (c->parties) fprintf(stream, ", \"parties\": %u", c->parties);
    fputs(c + 1 == p->counters.at + p->counters.count ? "}\n  ],\n" : "}", stream);
  }
  return OK;
}

/* A barrier is one step of the file, and a signal and a wait in the IR. */
static status write_lanes(arena *work, const plan *p, FILE *stream) {
  plan stated = *p;
  incoming_edges waits;
  lane_steps steps;
  uint32_t *positions, *lengths;
  stated.edges.count = p->stated_edges;
  TRY(plan_incoming_edges(work, &stated, &waits));
  TRY(plan_lane_steps(work, p, &steps));
  TRY(ARENA_NEW(work, positions, p->steps.count));
  TRY(ARENA_NEW(work, lengths, p->lanes.count));
  VECTOR_EACH (s, p->steps)
    positions[s - p->steps.at] = (lengths[s->lane] += !is_barrier(p, s) || s->kind == STEP_SIGNAL) - 1;
  fputs("  \"lanes\": [", stream);
  for (uint32_t l = 0; l < p->lanes.count; l++) {
    fprintf(stream, "%s\n    {\"rank\": %u, \"steps\": [", l ? "," : "", p->lanes.at[l].rank);
    for (uint32_t i = steps.first[l]; i < steps.first[l + 1]; i++) {
      const step *s = &p->steps.at[steps.at[i]];
      progress_count("writing", i, p->steps.count);
      if (is_barrier(p, s) && s->kind == STEP_WAIT) continue;
      fputs(i > steps.first[l] ? ",\n" : "\n", stream);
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
