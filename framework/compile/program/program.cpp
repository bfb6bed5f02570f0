#include "framework/compile/program/program.hpp"

#include <utility>

namespace ember::detail::compiler {

void Buffer::place(Ref<Storage> storage, std::int64_t first_byte) {
  memory = std::move(storage);
  origin = first_byte;
  stand_in->point_at(memory ? memory->data() + origin : nullptr);
}

Buffer& Program::add_buffer(Buffer::Kind kind, std::int64_t bytes, Device device) {
  Buffer& buffer = buffers.emplace_back(
      Buffer{kind, static_cast<int>(buffers.size()), Storage::stand_in(bytes, device)});
  by_stand_in_[buffer.stand_in.get()] = &buffer;
  return buffer;
}

Buffer& Program::buffer_of(const Tensor& tensor) const {
  return *by_stand_in_.at(&tensor.storage());
}

std::vector<Use> Program::uses(Step& step) const {
  struct Lister final : OperandVisitor {
    explicit Lister(const Program& own) : program(own) {}
    void tensor(Tensor& tensor, Access access) override {
      found.push_back({&program.buffer_of(tensor), &tensor, access, is_elementwise});
    }
    const Program& program;
    std::vector<Use> found;
  } lister(*this);
  for (Feed& feed : step.feeds) lister.reads(feed.source);
  step.visit(lister);
  return std::move(lister.found);
}

Tensor Program::real(const Tensor& tensor) const {
  if (tensor.numel() == 0)
    return Tensor::empty_strided(tensor.layout(), tensor.dtype(), tensor.device());
  const Buffer& buffer = buffer_of(tensor);
  Layout layout = tensor.layout();
  layout.offset += buffer.origin / size_of(tensor.dtype());
  return {buffer.memory, tensor.dtype(), layout};
}

bool Program::is_constant(const Tensor& tensor) const {
  const Buffer& buffer = buffer_of(tensor);
  return buffer.kind == Buffer::Kind::constant || buffer.is_steady;
}

bool covers_storage(const Tensor& tensor) {
  return tensor.numel() * size_of(tensor.dtype()) == tensor.storage().bytes() &&
         (tensor.is_contiguous() || tensor.layout().is_compact());
}

std::size_t guarded_steps(const Steps& steps) {
  std::size_t count = steps.size();
  while (count > 0 && !steps[count - 1]->is_guard) --count;
  return count;
}

}  // namespace ember::detail::compiler
