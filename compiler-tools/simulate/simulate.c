/* Steps start in the order of time. A move streams: its reads, its work and its writes all begin with it, each wire and
 * memory serves its users in turn, and the move ends with the last of them. */
#include "compiler-tools/simulate/simulate.h"

#include <math.h>
#include <string.h>

#include "support/progress.h"

static double later(double first, double second) { return first > second ? first : second; }

/* Where a cell starts, in chunks from the start of its buffer. */
static double chunks_before(const plan *plan, uint32_t cell) {
  uint32_t whole = cell / plan->chunk_cells;
  return whole + plan->cell_starts[cell % plan->chunk_cells] / WHOLE_CHUNK;
}

double step_bytes(const simulation *simulation, const step *move) {
  uint32_t first = move->cells ? step_operand(simulation->plan, move, 0)->cell % simulation->plan->chunk_cells : 0;
  return simulation->chunk_bytes *
         (chunks_before(simulation->plan, first + move->cells) - chunks_before(simulation->plan, first));
}

/* Gives a wire or a memory some bytes to serve, from a time on or once it is free. Returns when it is done. */
static double occupy(usage *usage, double from, double size, double rate) {
  usage->busy += size / rate;
  usage->bytes += size;
  usage->transfers++;
  usage->free_at = later(usage->free_at, from) + size / rate;
  return usage->free_at;
}

/* Gives the latency of the way between two ranks. With some bytes to carry, it also moves `*time` on to when they have
 * left. */
static status travel(simulation *simulation, uint32_t from, uint32_t to, double size, double *time, double *latency) {
  topology *topology = simulation->topology;
  double start = *time;
  *latency = 0;
  if (from != to) TRY(topology_route(topology, from));

  /* A route is kept from its end backwards. */
  for (uint32_t at = to; at != from;) {
    uint32_t index = topology->routes[from][at];
    const wire *wire = &topology->wires.at[index];
    *latency += wire->latency * topology->parameters[SCALE_LATENCY];
    if (size > 0)
      *time =
          later(*time, occupy(&simulation->wires[index], start, size, wire->rate * topology->parameters[SCALE_RATE]));
    at = wire->from;
  }
  return OK;
}

static bool is_packets(const plan *plan, const operand *operand) {
  return operand->buffer == BUFFER_PACKETS || (operand->buffer == BUFFER_MESSAGES && plan->messages_as_packets);
}

/* Returns when a move's lane and its rank's memory are done with it. Packets count twice, for their flags. */
static double do_work(simulation *simulation, const step *move, double start) {
  const topology *topology = simulation->topology;
  uint32_t packet_operands = 0;
  for (uint32_t i = 0; i < step_operand_count(move); i++)
    if (is_packets(simulation->plan, step_operand(simulation->plan, move, i))) packet_operands++;
  double traffic = step_bytes(simulation, move) * (step_operand_count(move) + packet_operands);

  /* A queued move takes none of its lane's time. */
  double lane_rate = topology->parameters[packet_operands ? RATE_PACKET_LANE : RATE_LANE];
  double lane_done = move->queue == NONE ? start + traffic / lane_rate : start;
  if (isinf(topology->parameters[RATE_MEMORY])) return lane_done;

  uint32_t rank = step_rank(simulation->plan, move);
  usage *memory = &simulation->memories[topology->shares_memory ? rank / topology->host_ranks : rank];
  return later(lane_done, occupy(memory, start, traffic, topology->parameters[RATE_MEMORY]));
}

/* Moves `*time` from the start of the move to its end, by which its last byte has left. `*landed` is raised to when
 * that byte has arrived. */
static status run_move(simulation *simulation, const step *move, double *time, double *landed) {
  const plan *plan = simulation->plan;
  uint32_t rank = step_rank(plan, move);
  double size = step_bytes(simulation, move);
  double start = *time + simulation->topology->parameters[COST_STEP];
  double has_data = do_work(simulation, move, start);
  *time = has_data;

  /* The sources come first, so no write can end before the last read has arrived. */
  for (uint32_t i = 0; i < step_operand_count(move); i++) {
    const operand *operand = step_operand(plan, move, i);
    bool reads = i < move->sources;
    double left = start, latency;
    TRY(travel(simulation, reads ? operand->rank : rank, reads ? rank : operand->rank,
               is_packets(plan, operand) ? 2 * size : size, &left, &latency));
    if (reads) has_data = later(has_data, left + latency);

    double done = later(left, has_data);
    double landing = reads ? done : done + latency;
    simulation->landings[move->first_operand + i] = landing;
    *time = later(*time, done);
    *landed = later(*landed, landing);
  }
  return OK;
}

