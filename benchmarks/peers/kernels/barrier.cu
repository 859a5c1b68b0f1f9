// The down-and-out call. Each kernel adds undiscounted sums over paths to `totals`.

constexpr int GROUPS = (STEPS + 3) / 4;
constexpr float DT = MATURITY / STEPS, LOG_DRIFT = RATE - 0.5f * VOL * VOL;

struct Path {
  float log_return = 0.f, lowest = 1e30f, lowest_time = 0.f, time = 0.f;

  __device__ void step(float normal) {
    log_return += LOG_DRIFT * DT + VOL * ROOT_DT * normal;
    time += DT;
    if (log_return < lowest) lowest_time = time;
    lowest = fminf(lowest, log_return);
  }

  template <int COUNT>
  __device__ void steps(const Normals& normals) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) step(normals.z[i]);
  }
};

struct Greeks {
  float price = 0.f, delta = 0.f, vega = 0.f, rho = 0.f;

  __device__ void settle(const Path& path) {
    const float final_spot = SPOT * expf(path.log_return), payoff = fmaxf(final_spot - STRIKE, 0.f);
    const Indicator alive = smooth_step(path.lowest - LOG_BARRIER);
    const float by_final = payoff > 0.f ? alive.value * final_spot : 0.f, by_lowest = alive.slope * payoff;
    const float timed = by_final * MATURITY + by_lowest * path.lowest_time;
    price += alive.value * payoff;
    delta += (by_final + by_lowest) / SPOT;
    vega += (by_final * path.log_return + by_lowest * path.lowest - LOG_DRIFT * timed) / VOL - VOL * timed;
    rho += timed - MATURITY * alive.value * payoff;
  }

  __device__ void publish(double* totals) const {
    add_to(totals, price);
    add_to(totals + 1, delta);
    add_to(totals + 2, vega);
    add_to(totals + 3, rho);
  }
};

// `normals[step, path]` was filled by cuRAND beforehand.
extern "C" __global__ void textbook(double* totals, const float* __restrict__ normals) {
  float sum = 0.f;
  for (int index = first_path(); index < PATHS; index += path_stride()) {
    Path path;
    for (int step = 0; step < STEPS; ++step) path.step(normals[(size_t)step * PATHS + index]);
    if (path.lowest > LOG_BARRIER) sum += fmaxf(SPOT * expf(path.log_return) - STRIKE, 0.f);
  }
  add_to(totals, sum);
}

extern "C" __global__ void by_hand(double* totals) {
  Greeks greeks;
  for (int index = first_path(); index < PATHS; index += path_stride()) {
    Path path;
    for (int group = 0; group < STEPS / 4; ++group) path.steps<4>(four_normals(index, group));
    if constexpr (STEPS % 4 > 0) path.steps<STEPS % 4>(four_normals(index, STEPS / 4));
    greeks.settle(path);
  }
  greeks.publish(totals);
}

// A thread whose path is knocked out starts its next one, without waiting for the rest of its warp.
extern "C" __global__ void with_refill(double* totals) {
  constexpr int GROUPS_BETWEEN_CHECKS = 4;
  Greeks greeks;
  Path path;
  for (int index = first_path(), group = 0; index < PATHS;) {
#pragma unroll
    for (int turn = 0; turn < GROUPS_BETWEEN_CHECKS; ++turn, ++group) {
      const Normals normals = four_normals(index, group);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (4 * group + i < STEPS) path.step(normals.z[i]);
    }
    if (group >= GROUPS || path.lowest < LOG_BARRIER - WIDTH) {
      greeks.settle(path);
      path = Path();
      group = 0;
      index += path_stride();
    }
  }
  greeks.publish(totals);
}
