/* What the compiler has proved of one rank's bytecode, beyond its being right. A specialised kernel leaves out work
 * that only some programs need, so its row of the kernel table lists the properties that it relies on.
 *
 * A property holds whichever kernels the other ranks run. It says nothing of a launch: the table checks the passes, the
 * entry mode and each kernel's numeric limits. compiler-tools/prove.c has the proofs. */
#ifndef WEFT_INTERPRETER_ISA_PROPERTIES_H
#define WEFT_INTERPRETER_ISA_PROPERTIES_H

typedef enum {
  /* No instruction of the rank makes a request to the proxy, or waits for one. */
  PROPERTY_NO_PROXY = 1 << 0,

  /* Each lane of the rank, with its END, fits one window, so a block decodes it once. */
  PROPERTY_ONE_WINDOW = 1 << 1,

  /* No move or send of the rank covers several chunks, so each is one row however a call is sliced. */
  PROPERTY_ONE_CHUNK_MOVES = 1 << 2,

  /* A thread may run a whole lane on its own bytes of every chunk, and meet no other thread:
   * - Each lane of the rank is one credit instruction, any number of moves and END, so packets alone order the lanes.
   * - Each move covers one whole chunk, and the program cuts no chunk into cells.
   * - A source is packets in the rank's own arena, and a destination is packets in any arena. Besides those, a move has
   *   at most one source and one destination, which lie in the rank's own input or output and have no shadow.
   * - No rank touches the input or output of another, so nobody needs this rank's entry. */
  PROPERTY_PACKETS_ONLY = 1 << 3,

  /* Once all ranks have entered the call, any block may do any part of any move, in any order:
   * - The rank has one lane: one credit instruction, any number of moves, at most one signal, at most one wait and END.
   *   The signal and the wait each name only other ranks, and none twice. No operand of the rank has a shadow.
   * - Each move of every rank covers one whole chunk, and all its operands lie in inputs and outputs.
   * - No chunk that one move writes is read or written by another move, of any rank. In place, the input and the output
   *   are one buffer. A move may write a chunk that it reads itself.
   * - A lane that touches another rank's buffer signals that rank afterwards, and that rank waits for the signal. So no
   *   rank's launch ends while a peer still uses its buffers. */
  PROPERTY_UNORDERED_DIRECT = 1 << 4,

  /* The program's own flags can stand in for the credits of a call's later passes:
   * - Every rank has one lane, and none needs the proxy.
   * - Each lane has a signal that releases, and that names every other rank. */
  PROPERTY_IMPLIES_CREDITS = 1 << 5,
} program_property;

#endif
