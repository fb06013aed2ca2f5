/* Makes and connects reliable queue pairs. The functions that return an int return 0 or an errno value.
 *
 * A queue pair takes its context from its completion queue. That is a pointer to a bool, which verbs_rank_check sets
 * when the device reports that one of the two is broken. */
#ifndef WEFT_RUNTIME_TRANSPORT_VERBS_QUEUE_PAIR_H
#define WEFT_RUNTIME_TRANSPORT_VERBS_QUEUE_PAIR_H

#include <errno.h>

#include "runtime/transport/verbs_port.h"

enum {
  SEND_DEPTH = 128,   /* Every request is signalled, and has a place until its completion has been polled. */
  RECEIVE_DEPTH = 64, /* A sender that finds no receive posted tries again, for as long as it takes. */
  MAX_INLINE_BYTES = 16,
  MAX_COMPLETIONS_PER_POLL = 32,
};

/* The cause for which a function of libibverbs has returned NULL. Not every driver sets errno. */
static inline int verbs_errno(void) { return errno ? errno : ENOMEM; }

/* Gives a queue pair in the INIT state, on which receives may be posted. Destroy it whatever the result. */
int queue_pair_create(const verbs_port *port, struct ibv_pd *domain, struct ibv_cq *completions, struct ibv_qp **pair);
/* Makes it ready to receive from, and to send to, the queue pair with that number on the peer's port. */
int queue_pair_connect(struct ibv_qp *pair, const verbs_port *port, const port_address *peer, uint32_t peer_number,
                       uint8_t traffic_class);
/* Stops the requests that are still in flight. It accepts NULL. */
void queue_pair_destroy(struct ibv_qp *pair);

/* Posts one request with one buffer. */
int queue_pair_post(struct ibv_qp *pair, struct ibv_send_wr request, struct ibv_sge buffer);
/* Returns 0 for a request that has succeeded. Otherwise it logs the device's own words for the failure. */
int completion_error(const verbs_port *port, const struct ibv_wc *completion);

#endif
