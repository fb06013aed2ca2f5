/* Steps start in the order of time. A move streams: its reads, its work and its writes all begin with it, each wire and
 * memory serves its users in turn, and the move ends with the last of them. */
#include "compiler-tools/simulate/simulate.h"

#include <math.h>
#include <string.h>

#include "support/progress.h"

static double later(double first, double second) { return first > second ? first : second; }

/* Where a cell starts, in chunks from the start of its buffer. */
static double chunks_before(const plan *p, uint32_t cell) {
  uint32_t whole = cell / p->chunk_cells;
  return whole + p->cell_starts[cell % p->chunk_cells] / WHOLE_CHUNK;
}

double step_bytes(const simulation *s, const step *move) {
  uint32_t first = move->cells ? step_operand(s->plan, move, 0)->cell % s->plan->chunk_cells : 0;
  return s->chunk_bytes * (chunks_before(s->plan, first + move->cells) - chunks_before(s->plan, first));
}

/* Gives a wire or a memory some bytes to serve, from a time on or once it is free. Returns when it is done. */
static double occupy(usage *u, double from, double size, double rate) {
  u->busy += size / rate;
  u->bytes += size;
  u->transfers++;
  u->free_at = later(u->free_at, from) + size / rate;
  return u->free_at;
}

/* Gives the latency of the way between two ranks. With some bytes to carry, it also moves `*time` on to when they have
 * left. */
static status travel(simulation *s, uint32_t from, uint32_t to, double size, double *time, double *latency) {
  topology *t = s->topology;
  double start = *time;
  *latency = 0;
  if (from != to) TRY(topology_route(t, from));

  /* A route is kept from its end backwards. */
  for (uint32_t at = to; at != from;) {
    uint32_t index = t->routes[from][at];
    const wire *w = &t->wires.at[index];
    *latency += w->latency * t->parameters[SCALE_LATENCY];
    if (size > 0) *time = later(*time, occupy(&s->wires[index], start, size, w->rate * t->parameters[SCALE_RATE]));
    at = w->from;
  }
  return OK;
}

static bool is_packets(const plan *p, const operand *o) {
  return o->buffer == BUFFER_PACKETS || (o->buffer == BUFFER_MESSAGES && p->messages_as_packets);
}

/* Returns when a move's lane and its rank's memory are done with it. Packets count twice, for their flags. */
static double do_work(simulation *s, const step *move, double start) {
  const topology *t = s->topology;
  uint32_t packet_operands = 0;
  for (uint32_t i = 0; i < step_operand_count(move); i++)
    if (is_packets(s->plan, step_operand(s->plan, move, i))) packet_operands++;
  double traffic = step_bytes(s, move) * (step_operand_count(move) + packet_operands);

  /* A queued move takes none of its lane's time. */
  double lane_rate = t->parameters[packet_operands ? RATE_PACKET_LANE : RATE_LANE];
  double lane_done = move->queue == NONE ? start + traffic / lane_rate : start;
  if (isinf(t->parameters[RATE_MEMORY])) return lane_done;

  uint32_t rank = step_rank(s->plan, move);
  usage *memory = &s->memories[t->shares_memory ? rank / t->host_ranks : rank];
  return later(lane_done, occupy(memory, start, traffic, t->parameters[RATE_MEMORY]));
}

/* Moves `*time` from the start of the move to its end, by which its last byte has left. `*landed` is raised to when
 * that byte has arrived. */
static status run_move(simulation *s, const step *move, double *time, double *landed) {
  const plan *p = s->plan;
  uint32_t rank = step_rank(p, move);
  double size = step_bytes(s, move);
  double start = *time + s->topology->parameters[COST_STEP];
  double has_data = do_work(s, move, start);
  *time = has_data;

  /* The sources come first, so no write can end before the last read has arrived. */
  for (uint32_t i = 0; i < step_operand_count(move); i++) {
    const operand *o = step_operand(p, move, i);
    bool reads = i < move->sources;
    double left = start, latency;
    TRY(travel(s, reads ? o->rank : rank, reads ? rank : o->rank, is_packets(p, o) ? 2 * size : size, &left, &latency));
    if (reads) has_data = later(has_data, left + latency);

    double done = later(left, has_data);
    double landing = reads ? done : done + latency;
    s->landings[move->first_operand + i] = landing;
    *time = later(*time, done);
    *landed = later(*landed, landing);
  }
  return OK;
}

/* Notes that the step `cause` has met a need of another at some time. After its last need, that one is ready. */
static status meet_need(simulation *s, uint32_t index, uint32_t cause, double time) {
  step_time *times = &s->times[index];
  if (times->unmet == NONE) return OK;
  if (time > times->start || times->cause == NONE) {
    times->start = later(time, times->start);
    times->cause = cause;
  }

  times->unmet--;
  return times->unmet ? OK : heap_push(&s->memory, &s->ready, times->start, index);
}

/* Meets the needs that others have of a step. Data has its time of landing, and a flag leaves when the step ends. */
static status pass_on(simulation *s, uint32_t index) {
  const plan *p = s->plan;
  uint32_t from = step_rank(p, &p->steps.at[index]);
  for (uint32_t i = s->needs.first[index]; i < s->needs.first[index + 1]; i++) {
    const need *each = &s->needs.list.at[i];
    uint32_t to = step_rank(p, &p->steps.at[each->to]);
    bool is_flag = each->operand == NONE;

    double time = is_flag ? s->times[index].end : s->landings[each->operand];
    double latency = 0;
    if (is_flag) TRY(travel(s, from, to, 0, &time, &latency));
    double fence = each->is_fenced && from != to ? s->topology->parameters[COST_FENCE] : 0;
    TRY(meet_need(s, each->to, index, time + latency + fence));
  }
  return OK;
}

static status run_step(simulation *s, uint32_t index) {
  const step *each = &s->plan->steps.at[index];
  step_time *times = &s->times[index];
  bool is_queued = each->queue != NONE;

  times->end = is_queued ? later(times->start, s->queues[each->queue]) : times->start;
  double landed = times->end;
  if (each->cells) TRY(run_move(s, each, &times->end, &landed));
  if (is_queued) s->queues[each->queue] = times->end;
  if (landed >= s->us) {
    s->us = landed;
    s->last_step = index;
  }

  /* A request in a queue holds up its lane only if it is a flush. */
  double lane_free = is_queued && each->kind != STEP_FLUSH ? times->start : times->end;
  if (s->needs.following[index] != NONE) TRY(meet_need(s, s->needs.following[index], index, lane_free));
  return pass_on(s, index);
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
    bool can_run = s->needs.counts[i] != NONE;
    s->times[i] = (step_time){.start = can_run ? s->us : -1, .end = -1, .cause = NONE, .unmet = s->needs.counts[i]};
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
