// Sorts one tile's pairs. They fit the cache and tiles are independent, which beats a global sort.
#pragma once

#include "cpu/stages.h"

// A stable sort by depth. The result lies in `pairs` or in `spare`, which has the same size.
const Pair* sort_by_depth(Pair* pairs, Pair* spare, u32 count);
