#include "framework/io/pytorch/names.hpp"

#include <map>
#include <string>

#include "framework/io/detail/file.hpp"

namespace ember::detail {
namespace {

using TorchNames = std::map<std::string, TorchName, std::less<>>;

TorchNames all_torch_names() {
  using Role = TorchName::Role;
  TorchNames names;
  const auto add = [&](std::string name, Role role, std::string_view detail = {}) {
    auto& [lasting, entry] = *names.try_emplace(std::move(name)).first;
    entry = {lasting, role, detail};
  };

  add("torch._utils._rebuild_tensor_v2", Role::tensor);
  add("torch._utils._rebuild_tensor_v3", Role::untyped);
  add("torch._utils._rebuild_sparse_tensor", Role::sparse);
  add("torch._utils._rebuild_parameter", Role::wrapper);
  add("torch._utils._rebuild_parameter_with_state", Role::wrapper);
  add("torch._utils._rebuild_device_tensor_from_cpu_tensor", Role::wrapper);
  add("torch._tensor._rebuild_from_type_v2", Role::typed);
  add("torch._utils._rebuild_qtensor", Role::lacking, "quantised");
  add("torch._utils._rebuild_nested_tensor", Role::lacking, "a nested tensor");
  add("torch._utils._rebuild_meta_tensor_no_storage", Role::lacking, "on the meta device");

  add("collections.OrderedDict", Role::dict);
  add("collections.defaultdict", Role::dict);
  add("collections.Counter", Role::wrapper);
  add("collections.deque", Role::wrapper);
  add("torch.Size", Role::wrapper);
  add("torch.serialization._get_layout", Role::wrapper);
  add("_codecs.encode", Role::plain);  // bytes, in protocol 2
  for (const std::string module : {"builtins.", "__builtin__."}) {
    for (const char* name : {"set", "frozenset"}) add(module + name, Role::wrapper);
    for (const char* name : {"bytes", "bytearray", "complex", "dict", "list", "int", "long",
                             "float", "bool", "str", "unicode", "tuple", "range", "xrange"})
      add(module + name, Role::plain);
  }
  for (const char* name : {"Tensor", "device", "per_tensor_affine", "per_channel_affine",
                           "per_channel_affine_float_qparams"})
    add(fmt::format("torch.{}", name), Role::plain);

  // Older dtypes have a class of storage. Newer ones are saved as bytes.
  const std::map<std::string_view, std::string_view> storages = {{"Bool", "bool"},
                                                                 {"Byte", "uint8"},
                                                                 {"Char", "int8"},
                                                                 {"Short", "int16"},
                                                                 {"Int", "int32"},
                                                                 {"Long", "int64"},
                                                                 {"Half", "float16"},
                                                                 {"BFloat16", "bfloat16"},
                                                                 {"Float", "float32"},
                                                                 {"Double", "float64"},
                                                                 {"ComplexFloat", "complex64"},
                                                                 {"ComplexDouble", "complex128"},
                                                                 {"QInt8", "qint8"},
                                                                 {"QUInt8", "quint8"},
                                                                 {"QInt32", "qint32"},
                                                                 {"QUInt4x2", "quint4x2"},
                                                                 {"QUInt2x4", "quint2x4"}};
  for (const auto& [storage, dtype] : storages) {
    add(fmt::format("torch.{}Storage", storage), Role::dtype, dtype);
    add(fmt::format("torch.{}", dtype), Role::dtype, dtype);
  }
  add("torch.storage.UntypedStorage", Role::dtype, "uint8");
  for (const char* dtype :
       {"uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
        "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2", "complex32", "bcomplex32", "bits8",
        "bits16", "bits1x8", "bits2x4", "bits4x2"})
    add(fmt::format("torch.{}", dtype), Role::dtype, dtype);
  return names;
}

}  // namespace

const TorchName& torch_name(std::string_view name) {
  static const TorchNames names = all_torch_names();
  const auto found = names.find(name);
  if (found == names.end()) {
    fail(
        "its pickle names {}, which only Python can run; save a state_dict(), or dictionaries and "
        "lists of tensors and plain values",
        in_quotes(name));
  }
  return found->second;
}

}  // namespace ember::detail
