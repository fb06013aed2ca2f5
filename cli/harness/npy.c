#include "cli/harness/npy.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, MAX_HEADER_BYTES = 1 << 16, HEADER_ALIGNMENT = 64 };

#define MALFORMED(path, format, ...) FAIL(ERROR_FILE, "%s " format, path, ##__VA_ARGS__)

static const char *skip_blanks(const char *at) { return at + strspn(at, " \t\r\n"); }

/* The header is a Python dictionary. Returns what follows a key's colon, or "". */
static const char *value_of(const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (!at || !at[strlen(key)]) return "";
  at = skip_blanks(at + strlen(key) + 1);
  return *at == ':' ? skip_blanks(at + 1) : "";
}

static status read_shape(const char *path, const char *at, npy_array *array) {
  size_t lengths[2], count = 0;
  if (*at++ != '(') return MALFORMED(path, "has no shape in its header");
  for (; *(at = skip_blanks(at)) != ')'; count++) {
    char *end;
    errno = 0;
    size_t length = strtoull(at, &end, 10);
    if (*at < '0' || *at > '9' || errno) return MALFORMED(path, "has a malformed shape");
    if (count < 2) lengths[count] = length;
    at = end + strspn(end, "L ,");
  }
  if (count != 2) return MALFORMED(path, "has %zu dimensions; it needs two, with a row for each rank", count);
  array->rows = lengths[0];
  array->columns = lengths[1];
  return OK;
}

static status read_type(const char *path, const char *at, npy_array *array, bool *big_endian) {
  if (*at != '\'' && *at != '"') return MALFORMED(path, "does not hold plain numbers");
  char quote = *at++;
  *big_endian = *at == '>';
  if (*at && strchr("<>|=", *at)) at++;
  if (!*at || !strchr("iufV", *at) || !at[1] || !strchr("1248", at[1]) || at[2] != quote)
    return MALFORMED(path, "has elements that are not integers or real numbers of 1, 2, 4 or 8 bytes");
  array->kind = at[0];
  array->size = (uint32_t)(at[1] - '0');
  return OK;
}

static void normalise(npy_array *array, const char *stored, bool by_column, bool big_endian) {
  size_t size = array->size, count = array->rows * array->columns;
  if (!by_column && !big_endian) {
    memcpy(array->data, stored, count * size);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    const char *from = stored + size * (by_column ? i % array->columns * array->rows + i / array->columns : i);
    for (size_t b = 0; b < size; b++) array->data[i * size + b] = from[big_endian ? size - 1 - b : b];
  }
}

status npy_parse(arena *memory, const char *path, bytes file, npy_array *array) {
  const unsigned char *raw = (const unsigned char *)file.at;
  if (file.size < MAGIC_BYTES + 6 || memcmp(raw, MAGIC, MAGIC_BYTES) != 0) return MALFORMED(path, "is not a .npy file");
  if (raw[MAGIC_BYTES] < 1 || raw[MAGIC_BYTES] > 3)
    return MALFORMED(path, "is of .npy version %d, not 1 to 3", raw[MAGIC_BYTES]);
  size_t start = MAGIC_BYTES + (raw[MAGIC_BYTES] == 1 ? 4 : 6), length = 0, size;
  for (size_t i = start; i-- > MAGIC_BYTES + 2;) length = length << 8 | raw[i];
  if (length > MAX_HEADER_BYTES || length > file.size - start)
    return MALFORMED(path, "has a header that is cut off or too long");
  const char *header = arena_print(memory, "%.*s", (int)length, file.at + start);
  if (!header) return ERROR_MEMORY;
  bool big_endian;
  TRY(read_type(path, value_of(header, "descr"), array, &big_endian));
  TRY(read_shape(path, value_of(header, "shape"), array));
  char order = *value_of(header, "fortran_order");
  if (order != 'T' && order != 'F') return MALFORMED(path, "has no fortran_order in its header");
  if (__builtin_mul_overflow(array->rows, array->columns, &size) || __builtin_mul_overflow(size, array->size, &size) ||
      size != file.size - start - length)
    return MALFORMED(path, "holds %zu bytes of data, which is not %zu by %zu elements", file.size - start - length,
                     array->rows, array->columns);
  TRY(ARENA_NEW(memory, array->data, size));
  normalise(array, file.at + start + length, order == 'T', big_endian);
  return OK;
}

status npy_read(arena *memory, const char *path, npy_array *array) {
  bytes file;
  TRY(file_read(memory, path, SIZE_MAX / 4, &file));
  return npy_parse(memory, path, file, array);
}

status npy_write(const char *path, const npy_array *array) {
  enum { PREFIX = MAGIC_BYTES + 4 };
  char header[3 * HEADER_ALIGNMENT];
  size_t length = PREFIX + (size_t)snprintf(header + PREFIX, sizeof header - PREFIX,
                                            "{'descr': '%c%c%u', 'fortran_order': False, 'shape': (%zu, %zu), }",
                                            array->size == 1 || array->kind == 'V' ? '|' : '<', array->kind,
                                            array->size, array->rows, array->columns);
  size_t padded = round_up(length + 1, HEADER_ALIGNMENT);
  memset(header + length, ' ', padded - length);
  header[padded - 1] = '\n';
  memcpy(header, MAGIC, MAGIC_BYTES);
  memcpy(header + MAGIC_BYTES, (const char[]){1, 0, (char)(padded - PREFIX), 0}, 4);
  return file_write(path, (bytes[]){{header, padded}, {array->data, array->rows * array->columns * array->size}}, 2);
}

status npy_element_type(const char *path, const npy_array *array, uint32_t *type) {
  if (*type != NONE && *type >= WEFT_BF16 && types[*type].size == array->size &&
      (array->kind != 'f' || array->size == 1))
    return OK;
  for (uint32_t own = 0; own < WEFT_BF16; own++) {
    if (type_names[own][0] != array->kind || types[own].size != array->size) continue;
    if (*type != NONE && *type != own)
      return FAIL(ERROR_ARGUMENT, "%s holds %s, but --dtype is %s", path, type_names[own], type_names[*type]);
    *type = own;
    return OK;
  }
  return FAIL(ERROR_ARGUMENT,
              "%s holds NumPy's type %c%u, which weft lacks; for the bits of bf16, e4m3 or e5m2, say so with --dtype",
              path, array->kind, array->size);
}
