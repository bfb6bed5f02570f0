#include "framework/backend/common/as_stored.hpp"

namespace ember::detail {

Scalar as_stored(Scalar number, DType dtype) {
  return dispatch(dtype, [&]<class T>() { return Scalar(Widened<T>{number.to<T>()}); });
}

}  // namespace ember::detail
