/* What the compiler has proved of one rank's bytecode, beyond its being right. A specialised kernel leaves out work
 * that only some programs need, so its row of the kernel table lists the properties that it relies on. */
#ifndef WEFT_INTERPRETER_ISA_PROPERTIES_H
#define WEFT_INTERPRETER_ISA_PROPERTIES_H

typedef enum {
  /* No instruction makes a request to the proxy. */
  PROPERTY_NO_PROXY = 1 << 0,
  /* Each lane fits one window, so a block decodes it once. */
  PROPERTY_ONE_WINDOW = 1 << 1,
  /* No move covers several chunks, so each is one row however a call is sliced. */
  PROPERTY_ONE_CHUNK_MOVES = 1 << 2,
  /* Each lane is a credit and then moves of one whole chunk. Their operands are packets, and at most one source and one
   * destination in the rank's own buffers, without shadows. Packets alone order the lanes. */
  PROPERTY_PACKETS_ONLY = 1 << 3,
  /* The one lane is a credit, moves of one whole user chunk without shadows, and an exit handshake. The moves of all
   * ranks may run in any order without a race, and the exit joins every pair of ranks that share a buffer. */
  PROPERTY_UNORDERED_DIRECT = 1 << 4,
} program_property;

#endif
