/* How the enumerations of weft.h are spelt. */
#ifndef WEFT_RUNTIME_BASE_NAMES_H
#define WEFT_RUNTIME_BASE_NAMES_H

#include "weft.h"

enum { ELEMENT_TYPES = WEFT_E5M2 + 1, OPERATORS = WEFT_PREMUL_SUM + 1 };

extern const char *const type_names[ELEMENT_TYPES];
extern const char *const operator_names[OPERATORS];

/* The name of a collective, a send, a receive or an uneven all-to-all. */
const char *call_name(weft_collective kind);

#endif
