/* A sum is made a tile at a time, so that it stays in the first-level cache while it grows. Data goes to its
 * destinations a piece at a time, and stays in the second-level cache from one to the next. Into memory that a distant
 * core has read, memcpy is also much faster with a piece than with a tile or with megabytes. */
#include "kernels/cpu/move.h"

#include <string.h>

enum { TILE_BYTES = 4096, TILE_ALIGNMENT = 64, PIECE_BYTES = 256 << 10 };

/* The range of a move that is being worked on: a tile, or a piece. */
typedef struct {
  const arithmetic *math;
  const move *work;
  const wait_callback *spin_wait;
  uint64_t offset, size; /* in bytes of data */
} move_tile;

static size_t element_count(const move_tile *tile) { return tile->size / type_bytes(tile->work->type); }

/* How many bytes of the tile lie in an end's own buffer. */
static uint64_t bytes_present(const move_tile *tile, const move_operand *end) {
  return min_u64(tile->size, minus_or_zero(end->valid, tile->offset));
}

/* Whether an end holds all of the tile as plain data, so that it can be used in place. */
static bool is_whole(const move_tile *tile, const move_operand *end) {
  return !end->packets && bytes_present(tile, end) == tile->size;
}

static char *packets_of(const move_tile *tile, const move_operand *end) {
  return end->at + PACKET_EXPANSION * tile->offset;
}

/* Copies the tile of a plain source that ends within it, and completes it from the shadow or with zeros. */
static void read_short_source(const move_tile *tile, const move_operand *source, char *buffer) {
  uint64_t present = bytes_present(tile, source);
  if (present) memcpy(buffer, source->at + tile->offset, present);

  if (source->shadow)
    memcpy(buffer + present, source->shadow + tile->offset + present, tile->size - present);
  else
    memset(buffer + present, 0, tile->size - present);
}

/* The first half of the epilogue: multiplies raw input by its owner's scalar. Returns where the result is, which is
 * `buffer` if the source is scaled, and else `data`. */
static const char *scale_input(const move_tile *tile, const move_operand *source, const char *data, char *buffer) {
  if (!source->scaled) return data;
  tile->math->scale[tile->work->type](buffer, data, source->scalar, element_count(tile));
  return buffer;
}

/* The second half of the epilogue: divides a complete integer sum in place. */
static void divide_sum(const move_tile *tile, char *sum) {
  const move *work = tile->work;
  if (work->epilogue.divisor) tile->math->divide[work->type](sum, work->epilogue.divisor, element_count(tile));
}

/* Returns a source's tile, either where it lies or in `buffer`. Returns NULL if it gave up a wait. */
static const char *read_source(const move_tile *tile, const move_operand *source, char *buffer) {
  const char *data = buffer;
  if (is_whole(tile, source))
    data = source->at + tile->offset;
  else if (!source->packets)
    read_short_source(tile, source, buffer);
  else if (!cpu_unpack(buffer, tile->size, packets_of(tile, source), tile->size, tile->work->flag, source->peer,
                       tile->spin_wait))
    return NULL;

  return scale_input(tile, source, data, buffer);
}

/* Reduces the tiles of all sources into `out`, with `buffer` for the running sum. Returns where the result is: in
 * `out`, or for a single source wherever read_source left it. Returns NULL if it gave up a wait. */
static const char *reduce_sources(const move_tile *tile, char *buffer, char *out) {
  _Alignas(TILE_ALIGNMENT) char operand_buffer[TILE_BYTES];
  const move *work = tile->work;

  const char *sum = read_source(tile, &work->ends[0], buffer);
  if (!sum) return NULL;

  for (uint32_t i = 1; i < work->sources; i++) {
    const char *operand = read_source(tile, &work->ends[i], operand_buffer);
    if (!operand) return NULL;

    /* `out` may also be a source, so only the last combination writes to it. */
    bool is_last = i + 1 == work->sources;
    char *next_sum = is_last ? out : buffer;
    tile->math->combine[work->type](work->reduction, next_sum, sum, operand, element_count(tile));
    if (is_last) divide_sum(tile, next_sum);
    sum = next_sum;
  }
  return sum;
}

