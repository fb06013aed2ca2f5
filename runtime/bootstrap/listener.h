/* A listener that lets in only those who know the job's secret. Strangers, silent or not, never hold it up. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_LISTENER_H
#define WEFT_RUNTIME_BOOTSTRAP_LISTENER_H

#include "runtime/bootstrap/socket.h"

/* Covers these messages, the arena's layout and the meaning of the bytecode. */
enum { PROTOCOL_VERSION = 2 };

typedef struct {
  uint64_t words[2];
} secret;

/* The first thing said on any connection. Its layout is the same in every version. */
typedef struct {
  secret secret;
  uint64_t timeout_ns;
  uint32_t version, rank, ranks;
  endpoint listener; /* of the sender */
  uint32_t purpose;
} hello_message;

enum { MAX_PENDING_CONNECTIONS = 128, LISTENER_POLL_ENTRIES = MAX_PENDING_CONNECTIONS + 1 };

typedef struct {
  int connection;
  uint32_t received;
  hello_message said;
} pending_connection;

typedef struct {
  int listener;
  endpoint where;
  secret secret;
  uint32_t next_seat;
  pending_connection pending[MAX_PENDING_CONNECTIONS];
} listener;

/* Close it whatever the status. */
status listener_open(listener *d, secret key);
void listener_close(listener *d);

/* Fills in LISTENER_POLL_ENTRIES entries for poll. */
void listener_poll_entries(const listener *d, struct pollfd *watched);
/* Never waits. Returns a connection whose greeting is complete and holds the secret, or -1. */
int listener_accept(listener *d, hello_message *said);

/* Connects to another's door, and greets. Close the connection whatever the status. */
status connect_with_hello(endpoint where, const hello_message *hello, wait_limit limit, int *connection);

#endif
