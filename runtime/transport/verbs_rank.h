/* What the links of one rank share over verbs: the port, the settings and the registered arena. Nothing else is
 * registered for remote access, so the remote key confines a peer to the arena. One thread at a time uses a rank. */
#ifndef WEFT_RUNTIME_TRANSPORT_VERBS_RANK_H
#define WEFT_RUNTIME_TRANSPORT_VERBS_RANK_H

#include "runtime/transport/verbs_loopback.h"
#include "weft_transport.h"

typedef struct {
  verbs_port port;
  struct ibv_pd *domain;

  /* These come from the WEFT_IB_ settings. */
  uint32_t data_queue_pairs;
  uint8_t credit_class;
  bool splits_writes, relaxes_ordering;

  weft_transport_memory memory;
  struct ibv_mr *arena_region;  /* For the data of this rank and its peers. */
  struct ibv_mr *strict_region; /* The arena again, for the loopback. It is NULL for host memory. */
  verbs_loopback loopback;

  uint64_t events_checked_ns;
  bool is_broken; /* The device has reported a fatal error. */
} verbs_rank;

/* Opens a zeroed rank on the port nearest to the memory's GPU. Close it whatever the status. */
status verbs_rank_open(verbs_rank *rank, const weft_transport_memory *memory);
void verbs_rank_close(verbs_rank *rank);

/* A registered buffer of the user's, which only this rank's own queue pairs may read. */
typedef struct {
  uint64_t address;
  struct ibv_mr *region;
} verbs_source;

/* Any thread may call it. The caller deregisters the region. */
status verbs_rank_register(const verbs_rank *rank, const weft_transport_source *memory, verbs_source *source);

/* Stores a word for a peer, after all data for which a receive has completed. `follows_data` says whether any such
 * data has come since the peer's last store. It returns 0 or an errno value. */
int verbs_rank_store(verbs_rank *rank, uint64_t offset, uint64_t value, bool follows_data);
/* Looks after the loopback and the device's events. It returns an errno value if the rank is broken, or else 0. */
int verbs_rank_check(verbs_rank *rank);

#endif
