/* Keeps weft's sockets out of forked children. Peers learn of a death from sockets that close, and a child's copies
 * would hold them open. Any thread may call these functions. */
#ifndef WEFT_RUNTIME_BOOTSTRAP_FORK_GUARD_H
#define WEFT_RUNTIME_BOOTSTRAP_FORK_GUARD_H

/* Open a socket between these two, which keep forks away meanwhile. The second takes the socket, or -1, and returns it
 * with errno unchanged. */
void fork_guard_begin(void);
int fork_guard_end(int opened);

/* Closes a descriptor, whether it is such a socket or not. */
void fork_guard_close(int descriptor);

#endif
