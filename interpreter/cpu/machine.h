/* What the files of the CPU interpreter share. A function that returns false has given up. */
#ifndef WEFT_INTERPRETER_CPU_MACHINE_H
#define WEFT_INTERPRETER_CPU_MACHINE_H

#include "interpreter/cpu/interpreter.h"
#include "interpreter/protocol/addressing.h"
#include "interpreter/protocol/rows.h"
#include "kernels/cpu/move.h"

typedef struct {
  const launch *launch;
  control_block *control;
  cpu_workspace *space;
  uint32_t block, blocks;
  const work_item *item;
  uint64_t first_pass; /* of the item */
  pass_position pass;
  uint32_t step;
  uint64_t requests_made; /* to the proxy, by all blocks, up to this one's last */
  uint64_t waiting_since, waited;
  waiter spin_wait;
  const p2p_op *p2p_op; /* that is being served, or NULL */
} machine;

static inline uint64_t load_acquire(const uint64_t *at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
static inline void store_release(uint64_t *at, uint64_t value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }

/* waiting.c. Peers are numbered as the item's code does. */
bool give_up(const machine *m, failure_kind kind, uint32_t peer);
bool check_failure(const machine *m);
bool keep_waiting(void *context, uint32_t peer, uint64_t polls);
bool await_credit(machine *m, uint32_t rank);

/* A rank of one block has opened a pass before it writes in it. So what comes from it is also its credit for the next,
 * and the line with its progress need not travel between the cores. */
static inline void note_heard(machine *m, uint32_t rank) {
  if (m->launch->max_blocks == 1 && !m->launch->fifo && !m->p2p_op) m->space->known_open[rank] = m->pass.number;
}

/* instructions.c */
bool run_lane(machine *m, uint32_t lane);
bool enqueue(machine *m, proxy_request request);

/* transfers.c */
bool run_p2p_ops(machine *m, const p2p_op *all);

#endif
