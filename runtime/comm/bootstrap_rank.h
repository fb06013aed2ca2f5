/* A rank that joined by a unique id, as a process or a thread. It maps the arenas of its host, and other ranks' buffers
 * only where they are registered. */
#ifndef WEFT_RUNTIME_COMM_BOOTSTRAP_RANK_H
#define WEFT_RUNTIME_COMM_BOOTSTRAP_RANK_H

#include "runtime/bootstrap/heartbeat.h"
#include "runtime/comm/comm.h"

typedef struct {
  weft_comm comm;
  arena memory;
  selector selector;
  tree tree;
  heartbeat heartbeat;
  secret secret;
  listener reunion; /* where ranks that go on without others find their leader */
  endpoint *reunions;
  uint64_t early_alarm;          /* stands in for the report's, where the rank could not make one */
  const weft_transport *network; /* NULL where all ranks map each other */
  const backend *arena_kind;     /* the CPU's wherever a proxy cannot reach device memory */
  shared_memory own_arena;
  char **arenas;
} member;

/* A closed connection or a vanished arena is explained by the news that follows it. Returns whether any does. */
bool member_await_news(const member *m);

/* reunion.c */
status member_pass_id(weft_comm *comm, uint32_t leader, uint32_t followers, uint32_t key, weft_unique_id *id);

/* channels.c. All ranks connect together. */
status member_connect(member *m);
void member_disconnect(member *m);

#endif
