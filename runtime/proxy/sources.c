#include "runtime/proxy/sources.h"

#include <stdlib.h>

status sources_add(source_table *table, const weft_transport_source *memory, send_source **result) {
  send_source *added = malloc(sizeof *added);
  if (!added) return FAIL(ERROR_MEMORY, "out of memory for a registration");
  *added = (send_source){.begin = (uintptr_t)memory->address, .bytes = memory->bytes};

  status taken = transport_add_source(table->owner->transport, table->owner->transport_rank, memory, &added->handle);
  if (taken != OK) {
    free(added);
    return taken;
  }

  pthread_mutex_lock(&table->lock);
  added->next = table->sources;
  table->sources = added;
  pthread_mutex_unlock(&table->lock);
  *result = added;
  return OK;
}

void sources_withdraw(source_table *table, send_source *source, uint64_t last_launch) {
  pthread_mutex_lock(&table->lock);
  source->is_withdrawn = true;
  source->last_launch = last_launch;
  table->withdrawn++;
  pthread_mutex_unlock(&table->lock);
}

static void remove_source(const source_table *table, send_source *source) {
  table->owner->transport->remove_source(table->owner->transport_rank, source->handle);
  free(source);
}

static bool is_unused(const send_source *source, uint64_t finished_launches) {
  return source->is_withdrawn && !source->writes && source->last_launch <= finished_launches;
}

/* Unlinks and returns one source that is unused, or returns NULL. */
static send_source *take_unused(source_table *table, uint64_t finished_launches) {
  pthread_mutex_lock(&table->lock);
  send_source **place = &table->sources;
  while (*place && !is_unused(*place, finished_launches)) place = &(*place)->next;

  send_source *taken = *place;
  if (taken) {
    *place = taken->next;
    table->withdrawn--;
  }
  pthread_mutex_unlock(&table->lock);
  return taken;
}

/* Sources are taken one at a time, so that the lock is not held while the transport unpins memory. */
void sources_collect(source_table *table, uint64_t finished_launches) {
  for (;;) {
    send_source *unused = take_unused(table, finished_launches);
    if (!unused) return;
    remove_source(table, unused);
  }
}

void sources_close(source_table *table) {
  while (table->sources) {
    send_source *newest = table->sources;
    table->sources = newest->next;
    remove_source(table, newest);
  }
}

/* For a range that starts before the source, the offset wraps around and fails the test. */
static bool holds_range(const send_source *source, uintptr_t begin, uint64_t bytes) {
  return bytes <= source->bytes && begin - source->begin <= source->bytes - bytes;
}

send_source *sources_hold(source_table *table, uintptr_t begin, uint64_t bytes) {
  pthread_mutex_lock(&table->lock);
  send_source *found = table->sources;
  while (found && !holds_range(found, begin, bytes)) found = found->next;

  if (found) found->writes++;
  pthread_mutex_unlock(&table->lock);
  return found;
}

void sources_release(source_table *table, send_source *source) {
  pthread_mutex_lock(&table->lock);
  source->writes--;
  pthread_mutex_unlock(&table->lock);
}
