/* What the files of the CPU interpreter share. A function that returns false has given up, and has reported why. */
#ifndef WEFT_INTERPRETER_CPU_MACHINE_H
#define WEFT_INTERPRETER_CPU_MACHINE_H

#include "interpreter/cpu/interpreter.h"
#include "interpreter/cpu/primitives.h"
#include "interpreter/protocol/addressing.h"
#include "interpreter/protocol/failure.h"

typedef struct machine machine;

struct spin_wait {
  machine *self;
  uint64_t polls; /* that have failed */
};

/* The state of one block during one launch. */
struct machine {
  const launch *work;
  control_block *control;
  cpu_workspace *space;
  uint32_t block, blocks;
  spin_wait wait;

  const work_item *item;
  const p2p_op *p2p_op; /* that the item is a stripe of, or NULL */
  char *direct_buffer;  /* of a receiver, if it takes the place of the scratch in this pass of a p2p op; else NULL */
  uint64_t first_pass;  /* of the item */
  pass_position pass;
  const code_word *at; /* the present instruction */
  uint32_t step;       /* its step, or NONE outside a lane */
  bool is_far_ahead;   /* the present wait is for the credit of a peer that has all its slots to work through */
  uint64_t waited_ns;  /* of the latest wait that went beyond spinning */
};

/* waiting.c. Peers are numbered as in the item's code. */

/* Reports a failure that this block has found. */
bool give_up(const machine *self, failure_kind kind, uint32_t peer);
/* Gives up after a copy from or to the process of `peer` has failed with an errno. */
bool give_up_on_copy(machine *self, uint32_t peer, int error);
/* Gives up if some rank has failed. */
static inline bool check_failure(const machine *self) {
  return !load_failure_word(self->control) || give_up(self, FAILURE_NONE, NONE);
}
/* Passes the time after a failed poll, which so many others came before. `context` is the machine, as for a
 * `wait_callback`.
 */
bool back_off(void *context, uint32_t peer, uint64_t polls);

PROTOCOL void begin_wait(spin_wait *wait) { wait->polls = 0; }

/* Even a short spin pauses, so every failed poll goes on to keep_waiting. */
PROTOCOL bool count_poll(spin_wait *wait) {
  wait->polls++;
  return true;
}

PROTOCOL bool keep_waiting(spin_wait *wait, const uint32_t *peer) {
  return back_off(wait->self, *peer, wait->polls - 1);
}

/* A rank of one block has opened a pass before it writes in it. So whatever comes from it is also its credit for the
 * next pass, and the cache line with its progress need not travel between the cores. */
static inline void note_heard(machine *self, uint32_t rank) {
  bool implies_credit = self->work->max_blocks == 1 && !self->work->fifo && !self->p2p_op;
  if (implies_credit) self->space->known_open[rank] = count_of_pass(self->pass.number);
}

/* instructions.c */

/* Runs one lane of the present item, for the present pass. */
bool run_lane(machine *self, uint32_t lane);

/* short_calls.c */

/* Overwrites `call` with the present item. */
void decode_call(const machine *self, decoded_call *call);

/* Returns the present item in decoded form, or NULL if it has to be interpreted. */
static inline decoded_call *find_decoded_call(const machine *self) {
  const work_item *item = self->item;
  if (!item->uses_call_slot || !item->lanes || posts_entries(item) || self->work->trace) return NULL;

  decoded_call *call = &self->space->decoded_calls[item->own.signature % DECODED_CALLS];
  if (call->signature != item->own.signature || call->code_hash != item->code_hash) decode_call(self, call);
  return call->is_decoded ? call : NULL;
}

/* Runs the present item's only pass. */
bool run_decoded_call(machine *self, decoded_call *call);

/* cross_memory.c */

static inline bool is_foreign(const char *address) { return (uintptr_t)address & FOREIGN_ADDRESS; }

/* Carries out one row of the present instruction, of which some operand is foreign. None may be packets. */
bool move_across_processes(machine *self, const move *whole);

/* direct_sends.c */

/* Offers the buffer of the queue's p2p op, if that is a receive which is just beginning and can use this. */
void post_receive_buffer(const machine *self, const p2p_queue *queue);
/* Whether a send that has its credit should still give its receiver a moment to post a buffer. */
bool waits_for_receive_buffer(machine *self, const p2p_op *op, const p2p_queue *queue);
/* Decides the `direct_buffer` of a pass that is about to run, alike at both ends. The machine's item is its stripe. */
char *direct_buffer_of_pass(const machine *self, const p2p_op *op, const p2p_queue *queue);

/* p2p.c */

/* Serves the block's queues until all are empty. */
bool run_p2p_ops(machine *self);

/* row_operators.c */

void run_row_operator(machine *self);

/* tracing.c. These are called only in a launch with a trace. */

void begin_trace(machine *self);
/* Marks the end of the entry phase, unless that has been done. */
void trace_entered(machine *self);
/* Marks the end of a move. */
void trace_moved(machine *self);
/* Records the present instruction, which began at `start` and has just ended. */
void trace_instruction(machine *self, uint64_t start);
/* Writes out the step that is held back, at the end of a lane. */
void flush_step(machine *self);
void end_trace(machine *self);

#endif
