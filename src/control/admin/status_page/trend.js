// Turns the gateway's ever-growing counts into recent rates and percentiles.

import { POINTS } from "./draw.js";

// Each point looks back over this many readings, which keeps slow functions' lines calm.
const SMOOTHING = 3;

export class Trend {
  #readings = [];
  #points = [];

  // `at` is the gateway's uptime, so that a slow network does not bend the rates.
  add(traffic, at, bounds) {
    const previous = this.#readings.at(-1);
    // Counts begin anew with the gateway, or with a function that was removed.
    if (!previous || at < previous.at || traffic.requests < previous.requests) {
      [this.#readings, this.#points] = [[{ ...traffic, at }], []];
      return this;
    }
    // A refresh for a click comes too soon to measure by.
    if (at - previous.at < 500) return this;
    const [last] = this.#readings;
    const seconds = (at - last.at) / 1000;
    this.#readings = [...this.#readings, { ...traffic, at }].slice(-SMOOTHING);
    const counts = traffic.latencyCounts.map((count, index) => count - last.latencyCounts[index]);
    this.#points.push({
      rate: (traffic.requests - last.requests) / seconds,
      errors: (traffic.errors - last.errors) / seconds,
      queued: traffic.queued,
      inFlight: traffic.inFlight,
      p50: quantile(counts, bounds, 0.5),
      p99: quantile(counts, bounds, 0.99),
    });
    this.#points = this.#points.slice(-POINTS);
    return this;
  }

  series(name) {
    return this.#points.map((point) => point[name]);
  }

  // The newest value that is known.
  now(name) {
    return this.series(name).findLast((value) => value !== null);
  }
}

// As Prometheus estimates it: evenly spread within a bucket.
function quantile(counts, bounds, share) {
  let rank = share * counts.reduce((sum, count) => sum + count, 0);
  for (const [index, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      const low = bounds[index - 1] ?? 0;
      return low + (((bounds[index] ?? low) - low) * rank) / count;
    }
    rank -= count;
  }
  return null;
}
