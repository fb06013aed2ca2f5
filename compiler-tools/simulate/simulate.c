/* Steps start in the order of time. A move streams: its reads, its work and its writes all begin with it, each wire and
 * memory serves its users in turn, and the move ends with the last of them. */
#include "compiler-tools/simulate/simulate.h"

#include <math.h>
#include <string.h>

#include "compiler-tools/cost.h"
#include "compiler-tools/simulate/passes.h"
#include "support/progress.h"

static double later(double first, double second) { return first > second ? first : second; }

static uint32_t ranks_of_host(const topology *topology) { return min_u32(topology->host_ranks, topology->ranks); }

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

status latency_between(simulation *simulation, uint32_t from, uint32_t to, double *latency) {
  double unchanged = 0;
  return travel(simulation, from, to, 0, &unchanged, latency);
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

  /* A queued move takes none of its lane's time. A replica that stands for several has the rate of them all. */
  double lane_rate = topology->parameters[packet_operands ? RATE_PACKET_LANE : RATE_LANE] *
                     simulation->pipeline.replicas / simulation->simulated.replicas;
  double lane_done = move->queue == NONE ? start + traffic / lane_rate : start;
  if (isinf(topology->parameters[RATE_MEMORY])) return lane_done;

  uint32_t rank = step_rank(simulation->plan, move);
  usage *memory = &simulation->memories[topology->shares_memory ? node_host(topology, rank) : rank];
  return later(lane_done, occupy(memory, start, traffic, simulation->memory_rate));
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

status meet_need(simulation *simulation, uint32_t run, uint32_t cause, double time) {
  step_time *times = &simulation->times[run];
  if (times->unmet == NONE) return OK;
  if (time > times->start || times->cause == NONE) {
    times->start = later(time, times->start);
    times->cause = cause;
  }

  times->unmet--;
  return times->unmet ? OK : heap_push(&simulation->memory, &simulation->ready, times->start, run);
}

/* On one GPU, every rank polls and fences at about the same time, and the memory serves them one after another. The
 * last to be served holds up the others, so a hand-over waits for one turn of each other rank. */
static status wait_for_turns(simulation *simulation, uint32_t from, uint32_t to, double fence, double *time) {
  const topology *topology = simulation->topology;
  if (!topology->takes_turns || node_host(topology, from) != node_host(topology, to)) return OK;

  double latency;
  TRY(latency_between(simulation, from, to, &latency));
  *time += (ranks_of_host(topology) - 1) * (latency + fence);
  return OK;
}

/* Meets the needs that others have of a run. Data has its time of landing, and a flag leaves when the run ends. */
static status pass_on(simulation *simulation, uint32_t run, uint32_t index) {
  const plan *plan = simulation->plan;
  uint32_t from = step_rank(plan, &plan->steps.at[index]);
  for (uint32_t i = simulation->needs.first[index]; i < simulation->needs.first[index + 1]; i++) {
    const need *each = &simulation->needs.list.at[i];
    uint32_t to = step_rank(plan, &plan->steps.at[each->to]);
    bool is_flag = each->operand == NONE;

    double time = is_flag ? simulation->times[run].end : simulation->landings[each->operand];
    double latency = 0;
    if (is_flag) TRY(latency_between(simulation, from, to, &latency));
    double fence = each->is_fenced && from != to ? simulation->topology->parameters[COST_FENCE] : 0;
    TRY(wait_for_turns(simulation, from, to, fence, &time));
    TRY(meet_need(simulation, run - index + each->to, run, time + latency + fence));
  }
  return OK;
}

static status run_step(simulation *simulation, uint32_t run) {
  const uint32_t index = run % simulation->plan->steps.count;
  const step *each = &simulation->plan->steps.at[index];
  step_time *times = &simulation->times[run];
  bool is_queued = each->queue != NONE;

  /* Each send of a lowered plan has a queue of its own, and the wires keep those to one peer in order. */
  bool shares_queue = is_queued && simulation->queues;
  times->end = shares_queue ? later(times->start, simulation->queues[each->queue]) : times->start;
  double landed = times->end;
  if (each->cells) TRY(run_move(simulation, each, &times->end, &landed));
  if (shares_queue) simulation->queues[each->queue] = times->end;
  if (landed >= simulation->us) {
    simulation->us = landed;
    simulation->last_step = run;
  }

  /* A request in a queue holds up its lane only if it is a flush. */
  double lane_free = is_queued && each->kind != STEP_FLUSH ? times->start : times->end;
  uint32_t following = simulation->needs.following[index];
  if (following != NONE) TRY(meet_need(simulation, run - index + following, run, lane_free));
  if (following == NONE && simulation->simulated.passes > 1) TRY(passes_end_lane(simulation, run, lane_free));
  return pass_on(simulation, run, index);
}

uint32_t chunks_of_larger_buffer(const plan *plan) {
  uint32_t chunks = 1;
  for (const rank_buffers *of_rank = plan->buffers; of_rank < plan->buffers + plan->ranks; of_rank++)
    chunks = max_u32(chunks, max_u32(of_rank->chunks[BUFFER_INPUT], of_rank->chunks[BUFFER_OUTPUT]));
  return chunks;
}

/* A memory is faster for a call whose buffers all fit its cache. */
static double memory_rate_for(const simulation *simulation, double size) {
  const topology *topology = simulation->topology;
  const uint32_t sharers = topology->shares_memory ? ranks_of_host(topology) : 1;
  const double bytes = size * sharers * (simulation->plan->serves[IN_PLACE] ? 1 : 2);
  return topology->parameters[RATE_MEMORY] / (bytes <= topology->cache_bytes ? 1 - SAVED_IN_CACHE : 1);
}

static status begin_call(simulation *simulation, double size, uint32_t runs) {
  const plan *plan = simulation->plan;
  const double pieces = (double)simulation->pipeline.passes * simulation->simulated.replicas;
  simulation->chunk_bytes = size / chunks_of_larger_buffer(plan) / pieces;
  simulation->us = simulation->topology->parameters[COST_START];
  simulation->last_step = NONE;
  simulation->memory_rate = memory_rate_for(simulation, size);
  memset(simulation->wires, 0, simulation->topology->wires.count * sizeof *simulation->wires);
  memset(simulation->memories, 0, plan->ranks * sizeof *simulation->memories);
  if (simulation->queues) memset(simulation->queues, 0, plan->queues * sizeof *simulation->queues);

  step_time *times = arena_resize(&simulation->memory, simulation->times, runs, sizeof *times);
  if (!times) return ERROR_MEMORY;
  simulation->times = times;
  for (uint32_t run = 0; run < runs; run++) {
    uint32_t unmet = simulation->needs.counts[run % plan->steps.count];
    times[run] = (step_time){.start = unmet == NONE ? -1 : simulation->us, .end = -1, .cause = NONE, .unmet = unmet};
  }
  return simulation->simulated.passes > 1 ? passes_begin(simulation) : OK;
}

status simulation_run(simulation *simulation, double size) {
  simulation->simulated = passes_worth_simulating(simulation);
  const uint32_t runs =
      (uint32_t)simulation->simulated.passes * simulation->simulated.replicas * simulation->plan->steps.count;
  TRY(begin_call(simulation, size, runs));

  for (uint32_t run = 0; run < runs; run++)
    if (!simulation->times[run].unmet) TRY(heap_push(&simulation->memory, &simulation->ready, simulation->us, run));
  for (uint32_t done = 0; simulation->ready.count; done++) {
    progress_count("simulating", done, runs);
    TRY(run_step(simulation, heap_pop(&simulation->ready).index));
  }

  passes_extrapolate(simulation);
  return OK;
}

static status start(const ordered_steps *steps, topology *topology, simulation *result) {
  const plan *plan = steps->plan;
  *result = (simulation){.plan = plan, .topology = topology, .pipeline = {.replicas = 1, .passes = 1}};
  TRY(needs_find(&result->memory, steps, &result->needs));
  TRY(ARENA_NEW(&result->memory, result->landings, plan->operands.count));
  TRY(ARENA_NEW(&result->memory, result->memories, plan->ranks));
  return ARENA_NEW(&result->memory, result->wires, topology->wires.count);
}

status simulation_start(const checked_plan *checked, topology *topology, simulation *result) {
  TRY(start(&(ordered_steps){&checked->plan, checked->order, checked->stuck}, topology, result));
  return ARENA_NEW(&result->memory, result->queues, checked->plan.queues);
}

status simulation_start_lowered(const plan *lowered, topology *topology, simulation *result) {
  TRY(start(&(ordered_steps){.plan = lowered}, topology, result));
  return passes_prepare(result);
}

uint32_t busiest_wire(const simulation *simulation) {
  uint32_t busiest = NONE;
  for (uint32_t i = 0; i < simulation->topology->wires.count; i++)
    if (simulation->wires[i].busy > (busiest == NONE ? 0 : simulation->wires[busiest].busy)) busiest = i;
  return busiest;
}

phrase wire_name(const topology *topology, uint32_t index) {
  return phrase_of("%s -> %s", node_name(topology, topology->wires.at[index].from).text,
                   node_name(topology, topology->wires.at[index].to).text);
}
