/* Passes arenas in host memory between containers. A peer usually opens an arena through its owner's folder in /proc,
 * which a rank in another PID namespace does not see. Such ranks send each other the descriptor instead, between Unix
 * sockets that have no file. Only the thread that sets the rank up calls these functions. */
#ifndef WEFT_RUNTIME_COMM_MAILBOX_H
#define WEFT_RUNTIME_COMM_MAILBOX_H

#include "runtime/bootstrap/socket.h"

/* An abstract name, which Linux chooses. It is plain data, and its layout is part of the wire format. */
typedef struct {
  char name[8];
} mailbox_address;

/* Close the socket whatever the status. */
status mailbox_open(int *mailbox, mailbox_address *address);

/* Sends a descriptor, and does not wait. `*is_sent` is false if the other mailbox is full for now. */
status mailbox_send(int mailbox, mailbox_address to, int descriptor, bool *is_sent);
/* Returns whether a message has arrived. The caller closes its descriptor, which is -1 if the process may open no more
 * files. Anybody on the host can send a message, but nobody can pose as a mailbox that is open. */
bool mailbox_receive(int mailbox, mailbox_address *from, int *descriptor);

#endif
