/* Steps start in the order of time. A move streams: its reads, its work and its writes all begin with it, each wire and
 * memory serves its users in turn, and the move ends with the last of them. */
#include "compiler-tools/simulate/simulate.h"

#include <math.h>
#include <string.h>

#include "support/progress.h"

static double later(double a, double b) { return a > b ? a : b; }

static double chunks_before(const plan *p, uint32_t cell) {
  uint32_t whole = cell / p->chunk_cells;
  return whole + p->cell_starts[cell % p->chunk_cells] / 0x1p32;
}

double step_bytes(const simulation *s, const step *move) {
  uint32_t first = move->cells ? step_operand(s->plan, move, 0)->cell % s->plan->chunk_cells : 0;
  return s->chunk_bytes * (chunks_before(s->plan, first + move->cells) - chunks_before(s->plan, first));
}

static double occupy(usage *u, double from, double size, double rate) {
  u->busy += size / rate;
  u->bytes += size;
  u->transfers++;
  return u->free_at = later(u->free_at, from) + size / rate;
}

/* Gives the latency of the way. With some bytes, moves `*time` on to when they have left. */
static status travel(simulation *s, uint32_t from, uint32_t to, double size, double *time, double *latency) {
  topology *t = s->topology;
  double start = *time;
  *latency = 0;
  if (from != to) TRY(topology_route(t, from));
  for (uint32_t at = to; at != from; at = t->wires.at[t->routes[from][at]].from) {
    const wire *w = &t->wires.at[t->routes[from][at]];
    *latency += w->latency * t->parameters[SCALE_LATENCY];
    if (size > 0)
      *time = later(*time, occupy(&s->wires[w - t->wires.at], start, size, w->rate * t->parameters[SCALE_RATE]));
  }
  return OK;
}

static bool is_packets(const plan *p, const operand *o) {
  return o->buffer == BUFFER_PACKETS || (o->buffer == BUFFER_MESSAGES && p->messages_as_packets);
}

static double do_work(simulation *s, const step *move, double start) {
  const topology *t = s->topology;
  uint32_t packets = 0, rank = step_rank(s->plan, move);
  for (uint32_t i = 0; i < step_operand_count(move); i++)
    packets += is_packets(s->plan, step_operand(s->plan, move, i));
  double traffic = step_bytes(s, move) * (step_operand_count(move) + packets);
  double by_lane = move->queue == NONE ? traffic / t->parameters[packets ? RATE_PACKET_LANE : RATE_LANE] : 0;
  if (isinf(t->parameters[RATE_MEMORY])) return start + by_lane;
  return later(start + by_lane, occupy(&s->memories[t->shares_memory ? rank / t->host_ranks : rank], start, traffic,
                                       t->parameters[RATE_MEMORY]));
}

/* Moves `*time` from the start of the move to its end, by which its last byte has left. */
static status run_move(simulation *s, const step *move, double *time, double *landed) {
  const plan *p = s->plan;
  uint32_t rank = step_rank(p, move);
  double start = *time + s->topology->parameters[COST_STEP], has_data = do_work(s, move, start),
         size = step_bytes(s, move), latency;
  *time = has_data;
  for (uint32_t i = 0; i < step_operand_count(move); i++) {
    const operand *o = step_operand(p, move, i);
    bool reads = i < move->sources;
    double left = start;
    TRY(travel(s, reads ? o->rank : rank, reads ? rank : o->rank, is_packets(p, o) ? 2 * size : size, &left, &latency));
    if (reads) has_data = later(has_data, left + latency);
    *time = later(*time, later(left, has_data));
    s->landings[move->first_operand + i] = later(left, has_data) + (reads ? 0 : latency);
    *landed = later(*landed, s->landings[move->first_operand + i]);
  }
  return OK;
}

