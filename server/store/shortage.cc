#include "server/store/shortage.h"

#include <cerrno>
#include <system_error>

namespace gantry::store {
namespace {

bool tellsOf(std::string_view failure, int error) {
  return failure.find(": " + std::generic_category().message(error)) != std::string_view::npos;
}

}  // namespace

bool tellsOfNoSpace(std::string_view failure) {
  return tellsOf(failure, ENOSPC) || tellsOf(failure, EDQUOT);
}

bool tellsOfNoDescriptor(std::string_view failure) {
  return tellsOf(failure, EMFILE) || tellsOf(failure, ENFILE);
}

}  // namespace gantry::store
