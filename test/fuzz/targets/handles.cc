// The input edits a handle that the real broker has issued, and presents it in some call. Editing
// gets near the signature, which differs from one log to the next.
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <spdlog/spdlog.h>

#include <array>

#include "server/broker/journal/journal.h"
#include "test/fuzz/input.h"
#include "test/fuzz/property.h"
#include "test/fuzz/targets.h"
#include "test/unit/broker/simulated_broker.h"

namespace gantry::fuzz {
namespace {

using testing::Broker;

enum class HandleKind { kRecall, kTransaction, kReceipt, kCount };

/// A broker with one timer, one open transaction and one leased message.
class Issuer {
 public:
  Issuer() {
    requireOk(broker_.start(), "the broker starts");
    broker_.createTopic(2);
    v1::Message delayed = testing::message("delayed");
    delayed.set_delay_ms(60'000);
    v1::SendRequest half = testing::sendRequest({testing::message("half")});
    half.mutable_transaction()->set_producer_group("payers");
    broker_.send({testing::message("leased")});
    issued_ = {broker_.send({delayed}).receipts().at(0).recall_handle(),
               broker_.call(&Broker::send, half).receipts().at(0).transaction_id(),
               broker_.receive(testing::membership("g"), std::chrono::minutes(1)).at(0).receipt};
  }

  [[nodiscard]] const std::string& issued(HandleKind kind) const {
    return issued_.at(static_cast<std::size_t>(kind));
  }

  v1::Error present(HandleKind kind, const std::string& text, std::uint8_t verdict) {
    if (kind == HandleKind::kRecall) {
      v1::RecallRequest request;
      request.set_topic("t");
      request.set_recall_handle(text);
      return broker_.call(&Broker::recall, request).error();
    }
    if (kind == HandleKind::kTransaction) {
      v1::EndTransactionRequest request;
      request.set_transaction_id(text);
      request.set_decision(verdict % 2 == 0 ? v1::DECISION_COMMIT : v1::DECISION_ROLLBACK);
      return broker_.call(&Broker::endTransaction, request).error();
    }
    v1::SettleRequest request;
    request.set_group("g");
    request.set_topic("t");
    v1::SettleRequest::Entry& entry = *request.add_entries();
    entry.set_receipt(text);
    constexpr std::array kOutcomes = {v1::OUTCOME_ACK, v1::OUTCOME_FAIL, v1::OUTCOME_RELEASE,
                                      v1::OUTCOME_DEAD_LETTER};
    entry.set_outcome(kOutcomes.at(verdict % kOutcomes.size()));
    return broker_.call(&Broker::settle, request).results().at(0).error();
  }

  /// Grows with every change to the broker's state.
  [[nodiscard]] store::LogOffset logEnd() { return broker_.broker().journal().log().end(); }

 private:
  testing::SimulatedBroker broker_;
  std::array<std::string, 3> issued_;
};

/// A receipt is three numbers, however they are spelled. The others may name any broker.
bool namesSame(HandleKind kind, const std::string& text, const std::string& issued) {
  if (kind != HandleKind::kReceipt) {
    return text.substr(0, text.find('@')) == issued.substr(0, issued.find('@'));
  }
  const std::vector<std::string> given = absl::StrSplit(text, '.');
  const std::vector<std::string> wanted = absl::StrSplit(issued, '.');
  return std::ranges::equal(given, wanted, [](const std::string& left, const std::string& right) {
    absl::int128 number = 0;
    return absl::SimpleAtoi(left, &number) && number == std::stoull(right);
  });
}

}  // namespace

void handles(std::string_view input) {
  spdlog::set_level(spdlog::level::err);
  // A start costs as much as a hundred refusals. So one broker serves until a handle is used up,
  // and a process uses up only so many.
  static std::unique_ptr<Issuer> unchanged;
  static int usesLeft = 500;
  std::unique_ptr<Issuer> issuer = unchanged ? std::move(unchanged) : std::make_unique<Issuer>();

  Input edit(input);
  const auto call = edit.choice<HandleKind>();
  std::string text = issuer->issued(edit.choice<HandleKind>());
  const std::uint8_t verdict = edit.byte();
  const std::size_t at = std::min<std::size_t>(edit.byte(), text.size());
  const std::size_t erased = edit.byte();
  text.replace(at, erased, edit.rest());

  if (!namesSame(call, text, issuer->issued(call))) {
    const store::LogOffset before = issuer->logEnd();
    const v1::Error error = issuer->present(call, text, verdict);
    require(error.code() == v1::CODE_NOT_FOUND || error.code() == v1::CODE_INVALID_ARGUMENT ||
                error.code() == v1::CODE_STALE_LEASE,
            "a handle that was not issued is refused", text);
    requireReadable(error.message());
    require(issuer->logEnd() == before, "a refusal changes nothing", text);
  } else if (usesLeft > 0) {
    --usesLeft;
    const v1::Error error = issuer->present(call, text, verdict);
    return require(error.message().empty(), "an issued handle works", error.message());
  }
  unchanged = std::move(issuer);
}

}  // namespace gantry::fuzz
