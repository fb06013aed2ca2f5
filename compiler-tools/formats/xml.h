/* Streams the elements of an XML text to a reader. A DOCTYPE is refused, so no entity is ever defined or fetched. */
#ifndef WEFT_FORMATS_XML_H
#define WEFT_FORMATS_XML_H

#include "compiler-tools/formats/format.h"

/* Holds only during the call that receives it. */
typedef struct {
  const char *name;
  uint32_t depth; /* 0 for the root */
  place place;    /* the line on which the tag begins; the reader may fill in the rest */
  int attribute_count;
  const unsigned char **attributes;
  diagnostics *out;
} xml_element;

typedef status (*xml_visitor)(void *reader, xml_element *element);

/* Malformed text is a `syntax` error in `out`, and clears `well_formed`. */
status xml_read(plan_text source, xml_visitor visit, void *reader, diagnostics *out, bool *well_formed);

bool xml_has(const xml_element *element, const char *name);
/* The same for an optional attribute: warns of one that looks misspelt. */
bool xml_offers(const xml_element *element, const char *name);
/* Whether the element has neither the attribute nor a misspelling of it, so that a default may stand in. */
bool xml_omits(const xml_element *element, const char *name);

/* These report a missing or malformed attribute as a `syntax` error, and then give "", 0 or NONE. Integers beyond
 * 63 bits are clamped. */
phrase xml_text(const xml_element *element, const char *name);
int64_t xml_integer(const xml_element *element, const char *name);
uint32_t xml_choice(const xml_element *element, const char *name, const char *const *choices, size_t count);

#endif
