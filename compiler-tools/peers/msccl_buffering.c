/* Runs a plan with the few slots that MSCCL gives a link. A step goes in pieces of as many chunks as fit a slot, at
 * least one, and a piece needs its message and a free slot at the same moment. */
#include <inttypes.h>
#include <string.h>

#include "compiler-tools/peers/rules.h"
#include "support/parse.h"

typedef struct {
  uint32_t next;  /* where its present step stands in `steps.at` */
  uint32_t moved; /* the chunks of that step which are done */
} lane_state;

typedef struct {
  const plan *plan;
  lane_steps steps;
  incoming_edges waits;
  uint32_t slots;       /* of each link */
  uint32_t slot_chunks; /* so many fit a slot */
  lane_state *lanes;
  bool *done;       /* by step */
  uint32_t *filled; /* by link, its slots that hold data */
} machine;

/* The count of filled slots of the link that a step sends on, or receives from. It is NULL if there is none. */
static uint32_t *filled_slots(const machine *machine, const step *step, bool sends) {
  uint32_t first = sends ? step->sources : 0, end = sends ? step_operand_count(step) : step->sources;
  for (uint32_t i = first; i < end; i++) {
    const operand *operand = step_operand(machine->plan, step, i);
    if (operand->buffer == BUFFER_MESSAGES) return &machine->filled[operand->link - 1];
  }
  return NULL;
}

static bool has_ended(const machine *machine, uint32_t lane_index) {
  return machine->lanes[lane_index].next == machine->steps.first[lane_index + 1];
}

/* Runs the next piece of a lane's step, and gives whether it could. */
static bool run_piece(machine *machine, uint32_t lane_index) {
  if (has_ended(machine, lane_index)) return false;
  lane_state *lane = &machine->lanes[lane_index];
  uint32_t index = machine->steps.at[lane->next];
  const step *step = &machine->plan->steps.at[index];

  for (uint32_t i = machine->waits.first[index]; i < machine->waits.first[index + 1]; i++)
    if (!machine->waits.at[i].message && !machine->done[machine->waits.at[i].from]) return false;
  uint32_t *incoming = filled_slots(machine, step, false), *outgoing = filled_slots(machine, step, true);
  if ((incoming && *incoming == 0) || (outgoing && *outgoing == machine->slots)) return false;

  if (incoming) --*incoming;
  if (outgoing) ++*outgoing;
  lane->moved += machine->slot_chunks;
  if (lane->moved >= step->cells) {
    machine->done[index] = true;
    *lane = (lane_state){.next = lane->next + 1};
  }
  return true;
}

/* Runs the plan as far as it goes. Gives a step that waits for a slot for ever, or NULL. */
static const step *find_stuck(machine *machine, uint32_t slot_chunks) {
  const plan *plan = machine->plan;
  machine->slot_chunks = slot_chunks;
  memset(machine->done, 0, plan->steps.count);
  memset(machine->filled, 0, plan->links.count * sizeof *machine->filled);
  for (uint32_t i = 0; i < plan->lanes.count; i++) machine->lanes[i] = (lane_state){.next = machine->steps.first[i]};

  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (uint32_t i = 0; i < plan->lanes.count; i++)
      while (run_piece(machine, i)) has_moved = true;
  }

  for (uint32_t i = 0; i < plan->lanes.count; i++) {
    if (has_ended(machine, i)) continue;
    const step *step = &plan->steps.at[machine->steps.at[machine->lanes[i].next]];
    const uint32_t *outgoing = filled_slots(machine, step, true);
    if (outgoing && *outgoing == machine->slots) return step;
  }
  return NULL;
}

/* Bisects for the least number of chunks to a slot with which the plan runs. */
static uint32_t least_that_runs(machine *machine, uint32_t hangs, uint32_t runs) {
  while (runs - hangs > 1) {
    uint32_t middle = hangs + (runs - hangs) / 2;
    if (find_stuck(machine, middle))
      hangs = middle;
    else
      runs = middle;
  }
  return runs;
}

typedef struct {
  uint32_t slots, slot_bytes;
} link_buffer;

static link_buffer buffer_for(const char *protocol_name) {
  if (same_name(protocol_name, "Simple")) return (link_buffer){.slots = 2, .slot_bytes = 2 << 20};
  if (same_name(protocol_name, "LL")) return (link_buffer){.slots = 8, .slot_bytes = 32 << 10};
  return (link_buffer){.slots = 8, .slot_bytes = 560 << 10}; /* LL128 */
}

status check_msccl_buffering(peer_check *check, const char *protocol_name, uint64_t chunks, uint64_t max_bytes) {
  const plan *plan = &check->checked->plan;
  link_buffer buffer = buffer_for(protocol_name);
  machine machine = {.plan = plan, .slots = buffer.slots};
  TRY(plan_lane_steps(&check->memory, plan, &machine.steps));
  TRY(plan_incoming_edges(&check->memory, plan, &machine.waits));
  TRY(ARENA_NEW(&check->memory, machine.lanes, plan->lanes.count));
  TRY(ARENA_NEW(&check->memory, machine.done, plan->steps.count));
  TRY(ARENA_NEW(&check->memory, machine.filled, plan->links.count));

  /* The largest call is the worst, since the fewest of its chunks fit a slot. */
  uint64_t max_chunk_bytes = max_u64(max_bytes / chunks, 1);
  uint32_t slot_chunks = (uint32_t)max_u64(buffer.slot_bytes / max_chunk_bytes, 1);
  const step *stuck = find_stuck(&machine, slot_chunks);
  if (!stuck) return OK;

  /* More chunks to a slot than it has bytes stands for no size at all. */
  uint64_t safe_bytes = buffer.slot_bytes / least_that_runs(&machine, slot_chunks, buffer.slot_bytes + 1) * chunks;
  diagnostic *entry =
      refuse(check, stuck->place, "gives a link %u slots of %u KiB, so %s would wait for ever %s", buffer.slots,
             buffer.slot_bytes >> 10, place_name(plan->dialect, stuck->place).text,
             safe_bytes ? phrase_of("in calls above %" PRIu64 " bytes", safe_bytes).text : "at any size");
  add_help(check->out, entry,
           safe_bytes ? "lower maxBytes, or receive in a tb that does not send first"
                      : "receive in a tb that does not send first");
  return OK;
}
