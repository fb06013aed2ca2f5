/* Packs in passes. Each takes every tree off the wires in turn, grows it anew at the present prices, and keeps the
 * cheaper of the two. The prices get steeper from pass to pass. */
#include "compiler-tools/synthesise/forest.h"

#include <math.h>
#include <string.h>

#include "compiler-tools/synthesise/prices.h"
#include "support/heap.h"

/* Prices rise while a tree grows. So many of the cheapest offers are looked at again before one is taken. */
enum { MAX_PASSES = 60, MIN_PASSES = 3, OFFERS_RENEWED = 12 };
static const double FIRST_STEEPNESS_SHARE = 0.05;
/* The share of the passes after which they have settled, and only surcharges bring any change. */
static const double SURCHARGES_FROM = 0.2;

/* The depth of a rank that cannot be a parent. */
static const double OUTSIDE = -1;

/* The cheapest known way to add a rank to the tree that is being grown. */
typedef struct {
  double price;
  uint32_t parent;
} offer;

typedef struct {
  forest *forest;
  const hop_table *table;
  price_list prices;
  double depth_price, skip_price;
  uint32_t edges; /* of all trees that are on the wires */

  tree grown;
  double *depths;  /* by rank in the grown tree, or OUTSIDE */
  double *lengths; /* by rank, of the hop from its parent in the tree whose branches are being moved */
  offer *offers;   /* by rank */
  heap open;
} packer;

flow_direction direction_of(collective kind) {
  if (kind == COLLECTIVE_ALLREDUCE) return FLOW_BOTH;
  return collectives[kind].reduces ? FLOW_UP : FLOW_DOWN;
}

static uint32_t hop_between(const packer *self, uint32_t parent, uint32_t child) {
  return self->table->between[(size_t)child * self->table->ranks + parent];
}

static double length_above(const hop_table *table, const tree *in, uint32_t child) {
  return table->hops.at[table->between[(size_t)child * table->ranks + in->parents[child]]].length;
}

static double depth_in(const hop_table *table, const tree *in, uint32_t rank) {
  double depth = 0;
  for (; in->parents[rank] != NO_PARENT; rank = in->parents[rank]) depth += length_above(table, in, rank);
  return depth;
}

static void load_edge(packer *self, const tree *in, uint32_t child, int change) {
  price_list_load(&self->prices, hop_between(self, in->parents[child], child), change);
  self->edges += (uint32_t)change;
}

/* Puts a tree on the wires, or with -1 takes it off. Returns its price, as if it were put on. */
static double load_tree(packer *self, const tree *loaded, int change) {
  double price = 0;
  for (uint32_t rank = 0; rank < self->table->ranks; rank++) {
    if (loaded->parents[rank] == NO_PARENT) continue;
    if (change < 0) load_edge(self, loaded, rank, change);
    price += price_of_hop(&self->prices, hop_between(self, loaded->parents[rank], rank));
    price += self->skip_price * self->table->hops.at[hop_between(self, loaded->parents[rank], rank)].skipped_hosts;
    price += self->depth_price *
             (loaded->leaf == NONE ? depth_in(self->table, loaded, rank) : length_above(self->table, loaded, rank));
    if (change > 0) load_edge(self, loaded, rank, change);
  }
  return price;
}

static void start_growing(packer *self, const tree *replaced) {
  self->grown.root = replaced->root;
  self->grown.leaf = replaced->leaf;
  self->open.count = 0;
  for (uint32_t rank = 0; rank < self->table->ranks; rank++) {
    self->grown.parents[rank] = NO_PARENT;
    self->depths[rank] = OUTSIDE;
    self->offers[rank] = (offer){.price = INFINITY, .parent = NONE};
  }
}

/* ---- Trees, by Prim's method. */

static double price_under(packer *self, uint32_t parent, uint32_t hop_index) {
  const hop *taken = &self->table->hops.at[hop_index];
  return price_of_hop(&self->prices, hop_index) + self->depth_price * (self->depths[parent] + taken->length) +
         self->skip_price * taken->skipped_hosts;
}

