/* Writes a plan whose lanes and steps already have MSCCL's shape. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compiler-tools/export/writers.h"
#include "support/progress.h"

typedef struct {
  const char *type;
  const operand *from, *to; /* NULL where unused */
  bool sends_first;         /* it is a send, and then this copy */
  uint32_t number;          /* in its tb, of its last element */
  bool publishes;
} element;

typedef struct {
  uint32_t id, next;           /* in its rank */
  uint32_t sending, receiving; /* links, as operands number them */
} block;

typedef struct {
  arena memory;
  const plan *plan;
  lane_steps steps;
  incoming_edges waits;
  element *elements;
  block *blocks;
  uint32_t *first_blocks;
  FILE *stream;
} writer;

static bool claim_link(uint32_t *held, uint32_t link) { return (*held = *held ? *held : link) == link; }

static bool find_type(const plan *p, const step *s, block *b, element *e) {
  /* By whether the step reads, receives, writes and sends. */
  static const char *const types[2][2][2][2] = {{{{"nop"}}, {{NULL}, {"r", "rcs"}}},
                                                {{{"cpy", "s"}, {"cpy", "cpy"}}, {{NULL, "rrs"}, {"rrc", "rrcs"}}}};
  const operand *local[2][2] = {{NULL}};
  uint32_t locals[2] = {0}, messages[2] = {0};
  for (uint32_t i = 0; i < step_operand_count(s); i++) {
    const operand *o = step_operand(p, s, i);
    bool writes = i >= s->sources;
    if (o->buffer == BUFFER_MESSAGES
            ? messages[writes]++ || !claim_link(writes ? &b->sending : &b->receiving, o->link)
            : o->buffer == BUFFER_PACKETS || o->rank != step_rank(p, s) || locals[writes] == 2U - writes)
      return false;
    if (o->buffer != BUFFER_MESSAGES) local[writes][locals[writes]++] = o;
  }
  *e = (element){types[locals[0] > 0][messages[0]][locals[1]][messages[1]], local[0][0], local[1][0],
                 .sends_first = locals[0] && !messages[0] && locals[1] && messages[1]};
  if (locals[0] && !s->destinations) e->to = e->from;
  if (locals[0] < 2) return e->type && (s->kind == STEP_MOVE || s->kind == STEP_EMPTY) && s->agent == BY_LANE;
  uint32_t target = e->to && memcmp(local[0][1], e->to, sizeof *e->to) == 0;
  *e = (element){"re", local[0][!target], .to = local[1][0]};
  return e->to && !messages[0] && !messages[1] && memcmp(local[0][target], e->to, sizeof *e->to) == 0 &&
         s->agent == BY_LANE;
}

static uint32_t wait_count(const writer *w, uint32_t index) {
  return w->waits.first[index + 1] - w->waits.first[index];
}

static uint32_t channel_of(const plan *p, uint32_t link) { return link ? p->links.at[link - 1].channel : 0; }

static bool lay_out_block(writer *w, uint32_t lane_index) {
  const plan *p = w->plan;
  block *b = &w->blocks[lane_index];
  for (uint32_t i = w->steps.first[lane_index], number = 0; i < w->steps.first[lane_index + 1]; i++) {
    element *e = &w->elements[w->steps.at[i]];
    if (!find_type(p, &p->steps.at[w->steps.at[i]], b, e)) return false;
    number += max_u32(wait_count(w, w->steps.at[i]), 1) + e->sends_first;
    e->number = number - 1;
  }
  return !b->sending || !b->receiving || channel_of(p, b->sending) == channel_of(p, b->receiving);
}

static status lay_out(writer *w) {
  const plan *p = w->plan;
  plan stated = *p;
  stated.edges.count = p->stated_edges;
  TRY(plan_incoming_edges(&w->memory, &stated, &w->waits));
  TRY(plan_lane_steps(&w->memory, p, &w->steps));
  TRY(ARENA_NEW(&w->memory, w->elements, p->steps.count));
  TRY(ARENA_NEW(&w->memory, w->blocks, p->lanes.count));
  TRY(ARENA_INDICES(&w->memory, w->first_blocks, p->ranks));
  bool fits = p->chunk_cells == 1;
  for (uint32_t l = p->lanes.count; fits && l--;) {
    w->blocks[l].next = w->first_blocks[p->lanes.at[l].rank];
    w->first_blocks[p->lanes.at[l].rank] = l;
    fits = lay_out_block(w, l);
  }
  for (uint32_t rank = 0; fits && rank < p->ranks; rank++)
    for (uint32_t l = w->first_blocks[rank], id = 0; l != NONE; l = w->blocks[l].next) w->blocks[l].id = id++;
  VECTOR_EACH (e, stated.edges) {
    const step *from = &p->steps.at[e->from];
    fits &= from->kind == STEP_MOVE && step_rank(p, from) == step_rank(p, &p->steps.at[e->to]);
    w->elements[e->from].publishes = true;
  }
  return fits ? OK : FAIL(ERROR_UNAVAILABLE, "its steps are not of MSCCL's kinds");
}

static void write_element(const writer *w, const element *e, uint32_t count, const edge *wait) {
  const operand unused = {.cell = NONE}, *from = e->from ? e->from : &unused, *to = e->to ? e->to : &unused;
  const char letters[] = "ios";
  fprintf(w->stream,
          "      <step s=\"%u\" type=\"%s\" srcbuf=\"%c\" srcoff=\"%d\" dstbuf=\"%c\" dstoff=\"%d\" cnt=\"%u\" "
          "depid=\"%d\" deps=\"%d\" hasdep=\"%d\"/>\n",
          e->number, e->type, letters[from->buffer], (int)from->cell, letters[to->buffer], (int)to->cell, count,
          wait ? (int)w->blocks[w->plan->steps.at[wait->from].lane].id : -1,
          wait ? (int)w->elements[wait->from].number : -1, e->publishes);
}

