/* Stores words into an arena on the GPU, which the host cannot write itself, by a queue pair that is connected to
 * itself. Such a word takes the same way over PCIe as the data before it, and its region has strict ordering, so it
 * cannot pass that data. The functions that return an int return 0 or an errno value. */
#ifndef WEFT_RUNTIME_TRANSPORT_VERBS_LOOPBACK_H
#define WEFT_RUNTIME_TRANSPORT_VERBS_LOOPBACK_H

#include "runtime/transport/verbs_queue_pair.h"

typedef struct {
  const verbs_port *port;
  uint32_t arena_key;
  struct ibv_cq *completions;
  struct ibv_qp *queue_pair;
  bool is_broken;

  uint64_t flush_sink; /* The word that a flush reads lands here, and is never looked at. */
  struct ibv_mr *flush_sink_region;

  uint64_t posted, completed;     /* These count requests. */
  uint64_t addresses[SEND_DEPTH]; /* Of the requests in flight, as a ring. */
} verbs_loopback;

/* Opens a zeroed loopback. `arena_key` must allow remote reads and writes. Close it whatever the result. */
int loopback_open(verbs_loopback *loopback, const verbs_port *port, struct ibv_pd *domain, uint32_t arena_key);
void loopback_close(verbs_loopback *loopback);

/* Posts a store. With `flushes`, it is held back until all data that has reached the NIC is in the GPU's memory. It may
 * wait for earlier stores, which need only this host's NIC. */
int loopback_store(verbs_loopback *loopback, uint64_t address, uint64_t value, bool flushes);
/* Polls the completions of the stores. */
int loopback_progress(verbs_loopback *loopback);

#endif