/* The cheapest parent among the ranks that have a depth. */
static offer cheapest_parent(packer *self, uint32_t child) {
  offer best = {.price = INFINITY, .parent = NONE};
  for (uint32_t parent = 0; parent < self->table->ranks; parent++) {
    uint32_t hop_index = hop_between(self, parent, child);
    if (hop_index == NONE || self->depths[parent] == OUTSIDE) continue;
    double price = price_under(self, parent, hop_index);
    if (price < best.price) best = (offer){.price = price, .parent = parent};
  }
  return best;
}

static void offer_children(packer *self, uint32_t parent) {
  for (uint32_t i = self->table->first_hops[parent]; i < self->table->first_hops[parent + 1]; i++) {
    uint32_t child = self->table->hops.at[i].child;
    if (self->depths[child] != OUTSIDE) continue;
    double price = price_under(self, parent, i);
    if (price < self->offers[child].price) self->offers[child] = (offer){.price = price, .parent = parent};
  }
}

static uint32_t cheapest_offer(const packer *self) {
  uint32_t best = NONE;
  for (uint32_t rank = 0; rank < self->table->ranks; rank++)
    if (self->depths[rank] == OUTSIDE && (best == NONE || self->offers[rank].price < self->offers[best].price))
      best = rank;
  return best;
}

/* Returns the rank to add next, whose offer is up to date. */
static uint32_t choose_child(packer *self) {
  uint32_t best = NONE;
  for (uint32_t renewed = 0; renewed < OFFERS_RENEWED; renewed++) {
    uint32_t child = cheapest_offer(self);
    offer *made = &self->offers[child];
    if (price_under(self, made->parent, hop_between(self, made->parent, child)) <= made->price) return child;

    *made = cheapest_parent(self, child);
    if (best == NONE || made->price < self->offers[best].price) best = child;
  }
  return best;
}

/* Each edge is loaded at once, or a tree through a switch would become a star. */
static void grow_tree(packer *self) {
  self->depths[self->grown.root] = 0;
  offer_children(self, self->grown.root);

  for (uint32_t added = 1; added < self->table->ranks; added++) {
    const uint32_t child = choose_child(self), parent = self->offers[child].parent;
    self->grown.parents[child] = (uint16_t)parent;
    self->depths[child] = self->depths[parent] + length_above(self->table, &self->grown, child);
    load_edge(self, &self->grown, child, 1);
    offer_children(self, child);
  }
  load_tree(self, &self->grown, -1);
}

/* Gives a depth to the ranks that do not lie below `branch`, and returns how many do, itself included. */
static uint32_t measure_without(packer *self, const tree *in, uint32_t branch) {
  uint32_t below = 0;
  for (uint32_t rank = 0; rank < self->table->ranks; rank++) {
    double depth = 0;
    uint32_t at = rank;
    for (; at != branch && at != in->root; at = in->parents[at]) depth += self->lengths[at];
    self->depths[rank] = at == branch ? OUTSIDE : depth;
    below += at == branch;
  }
  self->prices.looks += self->table->ranks;
  return below;
}

/* Moves each branch of a loaded tree to its cheapest parent. All its ranks pay for the depth. */
static void move_branches(packer *self, tree *in) {
  for (uint32_t rank = 0; rank < self->table->ranks; rank++)
    if (rank != in->root) self->lengths[rank] = length_above(self->table, in, rank);

  const double depth_price = self->depth_price;
  for (uint32_t branch = 0; branch < self->table->ranks; branch++) {
    if (branch == in->root) continue;
    self->depth_price = depth_price * measure_without(self, in, branch);
    load_edge(self, in, branch, -1);
    in->parents[branch] = (uint16_t)cheapest_parent(self, branch).parent;
    self->lengths[branch] = length_above(self->table, in, branch);
    load_edge(self, in, branch, 1);
  }
  self->depth_price = depth_price;
}

static uint32_t deepest_rank(const hop_table *table, const tree *in) {
  uint32_t deepest = in->root;
  for (uint32_t rank = 0; rank < table->ranks; rank++)
    if (depth_in(table, in, rank) > depth_in(table, in, deepest)) deepest = rank;
  return deepest;
}

/* Turns the edges on the way from a rank to the root round. */
static void make_root(tree *in, uint32_t root) {
  uint16_t below = NO_PARENT;
  for (uint32_t rank = root; rank != NO_PARENT;) {
    const uint16_t above = in->parents[rank];
    in->parents[rank] = below;
    below = (uint16_t)rank;
    rank = above;
  }
  in->root = root;
}

