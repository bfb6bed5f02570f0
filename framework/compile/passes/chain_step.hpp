#pragma once

#include "framework/compile/program/kernel_steps.hpp"

namespace ember::detail::compiler {

class ChainStep final : public Step {
 public:
  ChainStep(const Fuser& own, Chain links, std::string name)
      : Step(std::move(name)), fuser(own), chain(std::move(links)) {}

  void visit(OperandVisitor& visitor) override {
    visitor(Access::write, chain.links);
    for (Chain::Sum& sum : chain.sums) visitor(Access::write, sum.out);
  }
  void prepare() override { prepared_ = fuser.chain(chain); }
  bool run() override {
    prepared_->run();
    return true;
  }

  const Fuser& fuser;
  Chain chain;

 private:
  std::unique_ptr<PreparedKernel> prepared_;
};

}  // namespace ember::detail::compiler
