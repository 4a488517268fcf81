// out(t, c) is the median of x(t - radius ... t + radius, c), with x's first and last rows repeated.
// Indices count from the start of the tile `out`, and of the region `x`.
template <class Out, class In>
__device__ void run(Out out, In x, int radius) {
  const int above = static_cast<int>(out.start(0) - x.start(0));
  for (int i = threadIdx.x; i < out.size(); i += blockDim.x) {
    const int row = i / out.size(1);
    const int column = i % out.size(1);
    // The region ends before the window does only where the tensor ends.
    const auto near = [&](int offset) {
      const int at = above + row + offset;
      return x(at < 0 ? 0 : at < x.size(0) ? at : x.size(0) - 1, column);
    };
    // The median is the largest value that has at most `radius` below it. As in PyTorch, a NaN wins.
    auto median = near(0);
    bool found = false;
    for (int a = -radius; a <= radius; ++a) {
      const auto value = near(a);
      int below = 0;
      for (int b = -radius; b <= radius; ++b) below += near(b) < value;
      if (below <= radius && (!found || value > median || value != value)) {
        median = value;
        found = true;
      }
    }
    out(row, column) = median;
  }
}