/* The same for a sum that rounds once. It is out of line, since no other move needs its large frame. */
static __attribute__((noinline)) const char *sum_in_floats(const move_tile *tile, char *buffer, char *out) {
  _Alignas(TILE_ALIGNMENT) float sums[TILE_BYTES];
  const move *work = tile->work;

  /* Of the two zeros, only the negative one changes nothing that is added to it. */
  const size_t count = element_count(tile);
  for (size_t i = 0; i < count; i++) sums[i] = -0.0F;

  for (uint32_t i = 0; i < work->sources; i++) {
    const char *terms = read_source(tile, &work->ends[i], buffer);
    if (!terms) return NULL;
    tile->math->add_to_floats[work->type](sums, terms, count);
  }
  tile->math->round_floats[work->type](out, sums, factor_of_float_sum(work->epilogue), count);
  return out;
}

/* Writes the tile to a plain destination, unless it is there already, and to its shadow. */
static void write_plain(const move_tile *tile, const move_operand *destination, const char *data) {
  uint64_t present = bytes_present(tile, destination);
  if (present && destination->at + tile->offset != data) memcpy(destination->at + tile->offset, data, present);
  if (destination->shadow) memcpy(destination->shadow + tile->offset + present, data + present, tile->size - present);
}

static const move_operand *last_destination(const move *work) {
  return &work->ends[work->sources + work->destinations - 1];
}

static bool has_packet_destination(const move *work) {
  for (uint32_t i = 0; i < work->destinations; i++)
    if (work->ends[work->sources + i].packets) return true;
  return false;
}

/* Makes the tile's result in `out`, which may be `buffer`. */
static bool make_tile(const move_tile *tile, char *buffer, char *out) {
  const char *result =
      tile->work->epilogue.rounds_once ? sum_in_floats(tile, buffer, out) : reduce_sources(tile, buffer, out);
  if (result && result != out) memcpy(out, result, tile->size);
  return result != NULL;
}

/* Makes the result straight in the last destination, which as a rule is the rank's own, and copies it from there. */
static bool move_piece_in_place(const move_tile *piece, char *buffer) {
  const move *work = piece->work;
  const move_operand *last = last_destination(work);
  const uint64_t end = piece->offset + piece->size;

  for (move_tile tile = *piece; tile.offset < end; tile.offset += TILE_BYTES) {
    tile.size = min_u64(TILE_BYTES, end - tile.offset);
    if (!make_tile(&tile, buffer, last->at + tile.offset)) return false;
  }
  for (const move_operand *other = work->ends + work->sources; other < last; other++)
    write_plain(piece, other, last->at + piece->offset);
  return true;
}

/* Once a packet is out, its reader may overwrite this move's plain operands. So this holds the result apart from all
 * operands, and writes the packets last. */
static bool move_tile_through_buffer(const move_tile *tile, char *buffer) {
  const move *work = tile->work;
  const move_operand *destinations = work->ends + work->sources;
  if (!make_tile(tile, buffer, buffer)) return false;

  for (uint32_t i = 0; i < work->destinations; i++)
    if (!destinations[i].packets) write_plain(tile, &destinations[i], buffer);
  for (uint32_t i = 0; i < work->destinations; i++)
    if (destinations[i].packets)
      cpu_pack(packets_of(tile, &destinations[i]), tile->size, buffer, tile->size, work->flag);
  return true;
}

/* The first so many bytes of the result can be made in the last destination. */
static uint64_t bytes_in_place(const move *work) {
  if (!work->destinations || has_packet_destination(work)) return 0;
  const uint64_t valid = last_destination(work)->valid;
  return valid >= work->bytes ? work->bytes : valid / TILE_BYTES * TILE_BYTES;
}

