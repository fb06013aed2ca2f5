/* A listener that lets in only those who know the job's secret. Strangers, silent or not, never hold it up. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_DOOR_H
#define WEFT_RUNTIME_BOOTSTRAP_DOOR_H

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
  endpoint door; /* of the sender */
  uint32_t purpose;
} greeting;

enum { DOOR_SEATS = 128, DOOR_WATCHED = DOOR_SEATS + 1 };

typedef struct {
  int connection;
  uint32_t received;
  greeting said;
} visitor;

typedef struct {
  int listener;
  endpoint where;
  secret secret;
  uint32_t next_seat;
  visitor visitors[DOOR_SEATS];
} door;

/* Close it whatever the status. */
status door_open(door *d, secret key);
void door_close(door *d);

/* Fills in DOOR_WATCHED entries for poll. */
void door_watch(const door *d, struct pollfd *watched);
/* Never waits. Returns a connection whose greeting is complete and holds the secret, or -1. */
int door_admit(door *d, greeting *said);

/* Connects to another's door, and greets. Close the connection whatever the status. */
status door_knock(endpoint where, const greeting *hello, wait_limit limit, int *connection);

#endif