/* An allreduce loads each edge alike both ways, so any rank may be a tree's root. It is least deep from the middle of
 * its longest path, which starts at its deepest rank. */
static void root_at_centre(const hop_table *table, tree *in) {
  static const double CLEARLY_LESS = 0.999;
  const uint32_t one_end = deepest_rank(table, in);
  uint32_t best_root = in->root;
  double best_depth = depth_in(table, in, one_end);
  make_root(in, one_end);

  const uint32_t other_end = deepest_rank(table, in);
  const double longest = depth_in(table, in, other_end);
  for (uint32_t rank = other_end; rank != one_end; rank = in->parents[rank]) {
    const double to_one_end = depth_in(table, in, rank), depth = fmax(to_one_end, longest - to_one_end);
    if (depth >= CLEARLY_LESS * best_depth) continue;
    best_root = rank;
    best_depth = depth;
  }
  make_root(in, best_root);
}

/* ---- Paths, by Dijkstra's method. An offer's price is that of the whole way from the root. */

static status grow_path(packer *self) {
  arena *memory = &self->forest->memory;
  const offer *to_leaf = &self->offers[self->grown.leaf];
  self->offers[self->grown.root].price = 0;
  TRY(heap_push(memory, &self->open, 0, self->grown.root));

  while (self->open.count) {
    const heap_entry at = heap_pop(&self->open);
    if (at.key + self->depth_price * self->table->least_length >= to_leaf->price) break;
    if (at.key != self->offers[at.index].price) continue;

    for (uint32_t i = self->table->first_hops[at.index]; i < self->table->first_hops[at.index + 1]; i++) {
      const uint32_t child = self->table->hops.at[i].child;
      const double price = at.key + price_of_hop(&self->prices, i) + self->depth_price * self->table->hops.at[i].length;
      if (price >= self->offers[child].price || price >= to_leaf->price) continue;
      self->offers[child] = (offer){.price = price, .parent = at.index};
      TRY(heap_push(memory, &self->open, price, child));
    }
  }

  for (uint32_t rank = self->grown.leaf; rank != self->grown.root; rank = self->offers[rank].parent)
    self->grown.parents[rank] = (uint16_t)self->offers[rank].parent;
  return OK;
}

/* ---- Passes. */

static status regrow(packer *self, tree *old, bool is_loaded) {
  const double old_price = is_loaded ? load_tree(self, old, -1) : INFINITY;
  start_growing(self, old);
  if (old->leaf == NONE)
    grow_tree(self);
  else
    TRY(grow_path(self));

  if (load_tree(self, &self->grown, 1) <= old_price) {
    memcpy(old->parents, self->grown.parents, self->table->ranks * sizeof *old->parents);
  } else {
    load_tree(self, &self->grown, -1);
    load_tree(self, old, 1);
  }

  if (old->leaf == NONE) move_branches(self, old);
  return OK;
}

static double cheapest_hop_price(packer *self) {
  double price = INFINITY;
  for (uint32_t i = 0; i < self->table->hops.count; i++) price = fmin(price, price_of_hop(&self->prices, i));
  return price;
}

/* `progress` goes from 0 in the first pass to 1 in the last. */
static status run_pass(packer *self, double progress) {
  const forest_spec *spec = &self->forest->spec;
  const bool is_first = progress == 0;
  const double steepness =
      spec->weights.steepness * (FIRST_STEEPNESS_SHARE + (1 - FIRST_STEEPNESS_SHARE) * progress * progress);
  price_list_rescale(&self->prices, steepness, is_first ? spec->us_per_byte : price_list_busiest(&self->prices));

  const double hop_price = is_first ? cheapest_hop_price(self) : price_list_total(&self->prices) / self->edges;
  self->depth_price = spec->weights.depth_price * hop_price;
  self->skip_price = spec->weights.skip_price * hop_price;

  VECTOR_EACH (each, self->forest->trees) TRY(regrow(self, each, !is_first));
  return OK;
}

