/* MSCCL and its descendants parse only a subset of XML. */
#include <string.h>

#include "compiler-tools/peers/rules.h"

typedef struct {
  place place;
  bool in_tag, in_value;
} scanner;

/* Checks one character that is outside any comment. */
static void audit_character(peer_check *check, scanner *scan, char previous, char character) {
  if (scan->in_tag && character == '"') scan->in_value = !scan->in_value;
  if (character == '&') refuse(check, scan->place, "reads no entities");
  if (scan->in_value) return;

  if (character == '\t') refuse(check, scan->place, "reads no tabs");
  if (character == '?' && previous == '<') refuse(check, scan->place, "reads no <?xml?> line");
  if (scan->in_tag && character == '\'') refuse(check, scan->place, "reads only double quotes");
  if (scan->in_tag && character == '\n') refuse(check, scan->place, "reads no line break inside a tag");

  if (character == '<') scan->in_tag = true;
  if (character == '>') scan->in_tag = false;
}

void check_msccl_text(peer_check *check) {
  static const char opening[] = "<!--", closing[] = "-->";
  bytes text = check->checked->source;
  scanner scan = {.place = place_of_line(1)};
  if (check->checked->saved.recoded) refuse(check, scan.place, "reads neither UTF-16 nor a byte-order mark");

  const char *comment_end = text.at;
  char previous = 0;
  for (size_t i = 0; i < text.size; i++) {
    const char *at = text.at + i;
    size_t left = text.size - i;
    if (at >= comment_end && left >= strlen(opening) && memcmp(at, opening, strlen(opening)) == 0)
      comment_end = memmem(at, left, closing, strlen(closing));
    if (!comment_end) return;

    if (at >= comment_end) audit_character(check, &scan, previous, *at);
    if (*at == '\n') scan.place.line++;
    previous = *at;
  }
}