/* Its steps become one function, since their frames would take longer than a short move does. */
static __attribute__((flatten)) bool move_by_tiles(const arithmetic *math, const move *work,
                                                   const wait_callback *spin_wait) {
  _Alignas(TILE_ALIGNMENT) char buffer[TILE_BYTES];
  move_tile range = {.math = math, .work = work, .spin_wait = spin_wait};

  for (const uint64_t in_place = bytes_in_place(work); range.offset < in_place; range.offset += range.size) {
    range.size = min_u64(PIECE_BYTES, in_place - range.offset);
    if (!move_piece_in_place(&range, buffer)) return false;
  }
  for (; range.offset < work->bytes; range.offset += range.size) {
    range.size = min_u64(TILE_BYTES, work->bytes - range.offset);
    if (!move_tile_through_buffer(&range, buffer)) return false;
  }
  return true;
}

/* ---- Copies. A copy has no sum to keep in the first-level cache, so it needs no tiles. */

/* A move from one source that changes no value, and has no shadow to read or fill. */
static bool is_copy(const move *work) {
  if (work->sources != 1 || work->ends[0].scaled || work->epilogue.rounds_once) return false;
  for (uint32_t i = 0; i <= work->destinations; i++)
    if (work->ends[i].shadow) return false;
  return true;
}

static uint64_t valid_bytes(const move *work, const move_operand *end) { return min_u64(end->valid, work->bytes); }

static bool copy_from_packets(const arithmetic *math, const move *work, const wait_callback *spin_wait) {
  (void)math;
  const move_operand *source = &work->ends[0], *destination = &work->ends[1];
  return cpu_unpack(destination->at, valid_bytes(work, destination), source->at, work->bytes, work->flag, source->peer,
                    spin_wait);
}

/* It has read each word before the packet is out that lets a peer overwrite it. */
static bool copy_to_packets(const arithmetic *math, const move *work, const wait_callback *spin_wait) {
  (void)math;
  (void)spin_wait;
  cpu_pack(work->ends[1].at, work->bytes, work->ends[0].at, valid_bytes(work, &work->ends[0]), work->flag);
  return true;
}

static bool copy_plain(const arithmetic *math, const move *work, const wait_callback *spin_wait) {
  (void)math;
  (void)spin_wait;
  const move_operand *source = &work->ends[0], *destination = &work->ends[1];
  const uint64_t written = valid_bytes(work, destination), copied = min_u64(source->valid, written);

  if (written > copied) memset(destination->at + copied, 0, written - copied);
  if (copied && destination->at != source->at) memcpy(destination->at, source->at, copied);
  return true;
}

static move_operand operand_from(move_operand end, uint64_t offset) {
  return (move_operand){.at = end.at + offset, .valid = minus_or_zero(end.valid, offset)};
}

static bool copy_by_pieces(const arithmetic *math, const move *work, const wait_callback *spin_wait) {
  for (uint64_t offset = 0; offset < work->bytes; offset += PIECE_BYTES) {
    for (uint32_t i = 1; i <= work->destinations; i++) {
      const move_operand ends[] = {operand_from(work->ends[0], offset), operand_from(work->ends[i], offset)};
      const move piece = {.ends = ends, .bytes = min_u64(PIECE_BYTES, work->bytes - offset)};
      copy_plain(math, &piece, spin_wait);
    }
  }
  return true;
}

move_function cpu_move_function(const move *work) {
  if (!is_copy(work)) return move_by_tiles;

  const bool from_packets = work->ends[0].packets, to_packets = has_packet_destination(work);
  if (!from_packets && !to_packets)
    return work->destinations == 1 && work->bytes <= PIECE_BYTES ? copy_plain : copy_by_pieces;

  if (work->destinations != 1 || (from_packets && to_packets)) return move_by_tiles;
  return from_packets ? copy_from_packets : copy_to_packets;
}
