// One object of each type, made when it is first asked for.
#ifndef SMALTI_INTERP_BASE_TYPE_MAP_H_
#define SMALTI_INTERP_BASE_TYPE_MAP_H_

#include <any>
#include <memory>
#include <vector>

namespace smalti::interp {

class TypeMap {
 public:
  template <typename T>
  T& Get() {
    for (std::any& held : objects_) {
      if (auto* object = std::any_cast<std::shared_ptr<T>>(&held)) return **object;
    }
    auto object = std::make_shared<T>();
    objects_.emplace_back(object);
    return *object;
  }

 private:
  std::vector<std::any> objects_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_TYPE_MAP_H_