static double total_depth(const forest *measured) {
  double total = 0;
  VECTOR_EACH (each, measured->trees) {
    if (each->leaf != NONE) total += depth_in(measured->table, each, each->leaf);
    for (uint32_t rank = 0; each->leaf == NONE && rank < measured->table->ranks; rank++)
      total += depth_in(measured->table, each, rank);
  }
  return total;
}

/* The first pass shows how many the effort allows. Of the passes after it, the one with the least load is kept, and of
 * those near the bound the shallowest. */
static status run_passes(packer *self, uint16_t *all_parents, size_t parent_count) {
  forest *result = self->forest;
  uint16_t *best_parents;
  TRY(ARENA_NEW(&result->memory, best_parents, parent_count));
  TRY(run_pass(self, 0));

  const uint64_t passes = min_u64(max_u64(result->spec.effort / (self->prices.looks + 1), MIN_PASSES), MAX_PASSES);
  const double near_bound = result->spec.us_per_byte * NEAR_BOUND;
  double best_depth = INFINITY;
  result->us_per_byte = INFINITY;

  for (uint32_t pass = 1; pass <= passes; pass++) {
    const double progress = (double)pass / (double)passes;
    TRY(run_pass(self, progress));

    const double load = price_list_busiest(&self->prices);
    const double depth = total_depth(result);
    if (load <= near_bound && result->us_per_byte <= near_bound && depth >= best_depth) break;
    if (load > near_bound && progress > SURCHARGES_FROM) price_list_surcharge_busiest(&self->prices);
    if (load > fmax(result->us_per_byte, near_bound)) continue;

    result->us_per_byte = load;
    best_depth = depth;
    memcpy(best_parents, all_parents, parent_count * sizeof *all_parents);
  }

  memcpy(all_parents, best_parents, parent_count * sizeof *all_parents);
  result->effort = self->prices.looks;
  return OK;
}

/* The roots of an allreduce's trees are free, and are spread over the ranks. */
static status list_trees(forest *result) {
  const forest_spec *spec = &result->spec;
  const hop_table *table = result->table;
  const uint32_t roots = has_share_for_each_rank(spec->collective) ? table->period : 1;
  const bool has_paths = spec->collective == COLLECTIVE_ALLTOALL;

  for (uint32_t chunk = 0; chunk < spec->chunks; chunk++) {
    for (uint32_t distance = 1; distance < (has_paths ? table->ranks : 2); distance++) {
      for (uint32_t root = 0; root < roots; root++) {
        tree added = {.root = root, .leaf = has_paths ? (root + distance) % table->ranks : NONE, .chunk = chunk};
        if (has_root(spec->collective)) added.root = spec->root;
        if (spec->collective == COLLECTIVE_ALLREDUCE) added.root = chunk * table->period / spec->chunks;
        TRY(VECTOR_PUSH(&result->memory, result->trees, added));
      }
    }
  }
  return OK;
}

double chunk_share_of(const hop_table *table, forest_spec spec) {
  const uint32_t copies = table->ranks / table->period;
  return 1.0 / spec.chunks / (has_share_for_each_rank(spec.collective) ? table->ranks : copies);
}

status forest_pack(const hop_table *table, forest_spec spec, forest *result) {
  *result = (forest){.spec = spec, .table = table};
  arena *memory = &result->memory;
  TRY(list_trees(result));

  const size_t parent_count = (size_t)result->trees.count * table->ranks;
  uint16_t *all_parents;
  TRY(ARENA_NEW(memory, all_parents, parent_count));
  for (uint32_t i = 0; i < result->trees.count; i++)
    result->trees.at[i].parents = all_parents + (size_t)i * table->ranks;

  packer self = {.forest = result, .table = table};
  TRY(price_list_open(memory, table, chunk_share_of(table, spec), &self.prices));
  TRY(ARENA_NEW(memory, self.grown.parents, table->ranks));
  TRY(ARENA_NEW(memory, self.depths, table->ranks));
  TRY(ARENA_NEW(memory, self.lengths, table->ranks));
  TRY(ARENA_NEW(memory, self.offers, table->ranks));
  TRY(run_passes(&self, all_parents, parent_count));

  if (spec.collective == COLLECTIVE_ALLREDUCE)
    VECTOR_EACH (each, result->trees) root_at_centre(table, each);
  return OK;
}
