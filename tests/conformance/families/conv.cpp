#include "tests/conformance/operations.hpp"

namespace conformance {
namespace {

using namespace ember;

ConvPadding padding_of(Arguments& a) {
  if (!a.is_text("padding")) return a.get<Spatial>("padding", 0);
  return a.choice<Padding>("padding", {{"valid", Padding::valid}, {"same", Padding::same}});
}

template <auto Convolve>
Variable plain(Arguments& a) {
  return Convolve(a["input"], a["weight"], a.optional("bias"),
                  {.stride = a.get<Spatial>("stride", 1),
                   .padding = padding_of(a),
                   .dilation = a.get<Spatial>("dilation", 1),
                   .groups = a.get<std::int64_t>("groups", 1)});
}

template <auto Convolve>
Variable transposed(Arguments& a) {
  return Convolve(a["input"], a["weight"], a.optional("bias"),
                  {.stride = a.get<Spatial>("stride", 1),
                   .padding = a.get<Spatial>("padding", 0),
                   .output_padding = a.get<Spatial>("output_padding", 0),
                   .groups = a.get<std::int64_t>("groups", 1),
                   .dilation = a.get<Spatial>("dilation", 1)});
}

const Family convolutions(Family::without_out,
                          {{"conv1d", plain<conv1d>},
                           {"conv2d", plain<conv2d>},
                           {"conv3d", plain<conv3d>},
                           {"conv_transpose1d", transposed<conv_transpose1d>},
                           {"conv_transpose2d", transposed<conv_transpose2d>},
                           {"conv_transpose3d", transposed<conv_transpose3d>}});

}  // namespace
}  // namespace conformance
