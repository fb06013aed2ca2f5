/* The registered buffers that a rank's transport can send from. A request names such a *source* only by its address,
 * so the proxy looks it up here.
 *
 * The table owns the sources and the transport's handles for them. A source is added, is withdrawn by whoever added it,
 * and is removed once no launch and no write can need it. Any thread may use the table, and none waits for another's
 * work. */
#ifndef WEFT_RUNTIME_PROXY_SOURCES_H
#define WEFT_RUNTIME_PROXY_SOURCES_H

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/proxy/link.h"

typedef struct send_source {
  uintptr_t begin;
  size_t bytes;
  void *handle; /* The transport's. */

  /* The table's lock guards the rest. */
  struct send_source *next;
  uint32_t writes; /* That the transport may still read it for. */
  bool is_withdrawn;
  uint64_t last_launch; /* Once it is withdrawn: the serial number of the last launch that may send from it. */
} send_source;

/* It starts zeroed, except for its owner and its lock. */
typedef struct {
  const link_owner *owner;
  pthread_mutex_t lock;
  send_source *sources;  /* The newest is first, since an older one may be of memory that has been freed. */
  atomic_uint withdrawn; /* How many are. It spares the proxy the lock, and publishes nothing. */
} source_table;

status sources_add(source_table *table, const weft_transport_source *memory, send_source **result);
void sources_withdraw(source_table *table, send_source *source, uint64_t last_launch);
/* Removes the withdrawn sources that no write holds, and whose last launch is among the `finished_launches`. */
void sources_collect(source_table *table, uint64_t finished_launches);
/* Removes all sources. The links must have been closed, and the transport not yet. */
void sources_close(source_table *table);

/* Finds the source of a write and keeps it until sources_release, or returns NULL. */
send_source *sources_hold(source_table *table, uintptr_t begin, uint64_t bytes);
void sources_release(source_table *table, send_source *source);

#endif
