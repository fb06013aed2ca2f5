/* TCP over IPv4, with deadlines. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_SOCKET_H
#define WEFT_RUNTIME_BOOTSTRAP_SOCKET_H

#include <poll.h>

#include "support/common.h"
#include "support/status.h"

/* A wait ends at a time, with ERROR_TIMEOUT, or when a descriptor (unless -1) is readable, with ERROR_ABORTED. */
typedef struct {
  uint64_t deadline_ns;
  int interrupt;
} wait_limit;

/* In the network's byte order. */
typedef struct {
  uint32_t address;
  uint16_t port, unused;
} endpoint;

/* Listens on the interface that WEFT_SOCKET_IFNAME names. */
status socket_listen(int *listener, endpoint *where);
/* Starts to connect. The socket is writable when that has succeeded or failed. */
status socket_dial(endpoint where, int *connection);
/* These give ERROR_PEER where the other end is gone. */
status socket_connect(endpoint where, wait_limit limit, int *connection);
status socket_send(int connection, const void *data, size_t size, wait_limit limit);
status socket_receive(int connection, void *data, size_t size, wait_limit limit);
/* Returns -1 if nobody is there. */
int socket_accept(int listener);
/* Accepts -1, and leaves it. */
void socket_close(int *descriptor);

/* Waits until any is ready, and gives ERROR_TIMEOUT otherwise. */
status poll_until(struct pollfd *watched, size_t count, uint64_t deadline_ns);

#endif
