/* A communicator is one rank. It owns that rank's parts, and gives each what it needs when it opens it. No part knows
 * of the communicator.
 *
 * There are two ways for ranks to find each other, and each embeds a communicator in a struct of its own: one call
 * makes a local clique in one process (local_clique.c), or each rank joins by a unique id (bootstrap_rank.c). Both set
 * a rank up by the steps below, in their order, and both own the selector and the peer table. */
#ifndef WEFT_RUNTIME_COMM_PRIVATE_H
#define WEFT_RUNTIME_COMM_PRIVATE_H

#include "runtime/comm/comm.h"
#include "runtime/enqueue/enqueuer.h"
#include "runtime/health/stall_monitor.h"
#include "runtime/topology/machine.h"
#include "runtime/windows/window_set.h"

/* What depends on how the ranks have found each other. */
typedef struct {
  /* As comm_allgather. */
  status (*allgather)(weft_comm *comm, const void *own, void *all, size_t size, cancellation cancel);
  /* For shrinking: passes an id from a leader to its followers, which all give the same key. It needs no other rank. A
   * leader that gives no followers does not wait, and only answers those that ask again. */
  status (*pass_id)(weft_comm *comm, uint32_t leader, const rank_set *followers, uint32_t key, weft_unique_id *id,
                    cancellation cancel);
  /* How a relay reaches the other ranks. NULL for a local clique, which has none. */
  relay_network (*relay_network)(weft_comm *comm);
  void (*destroy)(weft_comm *comm);
  /* Their context is the communicator. */
  health_ops health;
} comm_ops;

struct weft_comm {
  const comm_ops *ops;
  weft_comm_options options; /* complete; it owns its strings, and has no plans or devices */
  block_limits block_limits;
  rank_info info;
  selector *selector;
  cancellation cancel_setup; /* ends the all-gathers of its own set-up, and is zeroed after that */

  /* These are opened before the ranks meet. */
  device *device;
  health health;
  registry registry;

  /* These follow from what the ranks have agreed on. */
  const peer_table *peers;
  uint32_t blocks;
  program_store programs;
  observer observer;
  stall_monitor stall_monitor;
  arena_map arenas;
  proxy_fifo *fifo; /* NULL where the rank maps all arenas, as is its proxy */

  /* These come with connecting. */
  proxy *proxy;
  shared_launch *shared_launch; /* the clique's; NULL where the rank has launches of its own */
  uint32_t slot;                /* of this rank in that launch */
  bool is_suspended;
  enqueuer enqueuer;
  window_set windows;
};

/* Refuses a launch while the communicator has no memory for it. */
static inline status comm_check_resumed(const weft_comm *comm) {
  return comm->is_suspended ? FAIL(ERROR_UNAVAILABLE, "the communicator is suspended") : OK;
}

/* A number for a new communicator, which tells it from all others in dumps and traces. */
uint64_t comm_new_identity(void);

/* Step 1, on a zeroed communicator. From here on it can be closed. */
void comm_init(weft_comm *comm, const comm_ops *ops, selector *plans, const weft_comm_options *options, uint32_t rank,
               uint32_t ranks);
/* Step 2. `fallback_device` is as for options_open_device. */
status comm_open_device(weft_comm *comm, const weft_comm_options *options, uint32_t fallback_device);
/* Step 3, once the ranks have agreed and the selector has been fitted. It leaves the arena to be allocated. */
status comm_open_parts(weft_comm *comm, const peer_table *peers, uint32_t blocks);
/* After step 3, once for each selector. `gpus` has the address of each rank's. Ranks with selectors of their own then
 * meet, and go on synthesising only if all would make the same plans. */
void comm_start_synthesis(weft_comm *comm, const pci_address *gpus);
status comm_agree_on_synthesis(weft_comm *comm);
/* Says why ranks so placed, of which one has this device, cannot have multicast. */
status comm_check_multicast(const peer_table *peers, device *own);
/* Once the arenas are mapped. It takes all ranks, which share a selector, or else one, which then meets the others. */
status comm_open_multicast(weft_comm *const *comms, uint32_t count);
/* Step 4, once the arenas are mapped. */
status comm_open_enqueuer(weft_comm *comm);

/* Ends the threads and callbacks that may still turn to other ranks. It may be called twice. */
void comm_stop(weft_comm *comm);
/* Closes the parts of a stopped communicator, in the reverse of their order. */
void comm_close(weft_comm *comm);

#endif
