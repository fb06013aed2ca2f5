/* Stands in for libibverbs.so.1 and an InfiniBand NIC, between the ranks of one machine. It keeps only the order that
 * the specification promises on a fabric with adaptive routing:
 *
 *   - Every request is delayed at random, and its source is read only when it lands.
 *   - A write lands in parts, its end first, and may pass any earlier request. The parts begin at any byte, or with
 *     WEFT_TEST_WHOLE_WORDS only at an aligned word.
 *   - A send or a read waits for all earlier requests of its queue pair, and a send also for a posted receive.
 *   - A fence holds a request, and all after it, until the earlier reads are done.
 *   - Queue pairs know nothing of each other, and each reports its completions in order.
 *
 * It checks keys, states and the sizes of queues as a device does. objects.c makes and destroys things, fabric.c
 * moves the data, and wire.c carries writes and messages to other processes. A test may cast the pointers of libibverbs
 * to the types below. One lock guards them all. */
#ifndef WEFT_TESTS_SUPPORT_UNORDERED_VERBS_NIC_H
#define WEFT_TESTS_SUPPORT_UNORDERED_VERBS_NIC_H

#include <infiniband/verbs.h>
#include <pthread.h>

#include "support/common.h"

enum { NIC_MAX_MESSAGE_BYTES = 1 << 20, NIC_MAX_INLINE_BYTES = 32, NIC_MAX_DEPTH = 256, NIC_MAX_OBJECTS = 1 << 16 };

typedef struct {
  struct ibv_mr base;
  unsigned access;
} nic_region;

typedef struct {
  struct ibv_cq base;
  struct ibv_wc *entries; /* A ring of `base.cqe`. */
  uint64_t added, polled;
  bool is_armed, only_if_solicited;
} nic_completion_queue;

/* Its descriptor is an eventfd. It serves one completion queue. */
typedef struct {
  struct ibv_comp_channel base;
  struct ibv_cq *queue;
} nic_channel;

typedef struct {
  struct ibv_send_wr request;
  struct ibv_sge buffer;
  char inline_data[NIC_MAX_INLINE_BYTES];
  uint32_t bytes_left;
  uint64_t posted_ns, due_ns;
  bool is_done;
} nic_send;

typedef struct {
  uint64_t id;
  struct ibv_sge buffer;
} nic_receive;

typedef struct nic_queue_pair {
  struct ibv_qp base;
  struct ibv_qp_cap limits;
  uint32_t peer_number;
  struct ibv_ah_attr route;
  uint16_t partition;
  int wire; /* Its socket if the peer is in another process, or -1. */

  nic_send sends[NIC_MAX_DEPTH];
  uint64_t sends_posted, sends_completed, sends_polled;
  nic_receive receives[NIC_MAX_DEPTH];
  uint64_t receives_posted, receives_used;
  struct nic_queue_pair *next_busy; /* The fabric lists the queue pairs that have sends to complete. */

  uint64_t bytes_written, reads, messages; /* What has been posted, for tests. */
} nic_queue_pair;

extern pthread_mutex_t nic_lock;

/* By key and by number, modulo the table's size. Hold the lock for these and for fabric_forget. */
extern nic_region *nic_regions[NIC_MAX_OBJECTS];
extern nic_queue_pair *nic_queue_pairs[NIC_MAX_OBJECTS];

/* A thread moves the data while any context is open, so that requests land even if nobody polls. */
void fabric_open(struct ibv_context *context);
void fabric_close(void);
/* Drops a queue pair's requests. */
void fabric_forget(nic_queue_pair *pair);
/* Lands all of a request that has come by wire. Returns false if it has to wait for a receive. */
bool fabric_land_whole(nic_queue_pair *target, nic_send *send, const char *source);
/* Has the thread look at a new wire. */
void fabric_wake(void);

/* The part of the port's GID that tells this process from others. It needs no lock, but all that follows does. */
uint64_t wire_own_id(void);
/* Gives a queue pair a wire if its route leads to another process. Returns 0 or an errno value. */
int wire_open(nic_queue_pair *pair);
void wire_close(nic_queue_pair *pair);
/* Sends the last part that is left of a request, if the peer has room. Returns false if the peer does not answer. */
bool wire_send(const nic_queue_pair *pair, nic_send *send, const char *source);
/* Lands what has arrived on any wire. */
void wires_land(void);
/* Gives up the lock until something arrives, or for a moment. Returns false at once if there has been no wire. */
bool wires_wait(void);
/* For when the thread has ended. */
void wires_end(void);

#endif
