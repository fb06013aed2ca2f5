/* Assembles bytecode from text, for tests that need a program which the compiler would not make. A rank's text is words
 * apart by spaces:
 *
 *   move, signal, ...    a mnemonic begins an instruction; `skip` fills up the window
 *   1:i[0]               an operand on rank 1: `i`, `o`, `s`, `p`, `f` (a flag) or `c` (a credit), and a chunk or slot
 *   ->                   the destinations follow
 *   release              straight after `signal`: it publishes earlier writes
 *   partial              straight after a mnemonic: the move covers only the first cell
 *   chunks=2, shadow     the move's length; and the last operand gets a shadow
 *   lane                 the rank's next lane follows
 *
 * Each lane begins with the credits of all ranks. The buffers and the flags are as large as their use. */
#ifndef WEFT_TESTS_INTERPRETER_ASSEMBLER_H
#define WEFT_TESTS_INTERPRETER_ASSEMBLER_H

#include "compiler-tools/program.h"

enum { MAX_WRITTEN_RANKS = 4 };

typedef struct {
  const char *ranks[MAX_WRITTEN_RANKS]; /* a rank without text has one empty lane */
  uint32_t rank_count;                  /* by default 2 */
  uint32_t segment_chunks;              /* by default 1 */
  uint32_t chunk_cells;                 /* by default 1 */
} assembly;

/* Fails the test unless the program passes the checker, and proves its properties. The caller frees its arena. */
program assemble(assembly source);

/* A growing text, which starts zeroed. */
typedef struct {
  char text[1 << 15];
  size_t length;
} assembly_text;

void append(assembly_text *to, const char *format, ...) PRINTF_LIKE(2);

#endif
