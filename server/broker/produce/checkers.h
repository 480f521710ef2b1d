#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "server/broker/checker.h"
#include "server/broker/produce/check_pacer.h"

namespace gantry::broker {

/// The live producers of one group, and which of them is asked about a transaction.
class Checkers {
 public:
  struct Member {
    Checker checker;
    CheckPacer pacer;
  };
  using Members = std::list<Member>;

  /// What decides who may be asked about a transaction.
  struct Subject {
    std::string_view topic;
    std::string_view account;
    std::string_view sender;
    bool repeated = false;
  };

  Members::iterator add(Checker checker, std::int64_t intervalMs);
  void remove(Members::iterator member);
  [[nodiscard]] Members& members() { return members_; }
  [[nodiscard]] const Members& members() const { return members_; }

  /// The transaction's sender, if it is live and may decide it.
  [[nodiscard]] Member* senderOf(const Subject& subject) const;
  /// Whom to ask, in turn. None if the transaction has to wait.
  std::vector<Member*> choose(const Subject& subject);
  /// Tells the pacers what someone has said of a transaction.
  CheckPacer::Answer hear(std::uint64_t hold, const std::string& sender,
                          const v1::EndTransactionRequest& request, std::int64_t nowMs);

 private:
  Members members_;  ///< The member that was asked longest ago comes first.
  /// A producer that has reconnected may be there twice. Oldest first.
  absl::flat_hash_map<std::string, std::vector<Member*>> byName_;
};

}  // namespace gantry::broker
