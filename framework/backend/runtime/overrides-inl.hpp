// The kernels that every back end implements; backend.hpp says what they do. A back end includes
// this in the body of its class, so it has no include guard and includes nothing.

void copy(const Tensor& from, const Tensor& to) override;
void flip(const Tensor& from, DimSet dims, const Tensor& to) override;
void copy_all(std::span<const Tensor> from, std::span<const Tensor> to) override;
void map(Map map, DType compute, std::span<const MapInput> inputs, const Tensor& out) override;
void add_n(DType compute, std::span<const Tensor> terms, const Tensor& out) override;

void random(const Distribution& distribution, const RandomState& state, const Tensor& out) override;
void arange(Scalar start, Scalar step, const Tensor& out) override;

void reduce(const Reduce& plan, const Tensor& input, DimSet dims, const Tensor& out) override;
void softmax(const Softmax& plan, const Tensor& input, const Tensor& out) override;
void cumsum(const Tensor& input, bool reversed, const Tensor& out) override;
void scan(const Scan& plan) override;
void sort(const Tensor& input, bool descending, std::int64_t first, const Tensor& values,
          const Tensor& indices) override;
void cross_entropy(const CrossEntropy& plan, const Tensor& logits, const Tensor& gradient,
                   const Tensor& out) override;

void matmul(const Tensor& a, const Tensor& b, const Tensor& bias, const Tensor& out) override;
void quantized_linear(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias,
                      const Tensor& out) override;
void dequantize(const QuantizedMatrix& matrix, const Tensor& out) override;
void factorize(const Factorization& plan) override;
void solve(const LinearSystem& system) override;
void convolve(const Convolution& plan, Convolution::Unknown unknown,
              const ConvolutionTensors& tensors) override;

void pool(const Pooling& plan, const Tensor& input, const Tensor& out,
          const Tensor& positions) override;
void pool_backward(const Pooling& plan, const Tensor& gradient, const Tensor& positions,
                   const Tensor& out) override;
void sample_grid(const GridSampling& plan) override;
void blend(const Blend& plan, const Tensor& input, const Tensor& out) override;

void normalize(const Normalization& plan, const Tensor& out) override;
void normalize_backward(const Normalization& plan,
                        const NormalizationGradients& gradients) override;
void attend(const Attention& plan) override;
void attend_backward(const Attention& plan, const AttentionGradients& gradients) override;
void recur(const RecurrentLayer& layer) override;
void recur_backward(const RecurrentLayer& layer, const RecurrentGradients& gradients) override;
void ctc(const Ctc& plan) override;

std::optional<BadIndex> find_bad_index(const Tensor& indices, const IndexRule& rule) override;
bool all_valid(std::span<const IndexCheck> checks) override;
Groups group(const Tensor& keys, const Shape& extents, std::int64_t skip) override;
void gather_reduce(const GatherReduce& plan, const Tensor& table, const Tensor& out) override;
void gather_reduce_all(std::span<const GatherTask> tasks) override;
DeferredGradient reduce_by_id(const DeferredGradient& gradient) override;
void padded_norm(const Tensor& elements, double order, const Tensor& out) override;
void segment_ids(const Tensor& offsets, const Tensor& out) override;
void add_rows(const Tensor& values, const Tensor& rows, const Tensor& table) override;
void put_rows(const Tensor& values, const Tensor& rows, const Tensor& table) override;
void gather_dot(const Tensor& a, const Tensor& a_rows, const Tensor& b, const Tensor& b_rows,
                const Tensor& out) override;
void count_below(const Tensor& sorted, const Tensor& values, bool or_equal,
                 const Tensor& out) override;

void gather(const Tensor& table, int dim, const Tensor& index, const Tensor& out) override;
void scatter(Scatter kind, const Tensor& values, int dim, const Tensor& index,
             const Tensor& table) override;
Tensor find_true(const Tensor& mask) override;

void update(const UpdateRule& rule, const UpdateTensors& tensors) override;
void update_tables(std::span<const TableUpdate> tables) override;