/* Notes that the step `cause` has met a need of another at some time. After its last need, that one is ready. */
static status meet_need(simulation *simulation, uint32_t index, uint32_t cause, double time) {
  step_time *times = &simulation->times[index];
  if (times->unmet == NONE) return OK;
  if (time > times->start || times->cause == NONE) {
    times->start = later(time, times->start);
    times->cause = cause;
  }

  times->unmet--;
  return times->unmet ? OK : heap_push(&simulation->memory, &simulation->ready, times->start, index);
}

/* Meets the needs that others have of a step. Data has its time of landing, and a flag leaves when the step ends. */
static status pass_on(simulation *simulation, uint32_t index) {
  const plan *plan = simulation->plan;
  uint32_t from = step_rank(plan, &plan->steps.at[index]);
  for (uint32_t i = simulation->needs.first[index]; i < simulation->needs.first[index + 1]; i++) {
    const need *each = &simulation->needs.list.at[i];
    uint32_t to = step_rank(plan, &plan->steps.at[each->to]);
    bool is_flag = each->operand == NONE;

    double time = is_flag ? simulation->times[index].end : simulation->landings[each->operand];
    double latency = 0;
    if (is_flag) TRY(travel(simulation, from, to, 0, &time, &latency));
    double fence = each->is_fenced && from != to ? simulation->topology->parameters[COST_FENCE] : 0;
    TRY(meet_need(simulation, each->to, index, time + latency + fence));
  }
  return OK;
}

static status run_step(simulation *simulation, uint32_t index) {
  const step *each = &simulation->plan->steps.at[index];
  step_time *times = &simulation->times[index];
  bool is_queued = each->queue != NONE;

  times->end = is_queued ? later(times->start, simulation->queues[each->queue]) : times->start;
  double landed = times->end;
  if (each->cells) TRY(run_move(simulation, each, &times->end, &landed));
  if (is_queued) simulation->queues[each->queue] = times->end;
  if (landed >= simulation->us) {
    simulation->us = landed;
    simulation->last_step = index;
  }

  /* A request in a queue holds up its lane only if it is a flush. */
  double lane_free = is_queued && each->kind != STEP_FLUSH ? times->start : times->end;
  if (simulation->needs.following[index] != NONE)
    TRY(meet_need(simulation, simulation->needs.following[index], index, lane_free));
  return pass_on(simulation, index);
}

status simulation_run(simulation *simulation, double size) {
  const plan *plan = simulation->plan;
  uint32_t chunks = 1;
  for (uint32_t rank = 0; rank < plan->ranks; rank++)
    chunks =
        max_u32(chunks, max_u32(plan->buffers[rank].chunks[BUFFER_INPUT], plan->buffers[rank].chunks[BUFFER_OUTPUT]));
  simulation->chunk_bytes = size / chunks;

  simulation->us = simulation->topology->parameters[COST_START];
  simulation->last_step = NONE;
  memset(simulation->wires, 0, simulation->topology->wires.count * sizeof *simulation->wires);
  memset(simulation->memories, 0, plan->ranks * sizeof *simulation->memories);
  memset(simulation->queues, 0, plan->queues * sizeof *simulation->queues);

  for (uint32_t i = 0; i < plan->steps.count; i++) {
    bool can_run = simulation->needs.counts[i] != NONE;
    simulation->times[i] = (step_time){
        .start = can_run ? simulation->us : -1, .end = -1, .cause = NONE, .unmet = simulation->needs.counts[i]};
    if (!simulation->needs.counts[i]) TRY(heap_push(&simulation->memory, &simulation->ready, simulation->us, i));
  }

  for (uint32_t done = 0; simulation->ready.count; done++) {
    progress_count("simulating", done, plan->steps.count);
    TRY(run_step(simulation, heap_pop(&simulation->ready).index));
  }
  return OK;
}

status simulation_start(const checked_plan *checked, topology *topology, simulation *result) {
  const plan *plan = &checked->plan;
  *result = (simulation){.plan = plan, .topology = topology};
  TRY(needs_find(&result->memory, checked, &result->needs));
  TRY(ARENA_NEW(&result->memory, result->landings, plan->operands.count));
  TRY(ARENA_NEW(&result->memory, result->queues, plan->queues));
  TRY(ARENA_NEW(&result->memory, result->memories, plan->ranks));
  TRY(ARENA_NEW(&result->memory, result->times, plan->steps.count));
  return ARENA_NEW(&result->memory, result->wires, topology->wires.count);
}

uint32_t busiest_wire(const simulation *simulation) {
  uint32_t busiest = NONE;
  for (uint32_t i = 0; i < simulation->topology->wires.count; i++)
    if (simulation->wires[i].busy > (busiest == NONE ? 0 : simulation->wires[busiest].busy)) busiest = i;
  return busiest;
}
