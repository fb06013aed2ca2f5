/* A listening socket that hands out only connections whose first message, the hello, holds the job's secret. It reads
 * hellos without waiting, so a client that is slow, silent or not part of the job holds up nobody else.
 *
 * A listener owns a connection until listener_accept returns it. One thread at a time may use a listener. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_LISTENER_H
#define WEFT_RUNTIME_BOOTSTRAP_LISTENER_H

#include "runtime/bootstrap/socket.h"

/* All ranks of a job must have the same version. Raise it with any change to the messages between ranks, to the layout
 * of the arena or to the meaning of the bytecode. */
enum { PROTOCOL_VERSION = 13 };

/* Random bits, which only the ranks of the job know. */
typedef struct {
  uint64_t words[2];
} secret;

/* The first message on every connection, sent by the side that connects. Up to `ranks`, its layout is the same in every
 * version of the protocol, so that a rank of another version can be named. */
typedef struct {
  secret secret;
  uint64_t timeout_ns; /* The sender's timeout. */
  uint32_t version, rank, ranks;
  endpoint listener; /* Where the sender itself listens, if the receiver needs to know. */
  uint32_t purpose;  /* What the connection is for. Each user of a listener gives this its own meaning. */
} hello_message;

enum { MAX_PENDING_CONNECTIONS = 128, LISTENER_POLL_ENTRIES = MAX_PENDING_CONNECTIONS + 1 };

/* A thread that has no descriptor for a caller pauses this long before it tries again. */
enum { ACCEPT_PAUSE_NS = 20000000 };

/* A connection whose hello is not complete yet. */
typedef struct {
  int socket; /* -1 in a free slot. */
  uint32_t received_bytes;
  hello_message hello;
} pending_connection;

typedef struct listener {
  int socket;
  endpoint address; /* The address to which peers connect. */
  secret secret;
  uint32_t evictions; /* How often a pending connection has been dropped to make room. */
  int accept_error;   /* Why the last caller could not be accepted, as an errno value, or 0. */
  pending_connection pending[MAX_PENDING_CONNECTIONS];
} listener;

/* Starts to listen on a free port of the interface that the settings choose. Close the listener whatever the status. */
status listener_open(listener *listener, secret job_secret);
/* The same at a given address. */
status listener_open_at(listener *listener, secret job_secret, endpoint address);
/* Closes the listening socket and all pending connections. */
void listener_close(listener *listener);

/* Fails if the last caller could not be accepted for lack of descriptors. That caller keeps the listener readable. */
status listener_check(const listener *listener);
/* Waits until listener_accept may have something to do, and then makes that check. A limit that has been reached wins
 * over a waiting client. */
status listener_wait(const listener *listener, wait_limit limit);
/* Fills in LISTENER_POLL_ENTRIES entries, for a caller that polls other descriptors too. */
void listener_poll_entries(const listener *listener, struct pollfd *entries);
/* Returns a connection that has shown the secret, and gives its hello, or returns -1. It never waits. */
int listener_accept(listener *listener, hello_message *hello);

/* Connects to a peer's listener and sends the hello. Close the connection whatever the status. */
status connect_with_hello(endpoint peer, const hello_message *hello, wait_limit limit, int *connection);

#endif