static status meet_need(simulation *s, uint32_t index, uint32_t cause, double time) {
  step_time *t = &s->times[index];
  if (t->unmet == NONE) return OK;
  if (time > t->start || t->cause == NONE) t->start = later(time, t->start), t->cause = cause;
  return --t->unmet ? OK : heap_push(&s->memory, &s->ready, t->start, index);
}

static status pass_on(simulation *s, uint32_t index) {
  const plan *p = s->plan;
  for (const need *n = s->needs.list.at + s->needs.first[index]; n < s->needs.list.at + s->needs.first[index + 1];
       n++) {
    uint32_t from = step_rank(p, &p->steps.at[index]), to = step_rank(p, &p->steps.at[n->to]);
    double time = n->operand == NONE ? s->times[index].end : s->landings[n->operand], latency = 0;
    if (n->operand == NONE) TRY(travel(s, from, to, 0, &time, &latency));
    TRY(meet_need(s, n->to, index,
                  time + latency + (n->is_fenced && from != to ? s->topology->parameters[COST_FENCE] : 0)));
  }
  return OK;
}

/* A request in a queue holds up the queue, and its lane only if it is a flush. */
static status run_step(simulation *s, uint32_t index) {
  const step *each = &s->plan->steps.at[index];
  step_time *t = &s->times[index];
  double landed = t->end = each->queue == NONE ? t->start : later(t->start, s->queues[each->queue]);
  if (each->cells) TRY(run_move(s, each, &t->end, &landed));
  if (each->queue != NONE) s->queues[each->queue] = t->end;
  if (landed >= s->us) s->us = landed, s->last_step = index;
  if (s->needs.following[index] != NONE)
    TRY(meet_need(s, s->needs.following[index], index,
                  each->queue == NONE || each->kind == STEP_FLUSH ? t->end : t->start));
  return s->needs.list.at ? pass_on(s, index) : OK;
}

status simulation_run(simulation *s, double size) {
  const plan *p = s->plan;
  uint32_t chunks = 1;
  for (uint32_t rank = 0; rank < p->ranks; rank++)
    chunks = max_u32(chunks, max_u32(p->buffers[rank].chunks[BUFFER_INPUT], p->buffers[rank].chunks[BUFFER_OUTPUT]));
  s->chunk_bytes = size / chunks;
  s->us = s->topology->parameters[COST_START];
  s->last_step = NONE;
  memset(s->wires, 0, s->topology->wires.count * sizeof *s->wires);
  memset(s->memories, 0, p->ranks * sizeof *s->memories);
  memset(s->queues, 0, p->queues * sizeof *s->queues);
  for (uint32_t i = 0; i < p->steps.count; i++) {
    s->times[i] = (step_time){s->needs.counts[i] == NONE ? -1 : s->us, -1, NONE, s->needs.counts[i]};
    if (!s->needs.counts[i]) TRY(heap_push(&s->memory, &s->ready, s->us, i));
  }
  for (uint32_t done = 0; s->ready.count; done++) {
    progress_count("simulating", done, p->steps.count);
    TRY(run_step(s, heap_pop(&s->ready).index));
  }
  return OK;
}

status simulation_start(const checked_plan *checked, topology *t, simulation *s) {
  const plan *p = &checked->plan;
  *s = (simulation){.plan = p, .topology = t};
  TRY(needs_find(&s->memory, checked, &s->needs));
  TRY(ARENA_NEW(&s->memory, s->landings, p->operands.count));
  TRY(ARENA_NEW(&s->memory, s->queues, p->queues));
  TRY(ARENA_NEW(&s->memory, s->memories, p->ranks));
  TRY(ARENA_NEW(&s->memory, s->times, p->steps.count));
  return ARENA_NEW(&s->memory, s->wires, t->wires.count);
}

uint32_t busiest_wire(const simulation *s) {
  uint32_t busiest = NONE;
  for (uint32_t i = 0; i < s->topology->wires.count; i++)
    if (s->wires[i].busy > (busiest == NONE ? 0 : s->wires[busiest].busy)) busiest = i;
  return busiest;
}
