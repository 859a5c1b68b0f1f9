// The up-and-out call under local vol, with its adjoint by hand. Log-spots are relative to today's spot.

constexpr int ENTRIES = STEPS * NODES;
constexpr float DT = MATURITY / STEPS;
static_assert(STEPS % 4 == 0, "normals come four at a time");

struct Bucket {
  // A bucket holds at most one node, `next_node`, which ends `first_cell`.
  float next_node;
  int first_cell;
};

struct Cell {
  float node, inverse_width;
};

struct Place {
  int cell;
  float weight, weight_slope;
};

__device__ Place locate(float log_spot, const Bucket* buckets, const Cell* cells) {
  const float inside = fminf(fmaxf(log_spot, LOWEST_NODE), HIGHEST_NODE);
  const Bucket bucket = buckets[(int)((inside - LOWEST_NODE) * BUCKETS_PER_UNIT)];
  const int index = min(bucket.first_cell + (inside >= bucket.next_node), NODES - 2);
  const Cell cell = cells[index];
  return {index, (inside - cell.node) * cell.inverse_width, inside == log_spot ? cell.inverse_width : 0.f};
}

// `totals` takes undiscounted sums of the price and its risks to log-spot and rate, then to `step_vols[step, node]`.
extern "C" __global__ void __launch_bounds__(THREADS)
    by_hand(double* totals, const float* step_vols, const float* nodes, const int* first_cells) {
  __shared__ Bucket buckets[BUCKETS];
  __shared__ Cell cells[NODES - 1];
  // Adjoints are fixed-point, since shared memory adds integers atomically much faster than floats.
  extern __shared__ int adjoints[];
  float* vols = (float*)(adjoints + ENTRIES);
  for (int i = threadIdx.x; i < BUCKETS; i += blockDim.x) buckets[i] = {nodes[first_cells[i] + 1], first_cells[i]};
  for (int i = threadIdx.x; i < NODES - 1; i += blockDim.x) cells[i] = {nodes[i], 1.f / (nodes[i + 1] - nodes[i])};
  for (int i = threadIdx.x; i < ENTRIES; i += blockDim.x) adjoints[i] = 0, vols[i] = step_vols[i];
  __syncthreads();

  constexpr float FIXED_POINT_UNIT = 1024.f;
  float price = 0.f, by_log_spot = 0.f, by_rate = 0.f;
  for (int path = first_path(); path < PATHS; path += path_stride()) {
    float log_spots[STEPS], shocks[STEPS], log_spot = 0.f, highest = -1e30f;
    int highest_step = 0;
    for (int group = 0; group < STEPS / 4; ++group) {
      const Normals normals = four_normals(path, group);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int step = 4 * group + i;
        const Place place = locate(log_spot, buckets, cells);
        const float* pair = vols + step * NODES + place.cell;
        const float vol = pair[0] + place.weight * (pair[1] - pair[0]), shock = ROOT_DT * normals.z[i];
        log_spots[step] = log_spot;
        shocks[step] = shock;
        log_spot += RATE * DT + vol * (shock - 0.5f * DT * vol);
        if (log_spot > highest) highest = log_spot, highest_step = step;
      }
    }
    const float final_spot = SPOT * expf(log_spot), payoff = final_spot - STRIKE;
    if (payoff <= 0.f || highest >= LOG_BARRIER + WIDTH) continue;

    const Indicator alive = smooth_step(LOG_BARRIER - highest);
    float adjoint = alive.value * final_spot;
    for (int step = STEPS - 1; step >= 0; --step) {
      if (step == highest_step) adjoint -= alive.slope * payoff;
      const Place place = locate(log_spots[step], buckets, cells);
      const int entry = step * NODES + place.cell;
      const float rise = vols[entry + 1] - vols[entry], vol = vols[entry] + place.weight * rise;
      const float by_vol = adjoint * (shocks[step] - DT * vol);
      atomicAdd(adjoints + entry, __float2int_rn(FIXED_POINT_UNIT * by_vol * (1.f - place.weight)));
      atomicAdd(adjoints + entry + 1, __float2int_rn(FIXED_POINT_UNIT * by_vol * place.weight));
      by_rate += adjoint * DT;
      adjoint += by_vol * rise * place.weight_slope;
    }
    price += alive.value * payoff;
    by_log_spot += adjoint;
    by_rate -= MATURITY * alive.value * payoff;
  }

  add_to(totals, price);
  add_to(totals + 1, by_log_spot);
  add_to(totals + 2, by_rate);
  __syncthreads();
  for (int i = threadIdx.x; i < ENTRIES; i += blockDim.x)
    if (adjoints[i]) atomicAdd(totals + 3 + i, adjoints[i] / (double)FIXED_POINT_UNIT);
}
