#include "vision.hpp"

#include <string>
#include <utility>

namespace example {

using namespace ember;

namespace {

/// It keeps the size of its input, divided by the stride. The batch norm after it has the bias.
nn::Conv2d conv(std::int64_t in, std::int64_t out, std::int64_t kernel, std::int64_t stride = 1,
                std::int64_t groups = 1) {
  return {
      in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}};
}

/// Appends a convolution and its batch norm.
void add_conv(nn::Sequential& layers, const std::string& name, const std::string& norm_name,
              nn::Conv2d layer) {
  const std::int64_t channels = layer.weight.size(0);
  layers.push_back(name, std::move(layer));
  layers.push_back(norm_name, nn::BatchNorm2d(channels));
}

void add_head(nn::Sequential& layers, const std::string& name, std::int64_t channels,
              std::int64_t classes) {
  layers.push_back(nn::AdaptiveAvgPool2d(1));
  layers.push_back(nn::Flatten());
  layers.push_back(name, nn::Linear(channels, classes));
}

/// Two convolutions, and a way around them. One that adds channels halves the picture.
struct BasicBlock : nn::Module {
  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn1;
  nn::Conv2d& conv2;
  nn::BatchNorm2d& bn2;
  nn::Sequential& shortcut = child("downsample", nn::Sequential());

  BasicBlock(std::int64_t in, std::int64_t out)
      : conv1(child("conv1", conv(in, out, 3, in == out ? 1 : 2))),
        bn1(child("bn1", nn::BatchNorm2d(out))),
        conv2(child("conv2", conv(out, out, 3))),
        bn2(child("bn2", nn::BatchNorm2d(out))) {
    if (in != out) add_conv(shortcut, "0", "1", conv(in, out, 1, 2));
  }

  Variable operator()(const Variable& x) const {
    return relu(bn2(conv2(relu(bn1(conv1(x))))) + shortcut(x));
  }
};

/// Widens, filters each channel on its own, and narrows again.
struct InvertedResidual : nn::Sequential {
  bool keeps_shape;

  InvertedResidual(std::int64_t in, std::int64_t out, std::int64_t stride)
      : keeps_shape(in == out && stride == 1) {
    const std::int64_t wide = 6 * in;
    add_conv(*this, "conv_pw", "bn1", conv(in, wide, 1));
    push_back(nn::ReLU6());
    add_conv(*this, "conv_dw", "bn2", conv(wide, wide, 3, stride, wide));
    push_back(nn::ReLU6());
    add_conv(*this, "conv_pwl", "bn3", conv(wide, out, 1));
  }

  Variable operator()(const Variable& x) const {
    return keeps_shape ? Sequential::operator()(x) + x : Sequential::operator()(x);
  }
};

}  // namespace

nn::Sequential resnet18(std::int64_t classes) {
  nn::Sequential layers;
  std::int64_t in = 64;
  add_conv(layers, "conv1", "bn1", conv(3, in, 7, 2));
  layers.push_back(nn::ReLU());
  layers.push_back(nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (int stage = 0; stage < 4; ++stage) {
    const std::int64_t out = 64 << stage;
    layers.push_back("layer" + std::to_string(stage + 1),
                     nn::Sequential(BasicBlock(in, out), BasicBlock(out, out)));
    in = out;
  }
  add_head(layers, "fc", in, classes);
  return layers;
}

nn::Sequential mobilenet_v2(std::int64_t classes) {
  nn::Sequential layers;
  add_conv(layers, "conv_stem", "bn1", conv(3, 32, 3, 2));
  layers.push_back(nn::ReLU6());

  nn::Sequential& stages = layers.push_back("blocks", nn::Sequential());
  std::int64_t in = 16;
  nn::Sequential& first = stages.push_back(nn::Sequential()).push_back(nn::Sequential());
  add_conv(first, "conv_dw", "bn1", conv(32, 32, 3, 1, 32));
  first.push_back(nn::ReLU6());
  add_conv(first, "conv_pw", "bn2", conv(32, in, 1));

  struct Stage {
    std::int64_t channels, blocks, stride;
  };
  for (const auto& [out, blocks, stride] :
       {Stage{24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}}) {
    nn::Sequential& stage = stages.push_back(nn::Sequential());
    for (std::int64_t i = 0; i < blocks; ++i)
      stage.push_back(InvertedResidual(std::exchange(in, out), out, i == 0 ? stride : 1));
  }

  add_conv(layers, "conv_head", "bn2", conv(in, 1280, 1));
  layers.push_back(nn::ReLU6());
  add_head(layers, "classifier", 1280, classes);
  return layers;
}

}  // namespace example
