/* The CPU interpreter, which is the reference for what bytecode does. One thread runs one block of a launch. */
#ifndef WEFT_INTERPRETER_CPU_INTERPRETER_H
#define WEFT_INTERPRETER_CPU_INTERPRETER_H

#include <sys/types.h>

#include "interpreter/cpu/decoded_call.h"
#include "interpreter/one_sided/layout.h"
#include "interpreter/protocol/p2p.h"
#include "interpreter/protocol/trace_records.h"
#include "kernels/cpu/arithmetic.h"

/* Data from other processes waits in a buffer of this size, which is to stay in the second-level cache. */
enum { BOUNCE_BYTES = 256 << 10 };

/* A block remembers short calls in so many places, by their signatures. */
enum { DECODED_CALLS = 256 };

/* A copy from or to another process that the operating system has refused. */
typedef struct {
  int error; /* an errno, or 0 if there has been none */
  uint32_t peer;
} failed_copy;

typedef struct {
  trace_record held_step; /* in a trace of steps, the latest one; it starts at 0 if there is none */
  phase_times phases;     /* in a trace of phases */
} block_trace;

/* The memory of one block of one rank, from launch to launch. The caller zeroes it and sets the first two fields. */
typedef struct {
  const arithmetic *math;
  bool oversubscribed; /* there are more threads than cores, so spinning only delays the peer */

  /* As the device's. It may stay 0. */
  uint64_t min_sleep_ns;

  /* The caller sets these two before any launch in which a peer may offer a FOREIGN_ADDRESS. */
  const pid_t *processes; /* by rank */
  char *bounce;           /* of BOUNCE_BYTES */
  failed_copy failed_copy;

  peer_view peers[MAX_RANKS];
  uint64_t known_open[MAX_RANKS];  /* a pass that each rank is known to have opened */
  move_operand ends[MAX_OPERANDS]; /* of the present instruction */
  p2p_queue queues[BLOCK_QUEUES];
  lease_set used_leases;
  request_batch requests;
  work_item stripe;       /* of the p2p op that is being served */
  uint64_t waiting_since; /* when the latest wait went beyond spinning */
  uint64_t patient_since; /* when a send first missed its receiver's buffer since the block's last pass, or 0 */
  decoded_call decoded_calls[DECODED_CALLS];
  block_trace trace; /* valid only in a launch with a trace */
} cpu_workspace;

/* Returns when the block has run all its work, or has failed, which the launch's report then says. The launch must have
 * a `work_list`, and no `network_shift`, since a transport always reaches the arena of a CPU. */
void cpu_interpret(const launch *work, uint32_t block, uint32_t blocks, cpu_workspace *space);

/* Runs all of a launch of puts, signals and waits, and returns likewise. */
void cpu_run_one_sided(const one_sided_launch *work, cpu_workspace *space);

#endif
