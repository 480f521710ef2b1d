#pragma once

#include <gantry/producer.h>

#include <atomic>
#include <cstddef>
#include <future>
#include <memory>
#include <utility>

namespace gantry::sdk {

/// The gap that a failed send leaves in a message group or a selected queue. Later sends there are
/// refused until the application has been told of the failure.
struct Breach {
  explicit Breach(Error first) : cause(std::move(first)) {}

  /// Whether new sends may follow the gap.
  [[nodiscard]] bool delivered() const { return told && callbacksOwed == 0; }

  const Error cause;
  std::atomic<bool> told = false;
  std::atomic<std::size_t> callbacksOwed = 0;
  /// A callback has begun since the latest failure, so the callbacks themselves may send again.
  std::atomic<bool> callbacksKnow = false;
};

/// The promise behind a send's future. For an ordered send, it notices when the future's result is
/// taken: get() lets go of the shared state, and with it of the state's allocator.
class SendPromise {
 public:
  explicit SendPromise(bool ordered) : promise_(make(ordered)) {}

  std::future<Result<SendResult>> future() { return promise_.get_future(); }
  void complete(const Result<SendResult>& result) { promise_.set_value(result); }
  /// Ends the promise. `breach` is told once the future has been read or dropped.
  void fail(const Error& error, std::shared_ptr<Breach> breach) {
    reader_->breach = std::move(breach);
    Promise(std::move(promise_)).set_value(error);
  }

 private:
  using Promise = std::promise<Result<SendResult>>;

  struct Reader {
    ~Reader() {
      if (breach) breach->told = true;
    }
    std::shared_ptr<Breach> breach;
  };

  template <typename T>
  struct Allocator {
    using value_type = T;

    explicit Allocator(std::shared_ptr<Reader> kept) : reader(std::move(kept)) {}
    template <typename Other>
    Allocator(const Allocator<Other>& other) : reader(other.reader) {}

    T* allocate(std::size_t count) { return std::allocator<T>().allocate(count); }
    void deallocate(T* memory, std::size_t count) { std::allocator<T>().deallocate(memory, count); }
    template <typename Other>
    bool operator==(const Allocator<Other>& /*other*/) const {
      return true;
    }

    std::shared_ptr<Reader> reader;
  };

  Promise make(bool ordered) {
    if (!ordered) return {};
    auto reader = std::make_shared<Reader>();
    reader_ = reader.get();
    return {std::allocator_arg, Allocator<char>(std::move(reader))};
  }

  Reader* reader_ = nullptr;  ///< Lives as long as the shared state.
  Promise promise_;
};

}  // namespace gantry::sdk
