/* Passes descriptors between the processes of a host, by datagrams between Unix sockets that have no file. Ranks need
 * that for what they cannot open through its owner's folder in /proc: an arena in another container, or a handle of
 * CUDA's. Any thread may call these functions, and none waits. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_MAILBOX_H
#define WEFT_RUNTIME_BOOTSTRAP_MAILBOX_H

#include "runtime/bootstrap/socket.h"

/* An abstract name, which Linux chooses. It is plain data, and its layout is part of the wire format. */
typedef struct {
  char name[8];
} mailbox_address;

typedef struct {
  mailbox_address peer;
  void *body; /* of `size` bytes, which may be 0 */
  size_t size;
  int descriptor; /* or -1 */
} mailbox_letter;

/* Close the socket whatever the status. */
status mailbox_open(int *mailbox, mailbox_address *address);

/* `*is_sent` is false if the other mailbox is full for now. */
status mailbox_send(int mailbox, const mailbox_letter *letter, bool *is_sent);
/* Returns whether a letter has arrived, and fills in its peer, its descriptor and the room for its body, with zeros
 * after a shorter one. The caller closes the descriptor, which is also -1 if the process may open no more files.
 * Anybody on the host can send a letter, but nobody can pose as a mailbox that is open. */
bool mailbox_receive(int mailbox, mailbox_letter *letter);

#endif
