/* A rank that has joined by a unique id, as a process or a thread. It meets the others over sockets, maps the arenas of
 * its own host, and maps other ranks' buffers only where they are registered. */
#ifndef WEFT_RUNTIME_COMM_BOOTSTRAP_RANK_H
#define WEFT_RUNTIME_COMM_BOOTSTRAP_RANK_H

#include "runtime/bootstrap/heartbeat.h"
#include "runtime/bootstrap/mailbox.h"
#include "runtime/comm/private.h"
#include "runtime/comm/profile.h"

typedef struct bootstrap_rank {
  weft_comm comm; /* first, so that a pointer to it also points to this */
  arena memory;
  selector selector;
  peer_table peers;
  const weft_transport *network; /* NULL where all ranks map each other */
  const rank_profile *profiles;  /* by rank */
  path_rules rules;              /* the rank's own, and once the ranks have met the strictest of all */
  bool avoids_gpu_memory;        /* the rules keep some GPUs of a host from using each other's memory */

  tree tree;
  ring ring;
  heartbeat heartbeat;
  uint64_t spare_failure_word; /* the heartbeat's, if the rank could not make its report */

  listener shrink_listener;   /* where the ranks that stay find their leader */
  endpoint *shrink_addresses; /* of that listener, by rank */

  struct bootstrap_rank *next_to_leave; /* in the list of process_exit.c */
} bootstrap_rank;

/* How to reach a rank. Its layout is part of the wire format. */
typedef struct {
  shared_memory arena;
  mailbox_address mailbox; /* only if it needs one */
  endpoint proxy, mapper;  /* their listeners, if it has them */
} rank_address;

typedef struct {
  const weft_unique_id *id;
  int rank, ranks;
  const weft_comm_options *options;
  const weft_comm *parent;     /* gives the rank its plans and its device; it may be NULL */
  cancellation cancel_meeting; /* ends the wait for all ranks to join, */
  cancellation cancel_rest;    /* and this the later waits, when each rank would notice another's death by itself */
  cancellation check_parent;   /* fails if the parent knows better than the server why the meeting has failed */
} join_request;

/* bootstrap_rank.c. All ranks call it together. It runs the whole set-up, of which the files below have some steps. */
status bootstrap_rank_create(const join_request *request, weft_comm **result);

/* bootstrap_ops.c. Its `destroy` also accepts a rank whose set-up has failed. */
extern const comm_ops bootstrap_ops;

/* How long word of a failure may take to follow its first effect. */
enum { FAILURE_DELAY_NS = 500000000 };

/* A closed connection or a vanished arena is soon explained by a failure that the heartbeat hears of. This waits a
 * moment for one, and returns whether it has come. */
bool bootstrap_rank_await_failure(const bootstrap_rank *self);

/* What this rank says first on a connection to a peer's listener. */
hello_message bootstrap_rank_hello(const bootstrap_rank *self);

/* The last all-gather of the set-up. Unlike the others, it succeeds if an abort cuts it short. */
status bootstrap_rank_await_end_of_set_up(bootstrap_rank *self);

/* host_paths.c. All ranks call the second together, before there is a peer table. The third is for a rank that has
 * connected, and has had to share host memory against the rules. */
status path_rules_read(path_rules *rules);
status bootstrap_rank_choose_paths(bootstrap_rank *self, const peer_location *locations, peer_routing *routing);
void bootstrap_rank_warn_of_shared_memory(const bootstrap_rank *self);

/* containers.c. The first says whether a rank's arena must come by mailbox. The second maps all those that must, and
 * sends this rank's in return. */
bool bootstrap_rank_needs_mailbox_for(const bootstrap_rank *self, uint32_t rank);
status bootstrap_rank_map_other_containers(bootstrap_rank *self, int mailbox, const rank_address *all);

/* cross_memory.c. All ranks call it together, once they are connected. Where it works and pays on all, it grants them
 * PAIR_COPIES_ANY_BUFFER. */
status bootstrap_rank_try_cross_memory(bootstrap_rank *self);

/* connect.c. All ranks call it together. It makes the arena, maps the peers' and starts the proxy or the mapper. */
status bootstrap_rank_connect(bootstrap_rank *self);

/* shrink_rendezvous.c. It is the `pass_id` of comm_ops. */
status bootstrap_rank_pass_id(weft_comm *comm, uint32_t leader, const rank_set *followers, uint32_t key,
                              weft_unique_id *id, cancellation cancel);

/* process_exit.c. Between these two calls, the rank leaves in order if its process exits with status 0. The second
 * accepts a rank for which the first was never made. */
void bootstrap_rank_watch_exit(bootstrap_rank *self);
void bootstrap_rank_unwatch_exit(bootstrap_rank *self);

/* link_rates.c. All ranks call it together. It puts the rates of the hosts' links into the peer table. */
status bootstrap_rank_agree_on_rates(bootstrap_rank *self);

#endif
