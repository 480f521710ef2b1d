// In LD_PRELOAD, makes each fdatasync fail as on a broken disk.

#include <cerrno>

extern "C" int fdatasync(int /*descriptor*/) {
  errno = EIO;
  return -1;
}
