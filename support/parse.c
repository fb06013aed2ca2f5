#include "support/parse.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *skip_blanks(const char *text) { return text + strspn(text, " \t\r\n"); }

bool same_name(const char *text, const char *name) {
  text = skip_blanks(text);
  size_t length = strlen(name);
  return strncasecmp(text, name, length) == 0 && !*skip_blanks(text + length);
}

uint32_t find_name(const char *text, const char *const *names, size_t count) {
  for (uint32_t i = 0; i < count; i++)
    if (same_name(text, names[i])) return i;
  return NONE;
}

/* "a, b or c" */
static name_list list_names(const char *const *names, size_t count) {
  name_list list = {""};
  for (size_t i = 0; i < count; i++) {
    size_t used = strlen(list.text);
    snprintf(list.text + used, sizeof list.text - used, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
  }
  return list;
}

/* The letters that must be added, dropped, changed or swapped to make one name of the other, ignoring case. */
static uint32_t spelling_distance(const char *text, const char *name) {
  enum { LONGEST = 32 };
  size_t rows = strnlen(text, LONGEST), columns = strnlen(name, LONGEST);
  uint32_t cost[LONGEST + 1][LONGEST + 1];
  if (rows == LONGEST || columns == LONGEST) return LONGEST;
  for (size_t i = 0; i <= rows; i++) {
    for (size_t k = 0; k <= columns; k++) {
      cost[i][k] = (uint32_t)(i + k);
      if (!i || !k) continue;
      bool differs = tolower((unsigned char)text[i - 1]) != tolower((unsigned char)name[k - 1]);
      cost[i][k] = min_u32(cost[i - 1][k - 1] + differs, 1 + min_u32(cost[i - 1][k], cost[i][k - 1]));
      if (i > 1 && k > 1 && text[i - 1] == name[k - 2] && text[i - 2] == name[k - 1])
        cost[i][k] = min_u32(cost[i][k], cost[i - 2][k - 2] + 1);
    }
  }
  return cost[rows][columns];
}

bool is_slip_for(const char *text, const char *name) {
  return tolower((unsigned char)*text) == tolower((unsigned char)*name) && strcmp(text, name) != 0 &&
         spelling_distance(text, name) <= 1;
}

uint32_t nearest_name(const char *text, const char *const *names, size_t count) {
  uint32_t nearest = NONE, least = (uint32_t)(strnlen(text, 9) + 1) / 3 + 1;
  for (uint32_t i = 0; i < count; i++) {
    uint32_t distance = spelling_distance(text, names[i]);
    if (distance < least) nearest = i, least = distance;
  }
  return nearest;
}

name_list advise_names(const char *text, const char *const *names, size_t count) {
  name_list advice;
  uint32_t nearest = nearest_name(text, names, count);
  snprintf(advice.text, sizeof advice.text, "; use %.300s%s%s%s", list_names(names, count).text,
           nearest == NONE ? "" : " (did you mean ", nearest == NONE ? "" : names[nearest],
           nearest == NONE ? "" : "?)");
  return advice;
}

status parse_choice(const char *what, const char *text, const char *const *names, size_t count, uint32_t *index) {
  *index = find_name(text, names, count);
  if (*index == NONE) return FAIL(ERROR_ARGUMENT, "%s is \"%s\"%s", what, text, advise_names(text, names, count).text);
  return OK;
}

status parse_number(const char *what, const char *text, uint64_t least, uint64_t most, uint64_t *number) {
  static const char *const units[] = {"", "b", "b", "k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib"};
  const char *digits = skip_blanks(text);
  char *end;
  errno = 0;
  uint64_t value = strtoull(digits, &end, 10);
  bool overflow = errno == ERANGE;
  uint32_t unit = find_name(end, units, COUNT_OF(units));
  if (*digits < '0' || *digits > '9' || unit == NONE)
    return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use a whole number, such as 4096 or 4K", what, text);
  if (overflow || __builtin_mul_overflow(value, UINT64_C(1) << unit / 3 * 10, number) || *number < least ||
      *number > most)
    return FAIL(ERROR_ARGUMENT, "%s is %s; it must be from %" PRIu64 " to %" PRIu64, what, text, least, most);
  return OK;
}

status parse_seconds(const char *what, const char *text, double *seconds) {
  char *end;
  *seconds = strtod(text, &end);
  if (end == text || *skip_blanks(end) || !(*seconds > 0 && *seconds <= 1e9))
    return FAIL(ERROR_ARGUMENT, "%s is \"%s\"; use a number of seconds above 0, up to 1e9", what, text);
  return OK;
}