/* An element can wait for one other, so each further wait is a `nop` in front of it. */
static void write_step(const writer *w, uint32_t index) {
  const element *e = &w->elements[index];
  const edge *wait = &w->waits.at[w->waits.first[index]];
  uint32_t waits = wait_count(w, index), cells = w->plan->steps.at[index].cells;
  for (uint32_t left = waits; left > 1; left--)
    write_element(w, &(element){"nop", .number = e->number - e->sends_first + 1 - left}, 0, wait++);
  if (e->sends_first) write_element(w, &(element){"s", e->from, .number = e->number - 1}, cells, waits ? wait : NULL);
  write_element(w, e, cells, waits && !e->sends_first ? wait : NULL);
}

/* A plan's range of sizes includes its end, and so does `maxBytes`, except that 0 stands for no limit. For the original
 * MSCCL alone, `maxBytes` is the first size past the range, and 0 is not special. */
static status find_max_bytes(const plan *p, uint32_t peer, uint64_t *max_bytes) {
  if (peer == PEER_MSCCL) {
    *max_bytes = min_u64(p->max_bytes, INT64_MAX - 1) + 1;
    return OK;
  }
  if (p->max_bytes == 0)
    return FAIL(ERROR_UNAVAILABLE, "its sizes end at 0 bytes, and there maxBytes=\"0\" would mean all sizes");
  *max_bytes = p->max_bytes < INT64_MAX ? p->max_bytes : 0;
  return OK;
}

static const char *collective_name(const plan *p, uint32_t peer) {
  if (p->collective == COLLECTIVE_SENDRECV) return "custom";
  if (p->collective == COLLECTIVE_REDUCESCATTER && peer == PEER_MSCCL) return "reduce_scatter";
  return collectives[p->collective].name;
}

static status write_header(const plan *p, uint32_t peer, FILE *stream) {
  uint64_t max_bytes;
  TRY(find_max_bytes(p, peer, &max_bytes));

  const collective_shape *shape = &collectives[p->collective];
  bool counts_all_ranks = (shape->wide_input || shape->wide_output) && !shape->from_root && !shape->to_root;
  uint32_t chunks_per_loop = p->segment_chunks * p->count_segments * (counts_all_ranks ? p->ranks : 1);
  uint32_t channels = 1;
  VECTOR_EACH (link, p->links) channels = max_u32(channels, link->channel + 1);

  /* The runtimes read no XML entities, so a character of the name that would need one is replaced. */
  fputs("<algo name=\"", stream);
  for (const unsigned char *at = (const unsigned char *)p->name; *at; at++)
    fputc(*at < ' ' || strchr("\"<>&", *at) ? '_' : *at, stream);
  fprintf(stream,
          "\" proto=\"%s\" nchannels=\"%u\" nchunksperloop=\"%u\" ngpus=\"%u\" coll=\"%s\" inplace=\"%d\" "
          "outofplace=\"%d\" minBytes=\"%" PRIu64 "\" maxBytes=\"%" PRIu64 "\">\n",
          p->messages_as_packets ? "LL" : "Simple", channels, chunks_per_loop, p->ranks, collective_name(p, peer),
          p->serves[IN_PLACE], p->serves[OUT_OF_PLACE], p->min_bytes, max_bytes);
  return OK;
}

static void write_rank(const writer *w, uint32_t rank) {
  const plan *p = w->plan;
  const uint32_t *chunks = p->buffers[rank].chunks;
  fprintf(w->stream, "  <gpu id=\"%u\" i_chunks=\"%u\" o_chunks=\"%u\" s_chunks=\"%u\">\n", rank, chunks[BUFFER_INPUT],
          chunks[BUFFER_OUTPUT], chunks[BUFFER_SCRATCH]);
  for (uint32_t l = w->first_blocks[rank]; l != NONE; l = w->blocks[l].next) {
    const block *b = &w->blocks[l];
    fprintf(w->stream, "    <tb id=\"%u\" send=\"%d\" recv=\"%d\" chan=\"%u\">\n", b->id,
            b->sending ? (int)p->links.at[b->sending - 1].receiver : -1,
            b->receiving ? (int)p->links.at[b->receiving - 1].sender : -1,
            channel_of(p, max_u32(b->sending, b->receiving)));
    for (uint32_t i = w->steps.first[l]; i < w->steps.first[l + 1]; i++) write_step(w, w->steps.at[i]);
    fputs("    </tb>\n", w->stream);
  }
  fputs("  </gpu>\n", w->stream);
}

status write_msccl_xml(const plan *p, uint32_t peer, FILE *stream) {
  writer w = {.plan = p, .stream = stream};
  if (p->combiner != COMBINE_AS_CALLED)
    return FAIL(ERROR_UNAVAILABLE, "it names its operator, which there always comes from the call");
  status result = lay_out(&w);
  if (result == OK) result = write_header(p, peer, stream);
  for (uint32_t rank = 0; result == OK && rank < p->ranks; rank++) {
    progress_tell("writing", rank, p->ranks);
    write_rank(&w, rank);
  }
  fputs("</algo>\n", stream);
  arena_free(&w.memory);
  return result;
}
