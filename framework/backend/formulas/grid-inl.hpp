// Where a point of a grid lies in an image, and what it reads there. Like float-inl.hpp, a back end
// includes this inside a namespace where its numbers have arithmetic, after plans/sampling.hpp.

/// One coordinate of a point.
template <class V>
struct GridCoordinate {
  V pixel;  ///< the one before the point, or the nearest; it may be outside, but is never NaN
  V share;  ///< of the pixel after that
  V slope;  ///< of `share` against the grid's number
};

template <class V>
EMBER_FORMULA GridCoordinate<V> grid_coordinate(V given, std::int64_t extent, GridRules rules) {
  const V low = V(rules.align_corners ? 0.0 : -0.5);
  const std::int64_t span = rules.align_corners ? extent - 1 : extent;
  V slope = V(span) * V(0.5);
  V x = (given + V(1)) * slope + low;
  if (rules.padding == GridRules::Padding::reflection && span > 0) {
    const V period = V(2 * span);
    const V distance = abs(x - low);
    const V rest = distance - trunc(distance / period) * period;
    slope = select((x < low) != (rest > V(span)), -slope, slope);
    x = minimum(rest, period - rest) + low;
  }
  if (rules.padding == GridRules::Padding::zeros) {
    x = minimum(maximum(x, V(-2)), V(extent));  // as far out as it makes a difference
  } else {
    slope = select(x > V(0) && x < V(extent - 1), slope, V(0));
    x = minimum(select(x > V(0), x, V(0)), V(extent - 1));
  }
  const V pixel = select(isnan(x), V(-2), rules.is_nearest ? round(x) : floor(x));
  return {pixel, x - pixel, slope};
}

/// The corners around a point count from 0 to 3, in row-major order.
template <class V>
struct GridPoint {
  GridCoordinate<V> x;
  GridCoordinate<V> y;

  [[nodiscard]] EMBER_FORMULA V column(int corner) const { return x.pixel + V(corner % 2); }
  [[nodiscard]] EMBER_FORMULA V row(int corner) const { return y.pixel + V(corner < 2 ? 0 : 1); }
  [[nodiscard]] EMBER_FORMULA auto is_inside(int corner, std::int64_t height,
                                             std::int64_t width) const {
    return row(corner) >= V(0) && row(corner) < V(height) && column(corner) >= V(0) &&
           column(corner) < V(width);
  }

  /// In bilinear sampling, as are the rest.
  [[nodiscard]] EMBER_FORMULA V weight(int corner) const {
    return (corner / 2 == 1 ? y.share : V(1) - y.share) *
           (corner % 2 == 1 ? x.share : V(1) - x.share);
  }

  /// `pixels` holds a channel's values at the corners.
  [[nodiscard]] EMBER_FORMULA V value(const V* pixels) const {
    return pixels[0] * weight(0) + pixels[1] * weight(1) + pixels[2] * weight(2) +
           pixels[3] * weight(3);
  }

  // The derivatives of `value` by the two shares.

  [[nodiscard]] EMBER_FORMULA V rise_in_x(const V* pixels) const {
    return (pixels[1] - pixels[0]) * (V(1) - y.share) + (pixels[3] - pixels[2]) * y.share;
  }
  [[nodiscard]] EMBER_FORMULA V rise_in_y(const V* pixels) const {
    return (pixels[2] - pixels[0]) * (V(1) - x.share) + (pixels[3] - pixels[1]) * x.share;
  }
};
